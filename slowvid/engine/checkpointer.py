"""Saving the checkpoints of a training run, and restoring the run exactly from a checkpoint."""

import logging
import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from torch import Tensor, nn

from slowvid.checkpoint.comparison import cannot_resume
from slowvid.checkpoint.files import write_checkpoint
from slowvid.checkpoint.store import CheckpointStore, Kind, new_shards_name
from slowvid.engine.hooks.base import Hook, Run
from slowvid.engine.sharded_state import load_sharded, require_shared, save_sharded
from slowvid.engine.step.train_engine import TrainEngine
from slowvid.meters.meter import Meter
from slowvid.utils import distributed as du
from slowvid.utils.clock import Clock
from slowvid.utils.errors import UserError, some_of
from slowvid.utils.tensors import to_cpu

logger = logging.getLogger(__name__)

#: Each network's full, unsharded state dict.
StateDicts = dict[nn.Module, dict[str, Tensor]]


class Stateful(Protocol):
    """An object whose state dict is merged into the `resume` entry of a checkpoint."""

    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...


class StepEnd(NamedTuple):
    """What was still to do for a step when it was saved. Checkpoints store these field names."""

    validation_due: bool = False
    #: Whether the step's logging, precise batch norm and periodic checkpoint, if due, are done.
    step_is_closed: bool = True


