"""Loading the records and the config of a run, which may be unfinished or from another machine."""

import csv
import functools
import io
import logging
import math
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from slowvid.checkpoint.code_record import has_finished, trained_hashes
from slowvid.config.defaults.debugging import stored_debugging_mode
from slowvid.config.sources import text_settings
from slowvid.runs.files import (
    CONFIG_FILE,
    METRICS_FILE,
    SWEEP,
    SWEEP_TABLE_FILE,
    TEST_CONFIG_FILE,
    folder_use,
    runs_of_sweep,
)
from slowvid.runs.folder import RunFolder, read_utf8
from slowvid.runs.scores import is_score, is_trivial_top_5
from slowvid.utils.errors import UserError, some_of, without_secrets
from slowvid.utils.files import is_file, read_text
from slowvid.utils.types import Record

logger = logging.getLogger(__name__)


@dataclass
class SavedRun:
    """What a run's folder says about the run."""

    folder: RunFolder
    #: The run's title on the page.
    name: str
    #: All records of metrics.jsonl, oldest first.
    records: list[Record]
    #: The config of the latest test, or else of the training. It is empty if there is neither.
    config_path: str
    #: The config's options by dotted key. They are read as data, so no module is imported.
    settings: dict[str, Any]
    #: The options of the training, or `settings` if the folder holds only a test.
    training_settings: dict[str, Any] = field(default_factory=dict)
    #: Sentences for the top of the page, about whatever could not be shown.
    notes: list[str] = field(default_factory=list)

    @property
    def has_finished(self) -> bool:
        """Whether the run has been tested or, if it makes no test, has ended its training."""
        task = self.training_settings.get("TASK") or ""
        return bool(self.of_type("test_final")) or has_finished(self.folder.path, task)

    @functools.cached_property
    def code_hashes(self) -> dict[str, str]:
        """The hash of each of the user's modules that trained the run, if it recorded them."""
        return trained_hashes(self.folder.path, self.training_settings.get("TASK") or "")

    def add_note(self, text: str, reason: object = "") -> None:
        """Put `text` on the page and in the log.

        The `reason` goes only to the log, because an error may name this machine's folders.
        """
        if text not in self.notes:
            self.notes.append(text)
        logger.warning(without_secrets(f"{self.name}: {text} {reason}".strip()))

    def of_type(self, kind: str) -> list[Record]:
        """Return the records with this `_type`, such as "val_epoch"."""
        return [record for record in self.records if record["_type"] == kind]

    def latest(self, kind: str) -> dict[str, Record]:
        """Return each data set's last record with this `_type`, by the set's name."""
        return {str(record.get("set", "")): record for record in self.of_type(kind)}

    def training_records(self) -> list[Record]:
        """Return the records of training iterations, or of training epochs if there are none."""
        return self.of_type("train_iter") or self.of_type("train_epoch")

    def option(self, key: str, set_name: str = "") -> Any:
        """Return a config option as it applies to a named set, or None if the config lacks it."""
        return self.settings.get(f"SETS.{set_name}.{key}", self.settings.get(key))

    def is_worth_showing(self, name: str, value: Any) -> bool:
        """Return whether a record's field is a score that tells a reader something."""
        names, num_classes = self.configured_class_names(), self.option("MODEL.NUM_CLASSES") or 0
        is_trivial = is_trivial_top_5(name, self.option("TOP_K"), names, num_classes)
        return is_score(name, value) and not is_trivial

    def configured_class_names(self) -> list[str]:
        """Return the config's class names, which may be none."""
        names = self.settings.get("MODEL.CLASS_NAMES")
        return [str(name) for name in names] if isinstance(names, list) else []

    def class_names(self, num_classes: int) -> list[str]:
        """Return the config's class names if there are so many, and otherwise the labels."""
        names = self.configured_class_names()
        return names if len(names) == num_classes else [str(label) for label in range(num_classes)]


def read_runs(folders: Sequence[str]) -> list[SavedRun]:
    """Load each folder once, named by the shortest end of its path that no other folder has."""
    run_folders = [run for folder in folders for run in _runs_in(folder)]
    by_parts = {PurePath(os.path.abspath(folder)).parts: folder for folder in run_folders}
    return [
        _read_run(RunFolder(folder), _shortest_unique_name(parts, by_parts))
        for parts, folder in by_parts.items()
    ]


def _runs_in(folder: str) -> list[str]:
    """Return the runs of a sweep's folder, the best setting's first, or else the folder itself."""
    if folder_use(folder) != SWEEP:
        return [folder]
    table_path = os.path.join(folder, SWEEP_TABLE_FILE)
    rows = csv.DictReader(io.StringIO(read_utf8(table_path) if is_file(table_path) else ""))
    places = {row.get("folder"): place for place, row in enumerate(rows)}
    runs = [run for run in runs_of_sweep(folder) if RunFolder(run).log_lines()]
    return sorted(runs, key=lambda run: places.get(PurePath(run).parent.name, math.inf)) or [folder]


def _shortest_unique_name(parts: tuple[str, ...], all_paths: Collection[tuple[str, ...]]) -> str:
    other_paths = [path for path in all_paths if path != parts]
    length = 1
    while any(path[-length:] == parts[-length:] for path in other_paths):
        length += 1
    return "/".join(parts[-length:]).lstrip("/")


def _read_run(folder: RunFolder, name: str) -> SavedRun:
    if not folder.has_log():
        raise UserError(f"There is no {folder.metrics_path}. Name the OUTPUT_DIR of a run.")
    lines = folder.log_lines()
    records = [line.record for line in lines if line.record]
    if not records:
        raise UserError(f"{folder.metrics_path} has no records of a run.")
    config_path = _latest_config(folder.path)
    options = _read_options(config_path)
    training_options = _read_options(os.path.join(folder.path, CONFIG_FILE)) or options
    run = SavedRun(folder, name, records, config_path, options, training_options)

    if mode := stored_debugging_mode(training_options):
        run.notes.append(
            f"This is a debugging run ({mode}), whose scores are not a trained model's."
        )
    if damaged := [line.number for line in lines if not line.record]:
        run.notes.append(f"{METRICS_FILE}, line {some_of(damaged)}: not a record, so left out.")
    kinds = [record["_type"] for record in records if not record["_type"].startswith("val")]
    if "test_final" in kinds and kinds[-1] != "test_final":
        run.notes.append("Training went on after the test, whose results are of earlier weights.")
    return run


def _read_options(path: str) -> dict[str, Any]:
    settings = text_settings(read_text(path), path) if path and is_file(path) else []
    return {setting.key: setting.value for setting in settings}


def _latest_config(folder: str) -> str:
    """Return the path of the config that describes the folder's latest test, or else "".

    A training job deletes the test config when it tests, so a test config that exists is the
    newer one. The files' times cannot tell, because copying a folder changes them.
    """
    for name in (TEST_CONFIG_FILE, CONFIG_FILE):
        path = os.path.join(folder, name)
        if is_file(path):
            return path
    return ""
