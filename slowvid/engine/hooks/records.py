"""Hooks that write records to files."""

import contextlib
import os
import tempfile
from collections.abc import Mapping
from typing import Any

import simplejson
from torch import Tensor

from slowvid.config import CfgNode
from slowvid.config.loading import dump_config_without_secrets
from slowvid.engine.hooks.base import Hook, Run
from slowvid.runs.files import EVALUATIONS_FILE, METRICS_FILE
from slowvid.utils.files import atomic_write, is_store, pathmgr, write_csv
from slowvid.utils.stores.growing_files import GrowingFile
from slowvid.utils.types import Record

VAL_ITER_FOLDER = "val_iter"


def to_json(record: Record) -> str:
    """Strict JSON: a number that is not finite becomes null."""
    return simplejson.dumps(record, sort_keys=True, ignore_nan=True)


def tensorboard_folder(cfg: CfgNode) -> str:
    return os.path.join(cfg.OUTPUT_DIR, cfg.TENSORBOARD.LOG_DIR or "tensorboard")


class JsonLinesWriter(Hook):
    def __init__(self, cfg: CfgNode) -> None:
        self.path = os.path.join(cfg.OUTPUT_DIR, METRICS_FILE)
        self._file = GrowingFile(self.path)

    def before_train(self, run: Run) -> None:
        """Drop the records that a resumed run is about to write again."""
        if pathmgr.isfile(self.path):
            with pathmgr.open(self.path, "rb") as file:
                kept = [line for line in file if _outlives_resume(line, run.step)]
            with atomic_write(self.path) as file:
                file.writelines(kept)

    def on_record(self, record: Record) -> None:
        self._file.append(f"{to_json(record)}\n".encode())

    def close(self) -> None:
        self._file.close()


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
    """Plots every number against the step, as `<record type>[/<set>]/<field>`.

    The records of a validation's iterations all have one step, so they are counted instead. They
    lie in a folder of their own, since a resume drops all of a folder's events beyond one step.
    """

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__(cfg)
        self._events: _Events | None = None
        self._val_events: _Events | None = None
        self._val_iters = 0

    def before_train(self, run: Run) -> None:
        self._open(run.step, purge_step=run.step + 1 if run.step else None)

    def on_record(self, record: Record) -> None:
        events, step = self._events or self._open(record["step"]), record["step"]
        if record["_type"] == "val_iter":
            step = self._val_iters = self._val_iters + 1
            folder = os.path.join(tensorboard_folder(self.cfg), VAL_ITER_FOLDER)
            events = self._val_events = self._val_events or _Events(folder, purge_step=step)
        prefix = "/".join(filter(None, [record["_type"], record.get("set")]))
        for name, value in record.items():
            if isinstance(value, int | float) and name != "step":
                events.writer.add_scalar(f"{prefix}/{name}", value, step)
        events.pass_on()

    def show(self, name: str, picture: Tensor, step: int) -> None:
        """`picture` is uint8 3 x H x W."""
        events = self._events or self._open(step)
        events.writer.add_image(name, picture, step)
        events.pass_on()

    def state_dict(self) -> dict[str, Any]:
        return {"val_iters": self._val_iters}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._val_iters = state.get("val_iters", 0)

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            for events in filter(None, [self._events, self._val_events]):
                stack.callback(events.close)

    def _open(self, step: int, purge_step: int | None = None) -> "_Events":
        self._events = _Events(tensorboard_folder(self.cfg), purge_step)
        self._events.writer.add_text(
            "config", f"```yaml\n{dump_config_without_secrets(self.cfg)}```", step
        )
        return self._events


class _Events:
    """An event file. For a store it is written here, and sent as the other logs are."""

    def __init__(self, folder: str, purge_step: int | None) -> None:
        from torch.utils.tensorboard import SummaryWriter  # Slow, and only the master needs it.

        self._stack = stack = contextlib.ExitStack()
        here = stack.enter_context(tempfile.TemporaryDirectory()) if is_store(folder) else folder
        self.writer = SummaryWriter(here, purge_step=purge_step, flush_secs=30)
        self._copy: GrowingFile | None = None
        if here != folder:
            [name] = os.listdir(here)
            self._written = stack.enter_context(open(os.path.join(here, name), "rb"))  # noqa: SIM115
            self._copy = GrowingFile(os.path.join(folder, name))
            stack.callback(self._copy.close)

    def pass_on(self) -> None:
        if self._copy:
            self.writer.flush()
            self._copy.append(self._written.read())

    def close(self) -> None:
        with self._stack:
            self.writer.close()