class Checkpointer:
    """Saves and restores the networks, optimizers, meter and hooks of a training run.

    Only the master touches the files, so machines need not share a file system. The exception is
    FSDP: each rank writes its shard of the optimizer state, and the master's file lists the shards.

    Args:
        store: The run's folder of checkpoints.
        run: Holds the hooks, whose state is saved.
        engine: Holds the networks, optimizers and gradient scaler.
        meter: The training meter, which holds the epoch's metrics so far.
        other_state: Further objects to save and restore.
        metadata: Entries to store beside the weights in every checkpoint, such as the config.
        resume_checks: Entries to store under `resume`, for the checks that precede a resume.
    """

    def __init__(
        self,
        store: CheckpointStore,
        run: Run,
        engine: TrainEngine,
        meter: Meter,
        other_state: Sequence[Stateful],
        metadata: Mapping[str, Any],
        resume_checks: Mapping[str, Any],
    ) -> None:
        self.store = store
        self._run = run
        self._engine = engine
        self._meter = meter
        self._other_state = other_state
        self._metadata = metadata
        self._resume_checks = resume_checks
        self._is_after_error = False
        #: The step count and the time of the latest save.
        self.saved_step = 0
        self.saved_at = time.monotonic()
        if engine.parallel.is_sharded:
            require_shared(store)

    def save(self, kind: Kind, clock: Clock, end: StepEnd) -> str:
        """Save the run after the clock's step, and return the path. All ranks must call this."""
        number = clock.epoch + 1 if kind == "epoch" else clock.step + 1
        path = self.store.path(kind, number)
        meters = [state for state in du.all_gather_unaligned(self._meter_state()) if state]
        weights = self._full_state_dicts()
        state = self._engine.state_dict()
        if self._engine.parallel.is_sharded:
            name = du.on_master(lambda: new_shards_name(path))
            checksums = save_sharded(os.path.join(self.store.folder, name), state["optimizers"])
            state["shards"] = {"folder": name, "checksums": checksums}
        state |= {"meters": meters, **end._asdict()}
        du.on_master(lambda: self.store.save(kind, path, self._all_entries(clock, weights, state)))
        self.saved_step = clock.step + 1
        self.saved_at = time.monotonic()
        return path

    def save_after_error(self, clock: Clock, with_all_ranks: bool) -> str:
        """Save the last complete step, and return the path.

        If the master saves alone, the file lacks the other ranks' training metrics of this epoch.
        """
        self._is_after_error = True
        end = StepEnd(step_is_closed=False)
        if with_all_ranks:
            return self.save("resume", clock, end)
        path = self.store.path("resume", clock.step + 1)
        meter_state = self._meter_state()
        meters = [meter_state] if meter_state else []
        state = {**self._engine.state_dict(), "meters": meters, **end._asdict()}
        self.store.save("resume", path, self._all_entries(clock, self._full_state_dicts(), state))
        return path

    def save_best(self, clock: Clock, judged_on: str) -> None:
        """Save the best checkpoint, which has no optimizer state. All ranks must call this.

        `judged_on` is the hash of the validation set on which these weights are the best.
        """
        du.raise_if_any_rank_failed()
        weights = self._full_state_dicts()

        def write() -> None:
            content = self._model_entries(clock, weights) | {"judged_on": judged_on}
            write_checkpoint(self.store.best_path, content)

        du.on_master(write)

    def restore(self, path: str, content: Mapping[str, Any]) -> StepEnd:
        """Load a checkpoint on every rank, and return what its last step still has to do."""
        engine, state = self._engine, content["resume"]
        if missing := engine.nets.keys() - state["nets"].keys() - {engine.main}:
            raise cannot_resume(path, f"it has no network {some_of(sorted(missing))}")
        engine.load_weights(content["model_state"], state["nets"], path)
        if "shards" in state:
            folder = os.path.join(self.store.folder, state["shards"]["folder"])
            load_sharded(folder, state["optimizers"], engine.solvers)
        self._run.load_state_dict(state)
        engine.load_state_dict(state)
        for stateful in self._other_state:
            stateful.load_state_dict(state)
        # The number of ranks may have changed, so the saved meters are dealt out in turn.
        self._meter.load_states(state["meters"][du.get_rank() :: du.get_world_size()])
        self.saved_step = content["step"]
        return StepEnd(state["validation_due"], state["step_is_closed"])

    def _meter_state(self) -> dict[str, Any] | None:
        return self._optional_state("this epoch's training metrics", self._meter.state_dict)

    def _hook_state(self, hook: Hook) -> dict[str, Any] | None:
        return self._optional_state(f"the state of the hook {type(hook).__name__}", hook.state_dict)

    def _optional_state(
        self, description: str, state_dict: Callable[[], dict[str, Any]]
    ) -> dict[str, Any] | None:
        """A hook or metric that has caused an error must not keep the weights from being saved."""
        try:
            return state_dict()
        except Exception as error:
            if not self._is_after_error:
                raise
            logger.warning(f"The checkpoint is saved without {description}: {error}")
            return None

    def _full_state_dicts(self) -> StateDicts:
        """Return the weights of each network and of the EMA. Under FSDP, this is an all-gather."""
        engine = self._engine
        distinct_nets = dict.fromkeys([*engine.nets.values(), *engine.eval_nets.values()])
        return {net: engine.parallel.weights(net) for net in distinct_nets}

    def _model_entries(self, clock: Clock, weights: StateDicts) -> dict[str, Any]:
        """Return the entries that every checkpoint has, and that inference needs."""
        engine = self._engine
        for name, net in engine.nets.items():
            if not _is_finite(net, weights[net]):
                raise UserError(
                    f"The weights of {name} are not finite after step {clock.step + 1}, so they "
                    "were not saved. Lower SOLVER.BASE_LR, or set SOLVER.CLIP_GRAD_L2NORM."
                )
        model_state = weights[engine.eval_nets[engine.main]]
        return {
            "model_state": {name: value.cpu().contiguous() for name, value in model_state.items()},
            "epoch": clock.epoch if clock.ends_epoch else clock.epoch - 1,  # The last complete one.
            "step": clock.step + 1,
            "samples_seen": self._run.samples_seen,
            **self._metadata,
        }

    def _all_entries(
        self, clock: Clock, weights: StateDicts, state: dict[str, Any]
    ) -> dict[str, Any]:
        """Return the model's entries, and under `resume` all else that resuming needs."""
        engine = self._engine
        in_model_state = engine.eval_nets[engine.main]
        state["nets"] = {
            name: weights[net] for name, net in engine.nets.items() if net is not in_model_state
        }
        state |= self._run.state_dict(self._hook_state)
        for stateful in self._other_state:
            state |= stateful.state_dict()
        model_entries = self._model_entries(clock, weights)
        return {**model_entries, "resume": {**self._resume_checks, **to_cpu(state)}}


def _is_finite(net: nn.Module, state_dict: Mapping[str, Tensor]) -> bool:
    """Check parameters and batch norm statistics. Other buffers, such as masks, may hold inf."""
    parameters = dict(net.named_parameters())
    return all(
        tensor.isfinite().all()
        for name, tensor in state_dict.items()
        if name in parameters or "running_" in name
    )
