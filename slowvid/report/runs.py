"""Reading a run's output folder. It may be unfinished, or have come from another machine."""

import itertools
import json
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from slowvid.config.origins import CONFIG_FILE, TEST_CONFIG_FILE
from slowvid.config.sources import text_settings
from slowvid.runs.files import METRICS_FILE
from slowvid.utils.errors import UserError, some_of, without_secrets
from slowvid.utils.files import is_file, pathmgr, read_text
from slowvid.utils.types import Record

logger = logging.getLogger(__name__)


@dataclass
class SavedRun:
    folder: str
    name: str
    records: list[Record]
    #: The config of the latest test, or else of the training, or nothing.
    config_path: str
    #: Its values by dotted key, read as data, so that no module that it names is imported.
    settings: dict[str, Any]
    #: What the page should say is missing.
    notes: list[str] = field(default_factory=list)

    def note(self, text: str, reason: object = "") -> None:
        """The reason goes to the console alone, as any error may name this machine's folders."""
        self.notes.append(text)
        logger.warning(without_secrets(f"{self.name}: {text} {reason}".strip()))

    def of_type(self, kind: str) -> list[Record]:
        return [record for record in self.records if record["_type"] == kind]

    def latest(self, kind: str) -> dict[str, Record]:
        """Return the last record of each set."""
        return {str(record.get("set", "")): record for record in self.of_type(kind)}

    def two_classes(self) -> list[str]:
        """Return their names, for a run that is known to have two."""
        names = self.settings.get("MODEL.CLASS_NAMES")
        return list(map(str, names if isinstance(names, list) and len(names) == 2 else (0, 1)))


def read_runs(folders: Sequence[str]) -> list[SavedRun]:
    """Each is named by as much of its path as tells it from the others."""
    by_place = {os.path.abspath(folder): folder for folder in folders}
    paths = {PurePath(place).parts: folder for place, folder in by_place.items()}

    def name(parts: tuple[str, ...]) -> str:
        tails = (parts[-count:] for count in itertools.count(1))
        own = next(it for it in tails if sum(path[-len(it) :] == it for path in paths) == 1)
        return "/".join(own).lstrip("/")

    return [_read_run(folder, name(parts)) for parts, folder in paths.items()]


def _read_run(folder: str, name: str) -> SavedRun:
    path = os.path.join(folder, METRICS_FILE)
    if not pathmgr.isfile(path):
        raise UserError(f"There is no {path}. Name the OUTPUT_DIR of a run.")
    records, damaged = [], []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        match _parsed(line):
            case {"_type": str(), "step": int()} as record:
                records.append(dict(record))
            case _ if line.strip():
                damaged.append(number)
    if not records:
        raise UserError(f"{path} has no records of a run.")
    config = _latest_config(folder)
    settings = text_settings(read_text(config), config) if config else []
    run = SavedRun(folder, name, records, config, {it.key: it.value for it in settings})
    if damaged:
        run.note(f"{METRICS_FILE}, line {some_of(damaged)}: not a record, so left out.")
    kinds = [record["_type"] for record in records if not record["_type"].startswith("val")]
    if "test_final" in kinds and kinds[-1] != "test_final":
        run.note("Training went on after the test, whose results are of earlier weights.")
    return run


def _parsed(line: str) -> Any:
    try:
        return json.loads(line)
    except ValueError:
        return None


def _latest_config(folder: str) -> str:
    """A training job removes the first file when it tests. Copying a folder changes its times."""
    paths = [os.path.join(folder, name) for name in (TEST_CONFIG_FILE, CONFIG_FILE)]
    return next(filter(is_file, paths), "")
