"""Hooks that write a run's log records to metrics.jsonl and evaluations.csv."""

import os
from collections.abc import Mapping
from typing import Any

import simplejson

from slowvid.config import CfgNode
from slowvid.engine.hooks.base import Hook, Run
from slowvid.runs.files import EVALUATIONS_FILE
from slowvid.runs.folder import RunFolder
from slowvid.utils.files import write_csv
from slowvid.utils.stores.growing_files import GrowingFile
from slowvid.utils.types import Record


def to_json(record: Record) -> str:
    """Return a record as one line of strict JSON, in which NaN and infinity become null."""
    return simplejson.dumps(record, sort_keys=True, ignore_nan=True)


class JsonLinesWriter(Hook):
    """Appends each record to metrics.jsonl."""

    def __init__(self, cfg: CfgNode) -> None:
        self._folder = RunFolder(cfg.OUTPUT_DIR)
        self._file = GrowingFile(self._folder.metrics_path)

    def before_train(self, run: Run) -> None:
        """Drop the records that a resumed run is about to write again."""
        if self._folder.has_log():
            lines = self._folder.log_lines()
            kept = [line for line in lines if _is_kept_on_resume(line.record, run.step)]
            self._folder.replace_log(kept)

    def on_record(self, record: Record) -> None:
        self._file.append(f"{to_json(record)}\n".encode())

    def close(self) -> None:
        self._file.close()


def _is_kept_on_resume(record: Record, resumed_step: int) -> bool:
    if not record:
        return False
    if record["_type"].startswith("val"):
        # A checkpoint is saved before its step's validation, so that validation runs again.
        return record["step"] < resumed_step
    return record["step"] <= resumed_step or record["_type"] == "test_final"


class EvaluationTable(Hook):
    """Writes evaluations.csv, which has a row for each validation.

    The rows are saved in checkpoints, so a resumed run repeats no row.
    """

    def __init__(self, cfg: CfgNode) -> None:
        self.path = os.path.join(cfg.OUTPUT_DIR, EVALUATIONS_FILE)
        self.rows: list[Record] = []

    def on_record(self, record: Record) -> None:
        if record["_type"] != "val_epoch":
            return
        scalar_fields = {
            name: value
            for name, value in record.items()
            if name != "_type" and not isinstance(value, list | dict)
        }
        self.rows.append(scalar_fields)
        header = list(dict.fromkeys(name for row in self.rows for name in row))
        write_csv(self.path, header, ([row.get(name) for name in header] for row in self.rows))

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.rows = list(state["rows"])
