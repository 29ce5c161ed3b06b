"""Hooks that write records to files."""

import contextlib
import os
from collections.abc import Mapping
from typing import Any

import simplejson

from slowvid.checkpoint.run_files import EVALUATIONS_FILE, METRICS_FILE
from slowvid.config import CfgNode
from slowvid.config.loading import stored_text
from slowvid.engine.hooks.base import Hook, Run
from slowvid.utils.files import atomic_write, pathmgr, write_csv
from slowvid.utils.types import Record


def to_json(record: Record) -> str:
    """Strict JSON: a number that is not finite becomes null."""
    return simplejson.dumps(record, sort_keys=True, ignore_nan=True)


def tensorboard_folder(cfg: CfgNode) -> str:
    return os.path.join(cfg.OUTPUT_DIR, cfg.TENSORBOARD.LOG_DIR or "tensorboard")


class JsonLines(Hook):
    def __init__(self, cfg: CfgNode) -> None:
        self.path = os.path.join(cfg.OUTPUT_DIR, METRICS_FILE)

    def before_train(self, run: Run) -> None:
        """Drop the records that a resumed run is about to write again."""
        if pathmgr.isfile(self.path):
            with pathmgr.open(self.path, "rb") as file:
                kept = [line for line in file if _outlives_resume(line, run.step)]
            with atomic_write(self.path) as file:
                file.writelines(kept)

    def on_record(self, record: Record) -> None:
        with pathmgr.open(self.path, "a") as file:
            file.write(to_json(record) + "\n")


def read_record(line: str | bytes) -> Record:
    """A line that a kill has torn gives an empty record."""
    with contextlib.suppress(ValueError, TypeError):
        return dict(simplejson.loads(line))
    return {}


def _outlives_resume(line: bytes, step: int) -> bool:
    if not (record := read_record(line)):
        return False
    if record["_type"].startswith("val"):
        return record["step"] < step  # A checkpoint comes before its step's validation.
    return record["step"] <= step or record["_type"] == "test_final"


class EvaluationTable(Hook):
    """A CSV row per validation. The rows are part of the checkpoint, so none repeats."""

    def __init__(self, cfg: CfgNode) -> None:
        self.path = os.path.join(cfg.OUTPUT_DIR, EVALUATIONS_FILE)
        self.rows: list[Record] = []

    def on_record(self, record: Record) -> None:
        if record["_type"] == "val_epoch":
            cells = {k: v for k, v in record.items() if not isinstance(v, list | dict)}
            self.rows.append({key: value for key, value in cells.items() if key != "_type"})
            header = list(dict.fromkeys(key for row in self.rows for key in row))
            write_csv(self.path, header, ([row.get(key) for key in header] for row in self.rows))

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.rows = list(state["rows"])


class TensorBoard(Hook):
    """Plots every number against the step, as `<record type>[/<set>]/<field>`."""

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__(cfg)
        self._writer: Any = None

    def before_train(self, run: Run) -> None:
        self._open(run.step, purge_step=run.step + 1 if run.step else None)

    def on_record(self, record: Record) -> None:
        if self._writer is None:
            self._open(record["step"])
        prefix = "/".join(filter(None, [record["_type"], record.get("set")]))
        for name, value in record.items():
            if isinstance(value, int | float) and name != "step":
                self._writer.add_scalar(f"{prefix}/{name}", value, record["step"])

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def _open(self, step: int, purge_step: int | None = None) -> None:
        from torch.utils.tensorboard import SummaryWriter  # Slow, and only the master needs it.

        folder = tensorboard_folder(self.cfg)
        self._writer = SummaryWriter(folder, purge_step=purge_step, flush_secs=30)
        self._writer.add_text("config", f"```yaml\n{stored_text(self.cfg)}```", step)
