"""Moving an earlier run's or test's results aside, so that none is overwritten.

Files are recognised by their exact names or by a manifest, so a user's own files stay in place.
"""

import contextlib
import itertools
import json
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from slowvid.checkpoint.store import CheckpointStore
from slowvid.config import CfgNode
from slowvid.config.origins import CONFIG_FILE, TEST_CONFIG_FILE
from slowvid.engine.hooks.pictures import TRAIN_FOLDER, VAL_FOLDER
from slowvid.engine.hooks.records import VAL_ITER_FOLDER, read_record, tensorboard_folder
from slowvid.runs.files import (
    EVALUATIONS_FILE,
    METRICS_FILE,
    TEST_MANIFEST_FILE,
    code_record_path,
    predictions_path,
)
from slowvid.utils.errors import UserError
from slowvid.utils.files import absolute, atomic_write, move, pathmgr, read_json, read_text
from slowvid.utils.types import Record

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_REPORT_FILE, _REPORT_TITLE = "report.html", b"slowvid report</title>"


def set_earlier_run_aside(cfg: CfgNode, store: CheckpointStore) -> None:
    """Before a fresh start: old checkpoints would pass for this run's newest."""
    folder = cfg.OUTPUT_DIR
    paths = [*store.paths(), *store.shard_folders()]
    for section in ("TRAIN", "TEST"):
        named = cfg[section].CHECKPOINT_FILE_PATH
        if named and os.path.realpath(named) in map(os.path.realpath, paths):
            raise UserError(
                f"{section}.CHECKPOINT_FILE_PATH belongs to an earlier run in OUTPUT_DIR, which a "
                "fresh start would move aside. Choose another OUTPUT_DIR."
            )
    paths += _matching(store.folder, rf"{re.escape(store.stem)}_[a-z]+_\d+\.pyth\.damaged")
    pictures: list[str] = []
    if pathmgr.isfile(os.path.join(folder, METRICS_FILE)):
        tests = EarlierTests(folder)
        names = (METRICS_FILE, EVALUATIONS_FILE, CONFIG_FILE, TEST_MANIFEST_FILE)
        paths += [os.path.join(folder, name) for name in names]
        paths += [code_record_path(folder, cfg.TASK), *tests.files_of(tests.set_names)]
        paths += _matching(os.path.join(folder, TRAIN_FOLDER), r"iter_\d+\.png")
        pictures = _matching(os.path.join(folder, VAL_FOLDER), r"\d+-\d+\.png", depth=2)
        paths += pictures
        for events in (tensorboard_folder(cfg), f"{tensorboard_folder(cfg)}/{VAL_ITER_FOLDER}"):
            paths += _matching(events, r"events\.out\.tfevents\..*")
    if paths:
        aside = _free_folder(folder, "earlier_run")
        _move_into(aside, paths, folder)
        for emptied in {os.path.dirname(path) for path in pictures}:
            with contextlib.suppress(OSError):  # It holds other files too, or is not on a disk.
                os.removedirs(emptied)
        logger.warning(f"This run starts afresh. An earlier run's files were moved to {aside}.")


class SetToTest(NamedTuple):
    videos_digest: str
    num_videos: int
    #: The hash of the config options and the code that decide the set's predictions.
    options_hash: str


