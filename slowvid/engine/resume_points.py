"""Saving a training run, and putting it back exactly as it was."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from torch import Tensor

from slowvid.checkpoint.files import write_checkpoint
from slowvid.checkpoint.store import CheckpointStore, Kind
from slowvid.checkpoint.weights import load_strict
from slowvid.engine.hooks.base import Run
from slowvid.engine.step.stepper import Stepper
from slowvid.meters.meter import Meter
from slowvid.utils import distributed as du
from slowvid.utils.clock import Clock
from slowvid.utils.errors import UserError
from slowvid.utils.tensors import to_cpu


class Stateful(Protocol):
    """A part of a run. All parts' entries lie side by side, under `resume` in a checkpoint."""

    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...


class StepEnd(NamedTuple):
    """What was still to do for a step when it was saved."""

    validation_due: bool = False
    #: Whether its precise statistics and periodic checkpoint, if they were due, are done.
    step_is_closed: bool = True


class ResumePoints:
    """Only the master touches the files, so machines need not share a file system.

    `facts` go beside the weights in every file. `notes` go under `resume`, for the checks that
    come before one.
    """

    def __init__(
        self,
        store: CheckpointStore,
        run: Run,
        stepper: Stepper,
        meter: Meter,
        parts: Sequence[Stateful],
        facts: Mapping[str, Any],
        notes: Mapping[str, Any],
    ) -> None:
        self.store, self._run, self._stepper, self._meter = store, run, stepper, meter
        self._parts: list[Stateful] = [stepper, run, *parts]
        self._facts, self._notes = facts, notes
        self.saved_step = 0
        self.saved_at = time.monotonic()

    def save(self, kind: Kind, clock: Clock, end: StepEnd) -> str:
        """Save after the clock's step. A collective."""
        meters = du.all_gather_unaligned(self._meter.state_dict())
        number = clock.epoch + 1 if kind == "epoch" else clock.step + 1
        path = du.on_master(
            lambda: self.store.save(kind, number, self._content(clock, meters, end))
        )
        self.saved_step, self.saved_at = clock.step + 1, time.monotonic()
        return path

    def save_alone(self, clock: Clock, end: StepEnd) -> str:
        """Save without the other ranks, and so without their share of this epoch's metrics."""
        content = self._content(clock, [self._meter.state_dict()], end)
        return self.store.save("resume", clock.step + 1, content)

    def save_best(self, clock: Clock, judged_on: str) -> None:
        more = {"judged_on": judged_on}
        du.on_master(lambda: write_checkpoint(self.store.best_path, self._weights(clock) | more))

    def restore(self, path: str, content: Mapping[str, Any]) -> StepEnd:
        """Load a checkpoint on every rank."""
        stepper, state = self._stepper, content["resume"]
        load_strict(stepper.eval_nets[stepper.main], content["model_state"], path)
        for name, net in stepper.nets.items():
            load_strict(net, state["nets"].get(name, content["model_state"]), path)
        for part in self._parts:
            part.load_state_dict(state)
        self._meter.load_states(state["meters"][du.get_rank() :: du.get_world_size()])
        self.saved_step = content["step"]
        return StepEnd._make(state[name] for name in StepEnd._fields)

    def _weights(self, clock: Clock) -> dict[str, Any]:
        stepper = self._stepper
        for name, net in stepper.nets.items():
            saved, statistics = net.state_dict(), net.named_buffers()
            tensors: list[Tensor] = [it for key, it in net.named_parameters() if key in saved]
            tensors += [it for key, it in statistics if "running_" in key]
            if not all(tensor.isfinite().all() for tensor in tensors):
                raise UserError(
                    f"The weights of {name} are not finite after step {clock.step + 1}, so they "
                    "were not saved. Lower SOLVER.BASE_LR, or set SOLVER.CLIP_GRAD_L2NORM."
                )
        weights = stepper.eval_nets[stepper.main].state_dict()
        return {
            "model_state": {name: value.cpu().contiguous() for name, value in weights.items()},
            "epoch": clock.epoch if clock.ends_epoch else clock.epoch - 1,
            "step": clock.step + 1,
            "samples_seen": self._run.samples_seen,
            **self._facts,
        }

    def _content(self, clock: Clock, meters: list[dict[str, Any]], end: StepEnd) -> dict[str, Any]:
        state = {"meters": meters, **self._notes, **end._asdict()}
        for part in self._parts:
            state |= to_cpu(part.state_dict())
        return {**self._weights(clock), "resume": state}
