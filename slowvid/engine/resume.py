"""Saving a training run, and putting it back exactly as it was."""

import contextlib
import logging
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from slowvid.checkpoint.comparison import cannot_resume, check_effect, check_resumable, no_step_left
from slowvid.checkpoint.files import DamagedCheckpoint, read_checkpoint, write_checkpoint
from slowvid.checkpoint.store import CheckpointStore, Kind, is_truly_best
from slowvid.checkpoint.weights import load_strict, weights_in
from slowvid.config import CfgNode
from slowvid.config.fingerprint import describe_changes, select, values_in, values_of
from slowvid.config.loading import stored_text
from slowvid.engine.job.provenance import Provenance
from slowvid.utils import distributed as du
from slowvid.utils.clock import Clock
from slowvid.utils.errors import UserError, some_of
from slowvid.utils.files import move, pathmgr
from slowvid.utils.tensors import to_cpu

if TYPE_CHECKING:
    from slowvid.engine.trainer import Trainer

logger = logging.getLogger(__name__)


class RunState:
    """Only the master touches the files, so machines need not share a file system.

    `data` describes the stream of samples, which a resume must not change.
    """

    def __init__(
        self, trainer: "Trainer", cfg: CfgNode, data: Mapping[str, Any], provenance: Provenance
    ) -> None:
        self.trainer, self.cfg, self.data, self.provenance = trainer, cfg, dict(data), provenance
        judge = trainer.best.judge
        self._judged_on = judge.digest() if judge else ""
        self.store = CheckpointStore(cfg.OUTPUT_DIR, cfg.TASK, cfg.TRAIN.KEEP_LAST)
        self.saved_step = 0
        self.saved_at = time.monotonic()

    def save(self, kind: Kind, clock: Clock, step_is_closed: bool) -> str:
        """Save after the clock's step. A collective.

        A step is closed once any precise statistics and periodic checkpoint due after it are done.
        """
        meters = du.all_gather_unaligned(self.trainer.meter.state_dict())
        number = clock.epoch + 1 if kind == "epoch" else clock.step + 1
        path = du.on_master(
            lambda: self.store.save(kind, number, self._content(clock, meters, step_is_closed))
        )
        self.saved_step, self.saved_at = clock.step + 1, time.monotonic()
        return path

    def save_alone(self, clock: Clock) -> str:
        """Save without the other ranks, and so without their share of this epoch's metrics."""
        content = self._content(clock, [self.trainer.meter.state_dict()], step_is_closed=False)
        return self.store.save("resume", clock.step + 1, content)

    def save_best(self, clock: Clock) -> None:
        more = {"judged_on": self._judged_on}
        du.on_master(lambda: write_checkpoint(self.store.best_path, self._weights(clock) | more))

    def drop_outdated_best(self) -> None:
        """On a resume: weights that were best by another rule, or on other videos, are no more."""

        def is_outdated() -> bool:
            if not pathmgr.isfile(path := self.store.best_path):
                return True
            with contextlib.suppress(DamagedCheckpoint):
                content = read_checkpoint(path)
                rule = select(values_of(self.cfg), ("TRAIN.BEST_METRIC", "TRAIN.BEST_MODE"))
                is_same = content.get("judged_on", self._judged_on) == self._judged_on
                is_same &= not describe_changes(values_in(content["cfg"], path), rule)
                if is_same and is_truly_best(path, content):
                    return False
            move(path, aside := path.replace("_best.pyth", f"_best_to_{self.saved_step}.pyth"))
            logger.warning(f"The best weights are chosen anew. The earlier ones are now {aside}.")
            return True

        if du.on_master(is_outdated):
            self.trainer.best.forget_best()

    def restore(self, path: str, content: Mapping[str, Any]) -> int:
        """Load a checkpoint on every rank, and return its step."""
        trainer, stepper = self.trainer, self.trainer.stepper
        if "resume" not in content:
            return self._restore_pyslowfast(path, content)
        state, step = content["resume"], content["step"]
        saved, is_finished = values_in(content["cfg"], path), step == trainer.timeline.num_steps
        fixed = [*stepper.task.fixed_keys, *self.provenance.own_keys]
        check_resumable(path, saved, self.cfg, fixed)
        for name, value in self.data.items():
            if state["data"].get(name) != value:
                raise cannot_resume(path, f"{name} was {state['data'].get(name)} and is {value}")
        if step > trainer.timeline.num_steps:
            raise cannot_resume(path, "SOLVER.MAX_EPOCH or MAX_ITER now ends the run before it")
        if trainer.timeline.samples_in(step) != content["samples_seen"]:
            raise cannot_resume(path, "the batch sizes of the steps already taken have changed")
        if is_finished and self.provenance.changes:
            raise no_step_left(path, some_of(self.provenance.changes))
        check_effect(path, saved, self.cfg, is_finished)

        load_strict(stepper.eval_nets[stepper.main], content["model_state"], path)
        for name, net in stepper.nets.items():
            load_strict(net, state["nets"].get(name, content["model_state"]), path)
        stepper.load_solver_states(state)
        trainer.meter.load_states(state["meters"][du.get_rank() :: du.get_world_size()])
        trainer.best.lowest = dict(state["best"])
        for hook in trainer.run.hooks:
            if type(hook).__name__ in state["hooks"]:
                hook.load_state_dict(state["hooks"][type(hook).__name__])
        self.saved_step = step
        return step

    def _restore_pyslowfast(self, path: str, content: Mapping[str, Any]) -> int:
        stepper, timeline = self.trainer.stepper, self.trainer.timeline
        if not 0 <= content.get("epoch", -1) < timeline.num_epochs:
            raise cannot_resume(path, "it holds no epoch within SOLVER.MAX_EPOCH")
        for net in (stepper.nets[stepper.main], stepper.eval_nets[stepper.main]):
            load_strict(net, weights_in(content), path)
        logger.warning(f"{path} is PySlowFast's: its epoch is kept, but optimizers start afresh.")
        return min(timeline.first_step(content["epoch"] + 1), timeline.num_steps)

    def _weights(self, clock: Clock) -> dict[str, Any]:
        stepper = self.trainer.stepper
        for name, net in stepper.nets.items():
            tensors = [*net.parameters(), *(b for k, b in net.named_buffers() if "running_" in k)]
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
            "samples_seen": self.trainer.run.samples_seen,
            "cfg": stored_text(self.cfg),
            **self.provenance.facts(),
            "class_names": list(self.cfg.MODEL.CLASS_NAMES),
        }

    def _content(
        self, clock: Clock, meters: list[dict[str, Any]], step_is_closed: bool
    ) -> dict[str, Any]:
        trainer = self.trainer
        state = {
            **to_cpu(trainer.stepper.state_dict()),
            "data": self.data,
            **self.provenance.state_dict(),
            "meters": meters,
            "best": trainer.best.lowest,
            "hooks": {type(hook).__name__: to_cpu(hook.state_dict()) for hook in trainer.run.hooks},
            "validation_due": trainer.validation_due(clock),
            "step_is_closed": step_is_closed,
        }
        return {**self._weights(clock), "resume": state}
