"""The hook that prints records as log lines, and shows the progress of each epoch and test."""

import logging
import sys

from slowvid.config import CfgNode
from slowvid.engine.hooks.base import EvalProgress, Hook, Run
from slowvid.engine.hooks.records import to_json
from slowvid.utils.clock import Clock
from slowvid.utils.logging import FILE_ONLY
from slowvid.utils.progress import Progress
from slowvid.utils.types import Batch, Output, Record

logger = logging.getLogger(__name__)

_FIELDS_SHOWN_IN_BAR = (
    "loss",
    "lr",
    "top1_err",
    "joint_top1_err",
    "auc_this_rank",
    "samples_per_sec",
)


class Console(Hook):
    """Logs each record as a `json_stats:` line, as PySlowFast does.

    On a terminal, a progress bar replaces the lines of single iterations. They still reach the
    log file.
    """

    def __init__(self, cfg: CfgNode) -> None:
        self._on_terminal = sys.stdout.isatty() and sys.stderr.isatty()
        self._progress: Progress | None = None
        self._postfix: Record = {}

    def after_step(self, run: Run, clock: Clock, batch: Batch, out: Output) -> None:
        title = f"epoch {clock.epoch + 1}/{clock.num_epochs}"
        self._show_progress(title, clock.step_in_epoch + 1, clock.steps_in_epoch, self._postfix)

    def after_eval_step(self, run: Run, where: EvalProgress, batch: Batch, out: Output) -> None:
        title = f"{where.split} {where.set_name}".strip()
        self._show_progress(title, where.step, where.num_steps, postfix={})

    def on_record(self, record: Record) -> None:
        if record["_type"] == "train_iter":
            self._postfix = {name: record[name] for name in _FIELDS_SHOWN_IN_BAR if name in record}
        is_replaced_by_bar = self._on_terminal and record["_type"].endswith("_iter")
        logger.info(f"json_stats: {to_json(record)}", extra={FILE_ONLY: is_replaced_by_bar})

    def close(self) -> None:
        if self._progress is not None:
            self._progress.close()
        self._progress = None

    def _show_progress(self, title: str, done: int, total: int, postfix: Record) -> None:
        if self._progress is None or self._progress.title != title:
            self.close()
            self._progress = Progress(title, total, "steps", done)
        self._progress.details = postfix
        self._progress.advance(done - self._progress.done)
        if done == total:
            self.close()
