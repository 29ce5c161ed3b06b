"""What a hook is, and the view of the run that it gets."""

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
    split: str  # "val" or "test".
    set_name: str  # Empty unless the config names sets.
    names: Sequence[str]  # Of the batch's samples.
    step: int  # This rank's batches so far, this one included.
    num_steps: int


class Hook:
    """Watches a run. List a subclass in `HOOKS`; it is built as `cls(cfg)` on every rank."""

    def __init__(self, cfg: CfgNode) -> None:
        self.cfg = cfg

    def before_train(self, run: "Run") -> None:
        """Called after any resume, so `run.step` says where training goes on."""

    def after_step(self, run: "Run", clock: Clock, batch: Batch, out: Output) -> None:
        """Called after each optimizer step, with the last part of its batch."""

    def after_eval_step(self, run: "Run", where: EvalProgress, batch: Batch, out: Output) -> None:
        """Ranks take unequal numbers of these steps: use no collectives."""

    def on_record(self, record: Record) -> None:
        """Called on the master for each line of metrics.jsonl."""

    def close(self) -> None:
        """Called when the job ends, however it ends."""

    def state_dict(self) -> dict[str, Any]:
        """Return tensors and plain values. The master's are saved, and restored on every rank."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        pass


@dataclass
class Run:
    """Where the job stands."""

    hooks: Sequence[Hook]
    stop: StopRequest
    nets: Nets = field(default_factory=dict)  # Without DDP's wrapper.
    step: int = 0  # Optimizer steps taken.
    samples_seen: int = 0
    epoch: int = 0  # Of the last step, from 1.
    is_ending: bool = False

    def end_training(self) -> None:
        """Have training end, saved and validated, and the test follow. Any rank may call this.

        It ends at once after a validation, and otherwise with the next step or the one after.
        """
        self.is_ending = True

    def emit(self, kind: str, fields: Mapping[str, Any]) -> Record:
        """Send a record to the console, metrics.jsonl, TensorBoard and users' hooks."""
        place = {"step": self.step, "epoch": self.epoch, "samples_seen": self.samples_seen}
        record = {"_type": kind, **place, **fields}
        for hook in self.hooks if du.is_master() else []:
            hook.on_record(record)
        return record

    def state_dict(self, state_of: Callable[[Hook], dict[str, Any] | None]) -> dict[str, Any]:
        """`state_of` returns a hook's state, or None to leave that hook out."""
        states = {type(hook).__name__: state_of(hook) for hook in self.hooks}
        hooks = {name: state for name, state in states.items() if state is not None}
        return {"hooks": hooks, "is_ending": self.is_ending}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.is_ending = state.get("is_ending", False)
        for hook in self.hooks:
            if type(hook).__name__ in state["hooks"]:
                hook.load_state_dict(state["hooks"][type(hook).__name__])
