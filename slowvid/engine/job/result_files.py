"""Writing a test's result files without overwriting the results of a different test.

test_manifest.json lists each test set's files, with hashes of the weights and config options that
produced them. Before a different test writes, the listed files move to `earlier_test_N`.
"""

import contextlib
import itertools
import json
import logging
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from slowvid.engine.job.moving import move_into, unused_folder
from slowvid.runs.files import REPORT_FILE, TEST_CONFIG_FILE, TEST_MANIFEST_FILE, predictions_path
from slowvid.runs.folder import LogLine, RunFolder
from slowvid.utils.errors import UserError
from slowvid.utils.files import absolute, atomic_write, pathmgr, read_json
from slowvid.utils.types import Record

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_REPORT_TITLE = b"slowvid report</title>"


class SetToTest(NamedTuple):
    """What identifies the coming test of one data set, apart from the weights."""

    #: The hash of the set's videos and labels.
    videos_hash: str
    num_videos: int
    #: The hash of the config options and the code that decide the set's predictions.
    options_hash: str


class ResultFiles:
    """The test results in an output folder. Call `make_room` once, and then `writing` for each set.

    A folder may lack the manifest. Then only its prediction tables are known, by their names.
    """

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._manifest_path = os.path.join(folder, TEST_MANIFEST_FILE)
        #: The `earlier_test_N` folder. It is chosen when it is first needed.
        self._earlier_folder = ""
        self._log_lines = _read_log(RunFolder(folder))
        self._test_lines = [line for line in self._log_lines if _is_test(line)]
        self._weights_hash = ""
        #: Both are by set name. File names are relative to the output folder.
        self._options_hashes: dict[str, str] = {}
        self._files: dict[str, list[str]] = {}
        if pathmgr.isfile(self._manifest_path):
            self._read_manifest()

    @property
    def set_names(self) -> set[str]:
        """The names of the test sets that have results in the folder."""
        return {line.record.get("set", "") for line in self._test_lines} | self._files.keys()

    def files_of(self, set_names: Iterable[str]) -> list[str]:
        """Return the paths of these sets' results, and of the config and report about them."""
        names = [TEST_CONFIG_FILE]
        if _is_report(os.path.join(self._folder, REPORT_FILE)):
            names.append(REPORT_FILE)
        for set_name in set_names:
            names += self._files.get(set_name, [predictions_path("", set_name)])
        return [os.path.join(self._folder, name) for name in names]

    def make_room(self, weights_hash: str, step: int, sets: Mapping[str, SetToTest]) -> None:
        """Move aside all results that the coming test would not reproduce.

        Args:
            weights_hash: The hash of the weights to test.
            step: The weights' optimizer step, which identifies them if there is no manifest.
            sets: The sets to test, by name.
        """
        records = [line.record for line in self._test_lines]
        if self._weights_hash:
            has_other_weights = self._weights_hash != weights_hash
        else:
            has_other_weights = any(record["step"] != step for record in records)
        has_other_videos = any(_is_of_other_videos(record, sets) for record in records)
        sets_with_other_options = {
            name
            for name in self.set_names & sets.keys()
            if self._options_hashes.get(name) != sets[name].options_hash
        }
        if self.set_names and (has_other_weights or has_other_videos):
            self._set_aside(self.set_names, "other weights or other videos")
            other_lines = [line for line in self._log_lines if not _is_test(line)]
            RunFolder(self._folder).replace_log(other_lines)
        elif sets_with_other_options:
            self._set_aside(sets_with_other_options, "other or unknown options")
        self._weights_hash = weights_hash
        self._options_hashes |= {name: coming.options_hash for name, coming in sets.items()}

    @contextlib.contextmanager
    def writing(self, set_name: str) -> Iterator[str]:
        """Yield an empty folder for a set's results, and then copy them into the output folder.

        The detour shows which files a metric writes, before any of them replaces an existing file.
        """
        with tempfile.TemporaryDirectory() as root:
            # TEST.SAVE_RESULTS_PATH may start with "..", so nest as deep as the output folder.
            depth = absolute(self._folder).count("/")
            staging = Path(root).joinpath(*itertools.repeat("_", depth))
            staging.mkdir(parents=True)
            yield str(staging)
            written = sorted(path for path in Path(root).rglob("*") if path.is_file())
            names = self._names_for(set_name, [os.path.relpath(path, staging) for path in written])
            self._add_to_manifest(set_name, names)
            for path, name in zip(written, names, strict=True):
                with path.open("rb") as source, atomic_write(f"{self._folder}/{name}") as target:
                    shutil.copyfileobj(source, target)

    def _names_for(self, set_name: str, wanted_names: list[str]) -> list[str]:
        """Return the names under which a set's files are saved.

        A metric does not know which set it evaluates, so several sets may want the same file name.
        The first set keeps the name, and each other set adds its own: `scores_SET.pkl`.
        """
        files_of_this_set = set(self._files.get(set_name, []))
        files_of_other_sets = {
            name for other, names in self._files.items() if other != set_name for name in names
        }
        unavailable = files_of_other_sets | set(wanted_names)
        suffix = f"_{set_name or 'test'}"
        names = []
        for wanted in wanted_names:
            stem, extension = os.path.splitext(wanted)
            stem += suffix
            while stem + extension in unavailable:
                stem += suffix
            alternative = stem + extension
            # A set that has used the alternative keeps it, so that it leaves no outdated file.
            if wanted in files_of_other_sets or alternative in files_of_this_set:
                logger.info(
                    f"Test sets share the file name {wanted}, so this set writes {alternative}."
                )
                names.append(alternative)
            else:
                names.append(wanted)
        return names

    def _add_to_manifest(self, set_name: str, names: list[str]) -> None:
        """List a set's new files, after moving aside any unlisted files that have their names."""
        listed = set(itertools.chain(*self._files.values()))
        unlisted = [os.path.join(self._folder, name) for name in names if name not in listed]
        if self._move_aside(unlisted):
            logger.warning(
                f"Files with the names of the results were moved to {self._earlier_folder}."
            )
        self._files[set_name] = sorted({*self._files.get(set_name, []), *names})
        self._write_manifest()

    def _set_aside(self, set_names: set[str], difference: str) -> None:
        """Move these sets' files to the `earlier_test_N` folder, and copy their records there."""
        self._move_aside(self.files_of(set_names))
        lines = [line for line in self._test_lines if line.record.get("set", "") in set_names]
        RunFolder(self._earlier_folder).replace_log(lines)
        for name in set_names:
            self._files.pop(name, None)
        logger.warning(
            f"An earlier test had {difference}. Its results are now in {self._earlier_folder}."
        )

    def _move_aside(self, paths: Iterable[str]) -> bool:
        if not self._earlier_folder:
            self._earlier_folder = unused_folder(self._folder, "earlier_test")
        return move_into(self._earlier_folder, paths, self._folder)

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
        manifest = {
            "format_version": FORMAT_VERSION,
            "weights_hash": self._weights_hash,
            "sets": {
                name: {"options_hash": self._options_hashes[name], "files": files}
                for name, files in self._files.items()
            },
        }
        with atomic_write(self._manifest_path, "w") as file:
            json.dump(manifest, file, indent=1)


def _read_log(folder: RunFolder) -> list[LogLine]:
    lines = folder.log_lines()
    if any(line.is_from_another_program for line in lines):
        raise UserError(
            f"{folder.metrics_path} is another program's log. Move it, or choose another "
            "OUTPUT_DIR."
        )
    return lines


def _is_test(line: LogLine) -> bool:
    return line.record.get("_type") == "test_final"


def _is_of_other_videos(record: Record, sets: Mapping[str, SetToTest]) -> bool:
    """Return whether an earlier test's set is to be tested again, but now has other videos."""
    coming = sets.get(record.get("set", ""))
    if coming is None:
        return False
    num_videos = record.get("num_videos", 0) + record.get("num_skipped", 0)
    videos_hash = record.get("videos_digest", coming.videos_hash)
    return videos_hash != coming.videos_hash or num_videos != coming.num_videos


def _is_report(path: str) -> bool:
    """Return whether `slowvid report` wrote this file. A user's file of that name must stay."""
    if not pathmgr.isfile(path):
        return False
    with pathmgr.open(path, "rb") as file:
        return _REPORT_TITLE in file.read(65536)
