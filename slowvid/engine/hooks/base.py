"""`Hook`, the base class of callbacks, and `Run`, the state of the job that a hook is given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from slowvid.config import CfgNode
from slowvid.tasks import Nets
from slowvid.utils import distributed as du
from slowvid.utils.clock import Clock
from slowvid.utils.signals import StopRequest
from slowvid.utils.types import Batch, Output, Record


@dataclass(frozen=True)
class EvalProgress:
    """How far this rank has come in a validation or a test.

    Attributes:
        split: "val" or "test".
        set_name: The name of the data set. It is empty unless the config has `SETS`.
        names: The name of each sample in the current batch.
        step: The number of batches that this rank has evaluated, including the current batch.
        num_steps: The number of batches that this rank evaluates in all.
    """

    split: str
    set_name: str
    names: Sequence[str]
    step: int
    num_steps: int


class Hook:
    """A callback that watches a run. Override any of its methods.

    List a subclass in the config option `HOOKS`. It is then built as `cls(cfg)` on every rank.

    Args:
        cfg: The job's config, which is kept as `self.cfg`.
    """

    def __init__(self, cfg: CfgNode) -> None:
        self.cfg = cfg

    def before_train(self, run: "Run") -> None:
        """Called before the job's first training step.

        Args:
            run: The job's state. Any checkpoint is loaded by now, so `run.step` is the number of
                optimizer steps taken so far.
        """

    def after_step(self, run: "Run", clock: Clock, batch: Batch, out: Output) -> None:
        """Called after each optimizer step.

        Args:
            run: The job's state.
            clock: The position of the step in its epoch and in the run.
            batch: This rank's batch or, with gradient accumulation, its last micro-batch. Its
                tensors have one row for each sample.
            out: The task's output for `batch`.
        """

    def after_eval_step(self, run: "Run", where: EvalProgress, batch: Batch, out: Output) -> None:
        """Called after each batch of a validation or a test.

        Ranks may evaluate different numbers of batches, so do not use collectives here.

        Args:
            run: The job's state.
            where: The split, the data set and this rank's progress through the set.
            batch: This rank's batch.
            out: The task's output for `batch`.
        """

    def on_record(self, record: Record) -> None:
        """Called on the master rank for each line of metrics.jsonl.

        Args:
            record: The fields of the line. `record["_type"]` is its kind, such as "val_epoch".
        """

    def close(self) -> None:
        """Called when the job ends, whether it succeeded or not."""

    def state_dict(self) -> dict[str, Any]:
        """Return the state to save in a checkpoint.

        Returns:
            Tensors and plain Python values. The master rank's state is saved, and is restored on
            every rank.
        """
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore the hook when a run resumes.

        Args:
            state: The result of `state_dict` on the master rank.
        """


@dataclass
class Run:
    """The state of a job, as hooks see it.

    Attributes:
        hooks: This rank's hooks.
        stop: Says whether a signal, such as SIGTERM, has asked the job to stop.
        nets: The task's networks by name, without the DDP wrapper.
        step: The number of optimizer steps taken.
        samples_seen: The number of training samples in those steps, over all ranks.
        epoch: The epoch of the last step, counted from 1.
        is_ending: Whether `end_training` has been called.
        validation_sets: The names of the validation sets. The only set's name is empty.
    """

    hooks: Sequence[Hook]
    stop: StopRequest
    nets: Nets = field(default_factory=dict)
    step: int = 0
    samples_seen: int = 0
    epoch: int = 0
    is_ending: bool = False
    validation_sets: Sequence[str] = ()

    def end_training(self) -> None:
        """Stop training early. The job still saves a checkpoint, validates and tests.

        Any rank may call this. After a validation, training ends at once. Otherwise it ends with
        the next step or the step after.
        """
        self.is_ending = True

    def emit(self, kind: str, fields: Mapping[str, Any]) -> Record:
        """Log a record to the console, metrics.jsonl, TensorBoard and the user's hooks.

        Only the master rank's call logs anything.

        Args:
            kind: The record's `_type`, such as "train_iter".
            fields: The values to log, which JSON must be able to hold.

        Returns:
            The record: `fields` with `_type`, `step`, `epoch` and `samples_seen`.
        """
        position = {"step": self.step, "epoch": self.epoch, "samples_seen": self.samples_seen}
        record = {"_type": kind, **position, **fields}
        if du.is_master():
            for hook in self.hooks:
                hook.on_record(record)
        return record

    def state_dict(self, state_of: Callable[[Hook], dict[str, Any] | None]) -> dict[str, Any]:
        """Return the part of a checkpoint that belongs to the hooks.

        Args:
            state_of: Returns the state of a hook, or None to leave the hook out.

        Returns:
            The hooks' states by class name under "hooks", and the flag "is_ending".
        """
        states = {type(hook).__name__: state_of(hook) for hook in self.hooks}
        hooks = {name: state for name, state in states.items() if state is not None}
        return {"hooks": hooks, "is_ending": self.is_ending}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore the hooks when a run resumes. A hook without a saved state is left as it is.

        Args:
            state: The result of `state_dict`.
        """
        self.is_ending = state.get("is_ending", False)
        for hook in self.hooks:
            if type(hook).__name__ in state["hooks"]:
                hook.load_state_dict(state["hooks"][type(hook).__name__])
