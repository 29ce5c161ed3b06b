"""Saving a training run, and putting it back exactly as it was."""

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

Weights = dict[nn.Module, dict[str, Tensor]]


class Stateful(Protocol):
    """A part of a run. All parts' entries lie side by side, under `resume` in a checkpoint."""

    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...


class StepEnd(NamedTuple):
    """What was still to do for a step when it was saved."""

    validation_due: bool = False
    #: Whether its log records, precise batch norm and periodic checkpoint, if due, are done.
    step_is_closed: bool = True


class Checkpointer:
    """Only the master touches the files, so machines need not share a file system, unless the
    optimizer is sharded. Then each rank writes its part, and the master's file publishes them.

    `facts` go beside the weights in every file. `notes` go under `resume`, for the checks that
    come before one.
    """

    def __init__(
        self,
        store: CheckpointStore,
        run: Run,
        engine: TrainEngine,
        meter: Meter,
        parts: Sequence[Stateful],
        facts: Mapping[str, Any],
        notes: Mapping[str, Any],
    ) -> None:
        self.store, self._run, self._engine, self._meter = store, run, engine, meter
        self._parts: Sequence[Stateful] = parts
        self._is_after_error = False
        self._facts, self._notes = facts, notes
        self.saved_step = 0
        self.saved_at = time.monotonic()
        if engine.parallel.is_sharded:
            require_shared(store)

    def save(self, kind: Kind, clock: Clock, end: StepEnd) -> str:
        """Save after the clock's step. A collective."""
        path = self.store.path(kind, clock.epoch + 1 if kind == "epoch" else clock.step + 1)
        meters = [state for state in du.all_gather_unaligned(self._meter_state()) if state]
        weights, state = self._whole_weights(), self._engine.state_dict()
        if self._engine.parallel.is_sharded:
            name = du.on_master(lambda: new_shards_name(path))
            checksums = save_sharded(os.path.join(self.store.folder, name), state["optimizers"])
            state["shards"] = {"folder": name, "checksums": checksums}
        state |= {"meters": meters, **end._asdict()}
        du.on_master(lambda: self.store.save(kind, path, self._content(clock, weights, state)))
        self.saved_step, self.saved_at = clock.step + 1, time.monotonic()
        return path

    def save_after_error(self, clock: Clock, with_all_ranks: bool) -> str:
        """Without the other ranks, the file lacks their share of this epoch's training metrics."""
        self._is_after_error, end = True, StepEnd(step_is_closed=False)
        if with_all_ranks:
            return self.save("resume", clock, end)
        path = self.store.path("resume", clock.step + 1)
        meters = [state for state in [self._meter_state()] if state]
        state = {**self._engine.state_dict(), "meters": meters}
        content = self._content(clock, self._whole_weights(), state | end._asdict())
        self.store.save("resume", path, content)
        return path

    def save_best(self, clock: Clock, judged_on: str) -> None:
        du.check_in()
        weights, more = self._whole_weights(), {"judged_on": judged_on}
        du.on_master(
            lambda: write_checkpoint(self.store.best_path, self._model(clock, weights) | more)
        )

    def restore(self, path: str, content: Mapping[str, Any]) -> StepEnd:
        """Load a checkpoint on every rank."""
        engine, state = self._engine, content["resume"]
        if lacking := engine.nets.keys() - state["nets"].keys() - {engine.main}:
            raise cannot_resume(path, f"it has no network {some_of(sorted(lacking))}")
        engine.load_weights(content["model_state"], state["nets"], path)
        if "shards" in state:
            folder = os.path.join(self.store.folder, state["shards"]["folder"])
            load_sharded(folder, state["optimizers"], engine.solvers)
        self._run.load_state_dict(state)
        for part in (engine, *self._parts):
            part.load_state_dict(state)
        self._meter.load_states(state["meters"][du.get_rank() :: du.get_world_size()])
        self.saved_step = content["step"]
        return StepEnd._make(state[name] for name in StepEnd._fields)

    def _meter_state(self) -> dict[str, Any] | None:
        return self._state_of("this epoch's training metrics", self._meter.state_dict)

    def _hook_state(self, hook: Hook) -> dict[str, Any] | None:
        return self._state_of(f"the state of the hook {type(hook).__name__}", hook.state_dict)

    def _state_of(self, what: str, get: Callable[[], dict[str, Any]]) -> dict[str, Any] | None:
        """A hook or metric that has caused an error must not keep the weights from being saved."""
        try:
            return get()
        except Exception as error:
            if not self._is_after_error:
                raise
            logger.warning(f"The checkpoint goes without {what}: {error}")
            return None

    def _whole_weights(self) -> Weights:
        engine = self._engine
        nets = dict.fromkeys([*engine.nets.values(), *engine.eval_nets.values()])
        return {net: engine.parallel.weights(net) for net in nets}

    def _model(self, clock: Clock, weights: Weights) -> dict[str, Any]:
        engine = self._engine
        for name, net in engine.nets.items():
            learnt = dict(net.named_parameters())
            tensors = (it for key, it in weights[net].items() if key in learnt or "running_" in key)
            if not all(tensor.isfinite().all() for tensor in tensors):
                raise UserError(
                    f"The weights of {name} are not finite after step {clock.step + 1}, so they "
                    "were not saved. Lower SOLVER.BASE_LR, or set SOLVER.CLIP_GRAD_L2NORM."
                )
        evaluated = weights[engine.eval_nets[engine.main]]
        return {
            "model_state": {name: value.cpu().contiguous() for name, value in evaluated.items()},
            "epoch": clock.epoch if clock.ends_epoch else clock.epoch - 1,
            "step": clock.step + 1,
            "samples_seen": self._run.samples_seen,
            **self._facts,
        }

    def _content(self, clock: Clock, weights: Weights, state: dict[str, Any]) -> dict[str, Any]:
        nets, evaluated = self._engine.nets, self._engine.eval_nets[self._engine.main]
        state["nets"] = {name: weights[net] for name, net in nets.items() if net is not evaluated}
        state |= self._run.state_dict(self._hook_state)
        for part in self._parts:
            state |= part.state_dict()
        return {**self._model(clock, weights), "resume": {**self._notes, **to_cpu(state)}}
