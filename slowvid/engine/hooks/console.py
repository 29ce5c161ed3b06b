"""The hook that shows a run's progress and a row for each epoch, and logs every record."""

import logging

from slowvid.config import CfgNode
from slowvid.engine.hooks.base import EvalProgress, Hook, Run
from slowvid.engine.hooks.epoch_table import EpochTable
from slowvid.engine.hooks.records import to_json
from slowvid.engine.shown_scores import format_score, shown_scores
from slowvid.runs.lookalikes import LOOKALIKE_CHECK
from slowvid.utils.clock import Clock, Period
from slowvid.utils.console import show_paragraph
from slowvid.utils.logging import FILE_ONLY
from slowvid.utils.progress import Progress
from slowvid.utils.types import Batch, Output, Record

logger = logging.getLogger(__name__)

_BUILTIN_RECORDS = (
    "train_iter",
    "train_epoch",
    "val_iter",
    "val_epoch",
    "test_final",
    LOOKALIKE_CHECK,
)
_POSITION_FIELDS = ("_type", "step", "epoch", "samples_seen")


class Console(Hook):
    """Shows a progress bar and the table of epochs.

    Each record also goes to the log file as a `json_stats:` line, as in PySlowFast.
    """

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__(cfg)
        options = cfg.TRAIN
        self._validation_period = Period(options.EVAL_PERIOD, options.EVAL_UNIT, options.EVAL_START)
        self._val_titles: list[str] = []
        self._table = EpochTable(["train"])
        #: The records of the next row by split. An epoch's row waits for its validation.
        self._row: dict[str, Record] = {}
        self._num_epochs = 0
        self._training: Progress | None = None
        self._evaluation: Progress | None = None
        self._latest_iteration: dict[str, str] = {}

    def before_train(self, run: Run) -> None:
        self._val_titles = [_val_title(name) for name in run.validation_sets]
        self._table = EpochTable(["train", *self._val_titles])

    def after_step(self, run: Run, clock: Clock, batch: Batch, out: Output) -> None:
        self._num_epochs = clock.num_epochs
        is_validated = self._validation_period.ends_with(clock) or clock.ends_run
        if not (is_validated and self._val_titles):
            self._print_row()
        title = f"Epoch {clock.epoch + 1}/{clock.num_epochs}"
        if self._training is None:
            self._training = Progress(title, clock.num_steps, "steps", done=clock.step + 1)
        self._training.title, self._training.details = title, self._latest_iteration
        self._training.advance(clock.step + 1 - self._training.done)
        if clock.ends_run:
            self._training.close()

    def after_eval_step(self, run: Run, where: EvalProgress, batch: Batch, out: Output) -> None:
        if where.split == "test" and self._training:  # Training may have ended early.
            self._training.close()
        if self._evaluation is None:
            title = f"{'Testing' if where.split == 'test' else 'Validating'} {where.set_name}"
            self._evaluation = Progress(title.strip(), where.num_steps, "batches", where.step)
        self._evaluation.advance(where.step - self._evaluation.done)
        if where.step == where.num_steps:
            self._end_evaluation()

    def on_record(self, record: Record) -> None:
        logger.info(f"json_stats: {to_json(record)}", extra={FILE_ONLY: True})
        kind = record["_type"]
        if kind in ("val_epoch", "test_final"):
            self._end_evaluation()  # If the last batch was unreadable, this has not been done.
        if kind == "train_iter":
            self._latest_iteration = self._formatted_scores(record)
            if "lr" in record:
                self._latest_iteration["lr"] = f"{record['lr']:.3g}"
            self._latest_iteration["samples/s"] = _throughput(record)
        elif kind == "train_epoch":
            self._print_row()
            self._row["train"] = record
        elif kind == "val_epoch":
            title = _val_title(record.get("set", ""))
            self._row[title] = record
            if title in self._val_titles[-1:]:
                self._print_row()
        elif kind not in _BUILTIN_RECORDS:
            _show_users_record(record)

    def close(self) -> None:
        self._end_evaluation()
        if self._training:
            self._training.close()
        self._print_row()

    def _end_evaluation(self) -> None:
        if self._evaluation:
            self._evaluation.close()
        self._evaluation = None

    def _print_row(self) -> None:
        row, self._row = self._row, {}
        if not row:
            return
        first = next(iter(row.values()))
        total = first.get("num_epochs", self._num_epochs)
        position = {"epoch": f"{first['epoch']}/{total}" if total else str(first["epoch"])}
        if self._validation_period.unit == "step":
            position["step"] = str(first["step"])
        scores = {title: self._formatted_scores(record) for title, record in row.items()}
        self._table.print_row(position, scores, _throughput(row.get("train", {})))
        if self._training:
            self._training.postpone_line()

    def _formatted_scores(self, record: Record) -> dict[str, str]:
        scores = shown_scores(record, self.cfg)
        return {name: format_score(name, value) for name, value in scores.items()}


def _val_title(set_name: str) -> str:
    return f"{set_name} val".strip()


def _throughput(record: Record) -> str:
    value = record.get("samples_per_sec")
    return "" if value is None else f"{value:.{0 if value >= 100 else 2}f}"


def _show_users_record(record: Record) -> None:
    """Print a record that a hook has logged with `Run.emit`."""
    fields = [
        f"{name} {format_score(name, value) if isinstance(value, float) else value}"
        for name, value in record.items()
        if name not in _POSITION_FIELDS
    ]
    show_paragraph(f"{record['_type']} at step {record['step']}: ", ", ".join(fields))