class EarlierTests:
    """The test results in a folder. Its manifest lists their files, and what they were made from.

    A folder may lack the manifest. Then only its prediction tables are known, by their names.
    """

    def __init__(self, folder: str) -> None:
        self._folder, self._aside = folder, ""
        self._manifest_path = os.path.join(folder, TEST_MANIFEST_FILE)
        self._lines = _lines_of_metrics(folder)
        records = {line: read_record(line) for line in self._lines}
        self._records = {
            line: record for line, record in records.items() if record.get("_type") == "test_final"
        }
        self._weights_hash = ""
        self._options_hashes: dict[str, str] = {}
        self._files: dict[str, list[str]] = {}
        if pathmgr.isfile(self._manifest_path):
            self._read_manifest()

    @property
    def set_names(self) -> set[str]:
        return {record.get("set", "") for record in self._records.values()} | self._files.keys()

    def files_of(self, set_names: Iterable[str]) -> list[str]:
        """Return the results of these sets, with the config and the report that describe them."""
        folder, names = self._folder, [TEST_CONFIG_FILE]
        if pathmgr.isfile(report := os.path.join(folder, _REPORT_FILE)):
            with pathmgr.open(report, "rb") as file:
                names += [_REPORT_FILE] if _REPORT_TITLE in file.read(65536) else []
        for name in set_names:
            names += self._files.get(name, [predictions_path("", name)])
        return [os.path.join(folder, name) for name in names]

    def make_room(self, weights_hash: str, step: int, sets: Mapping[str, SetToTest]) -> None:
        """Move aside all that the coming test would not reproduce."""

        def is_of_other_videos(record: Record) -> bool:
            if (coming := sets.get(record.get("set", ""))) is None:
                return False
            count = record.get("num_videos", 0) + record.get("num_skipped", 0)
            digest = record.get("videos_digest", coming.videos_digest)
            return (digest, count) != (coming.videos_digest, coming.num_videos)

        records = self._records.values()
        if self._weights_hash:
            has_other_weights = self._weights_hash != weights_hash
        else:
            has_other_weights = any(record.get("step") != step for record in records)
        if self.set_names and (has_other_weights or any(map(is_of_other_videos, records))):
            self._set_aside(self.set_names, "other weights or other videos")
            other_lines = [line for line in self._lines if line not in self._records]
            _write_lines(os.path.join(self._folder, METRICS_FILE), other_lines)
        elif outdated := [
            name
            for name in self.set_names & sets.keys()
            if self._options_hashes.get(name) != sets[name].options_hash
        ]:
            self._set_aside(outdated, "other or unknown options")
        self._weights_hash = weights_hash
        self._options_hashes |= {name: coming.options_hash for name, coming in sets.items()}

    @contextlib.contextmanager
    def writing(self, set_name: str) -> Iterator[str]:
        """Yield an empty folder for a set's results, and then copy them into the output folder.

        That shows which files a metric writes, before any of them replaces an existing one.
        """
        with tempfile.TemporaryDirectory() as root:
            # As deep as the output folder, because TEST.SAVE_RESULTS_PATH may start with "..".
            staging = Path(root, *["_"] * absolute(self._folder).count("/"))
            staging.mkdir(parents=True)
            yield str(staging)
            written = sorted(path for path in Path(root).rglob("*") if path.is_file())
            names = [os.path.relpath(path, staging) for path in written]
            known = set(itertools.chain(*self._files.values()))
            unknown = [os.path.join(self._folder, name) for name in names if name not in known]
            if self._move_aside(unknown):
                logger.warning(f"Files with the names of the results were moved to {self._aside}.")
            self._files[set_name] = sorted({*self._files.get(set_name, []), *names})
            self._write_manifest()
            for path, name in zip(written, names, strict=True):
                with path.open("rb") as source, atomic_write(f"{self._folder}/{name}") as target:
                    shutil.copyfileobj(source, target)

    def _set_aside(self, set_names: Iterable[str], difference: str) -> None:
        set_names = set(set_names)
        self._move_aside(self.files_of(set_names))
        lines = [
            line
            for line in self._lines
            if line in self._records and self._records[line].get("set", "") in set_names
        ]
        _write_lines(os.path.join(self._aside, METRICS_FILE), lines)
        for name in set_names:
            self._files.pop(name, None)
        logger.warning(f"An earlier test had {difference}. Its results are now in {self._aside}.")

    def _move_aside(self, paths: Iterable[str]) -> bool:
        self._aside = self._aside or _free_folder(self._folder, "earlier_test")
        return _move_into(self._aside, paths, self._folder)

    def _read_manifest(self) -> None:
        manifest = read_json(self._manifest_path)
        try:
            self._weights_hash = manifest["weights_hash"]
            for name, entry in manifest["sets"].items():
                self._options_hashes[name] = entry["options_hash"]
                self._files[name] = [str(file) for file in entry["files"]]
        except (KeyError, TypeError, AttributeError):
            raise UserError(f"{self._manifest_path} is damaged. Delete it.") from None

    def _write_manifest(self) -> None:
        sets = {
            name: {"options_hash": self._options_hashes[name], "files": files}
            for name, files in self._files.items()
        }
        manifest = {"format_version": FORMAT_VERSION, "weights_hash": self._weights_hash}
        with atomic_write(self._manifest_path, "w") as file:
            json.dump(manifest | {"sets": sets}, file, indent=1)


def _lines_of_metrics(folder: str) -> list[str]:
    path = os.path.join(folder, METRICS_FILE)
    lines = read_text(path).splitlines(keepends=True) if pathmgr.isfile(path) else []
    if any(record and "_type" not in record for record in map(read_record, lines)):
        raise UserError(f"{path} is another program's log. Move it, or choose another OUTPUT_DIR.")
    return lines


def _write_lines(path: str, lines: Iterable[str]) -> None:
    with atomic_write(path, "w") as file:
        file.writelines(lines)


def _free_folder(parent: str, stem: str) -> str:
    names = (os.path.join(parent, f"{stem}_{number}") for number in itertools.count(1))
    return next(name for name in names if not pathmgr.exists(name))


def _move_into(aside: str, paths: Iterable[str], folder: str) -> bool:
    """Move those of the paths that exist inside `folder`, and return whether there were any."""
    has_moved = False
    for path in paths:
        inside = os.path.relpath(path, folder)
        if inside.split(os.sep)[0] not in (os.pardir, os.curdir) and pathmgr.exists(path):
            move(path, os.path.join(aside, inside))
            has_moved = True
    return has_moved


def _matching(folder: str, pattern: str, depth: int = 0) -> list[str]:
    """Return the files with such a name, down to `depth` levels of sub-folders."""
    paths = []
    for name in pathmgr.ls(folder) if pathmgr.isdir(folder) else []:
        path = os.path.join(folder, name)
        if re.fullmatch(pattern, name):
            paths.append(path)
        elif depth:
            paths += _matching(path, pattern, depth - 1)
    return paths
