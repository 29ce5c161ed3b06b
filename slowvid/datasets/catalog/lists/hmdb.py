"""Reads HMDB51's split files: one for each class, whose rows assign videos to train or test."""

import os
import re
from collections.abc import Sequence

from slowvid.datasets.catalog.listing import Listing
from slowvid.datasets.catalog.lists.base import MISSING_VIDEOS_ADVICE, ListReader
from slowvid.datasets.catalog.lists.finder import VideoFinder
from slowvid.datasets.tables.table import Table
from slowvid.utils.files import is_file, is_folder, list_folder

_FILE_NAME = re.compile(r"[^.].*_test_split\d\.txt")
_ROW = re.compile(r"\s*(?P<name>.+?)\s+(?P<code>[012])\s*")
_SPLIT_CODES = {"train": "1", "test": "2"}
_ROW_ADVICE = "A row is a video's name, then 1 for training, 2 for the test or 0 for neither."


class HmdbList(ListReader):
    """Reads the class files of one of HMDB51's three folds as one list. `path` is any of them."""

    splits = frozenset(_SPLIT_CODES)

    def __init__(self, path: str) -> None:
        self.path = path
        suffix = path[path.rindex("_test_split") :]
        self._pattern = os.path.join(os.path.dirname(path), f"*{suffix}")
        self._file_of_class = {
            os.path.basename(file).removesuffix(suffix): file
            for file in _files_ending_in(os.path.dirname(path), suffix)
        }

    def read(self, roots: Sequence[str], split: str = "") -> Listing:
        root = max(roots, key=self._count_class_folders)
        listing = Listing(self._pattern, root, missing_advice=MISSING_VIDEOS_ADVICE)
        finder = VideoFinder(root)
        for label, file in self._file_of_class.items():
            table = Table(file)
            for line, text in table.lines():
                row = _ROW.fullmatch(text)
                if not row:
                    problem = f"cannot read {text[:80]!r}"
                    listing.row_problems.add(table.at(line), problem, _ROW_ADVICE)
                elif row["code"] == _SPLIT_CODES.get(split):
                    name = f"{label}/{row['name']}"
                    # Copies of HMDB51 are often re-encoded, or turned into folders of frames.
                    stem = os.path.splitext(name)[0]
                    found = finder.find(name) or finder.find(stem) or finder.find_by_stem(stem)
                    listing.add(found or name, label, exists=bool(found))
        return listing

    def _count_class_folders(self, root: str) -> int:
        return sum(is_folder(f"{root}/{label}") for label in self._file_of_class)


def is_hmdb_file(path: str) -> bool:
    return bool(_FILE_NAME.fullmatch(os.path.basename(path))) and is_file(path)


def find_hmdb_file(folder: str) -> str:
    """Return a file of HMDB51's first fold in `folder` or one level below, or an empty string."""
    subfolders = [os.path.join(folder, name) for name, is_dir in _entries(folder) if is_dir]
    for candidate in [folder, *subfolders]:
        if files := _files_ending_in(candidate, "_test_split1.txt"):
            return files[0]
    return ""


def _files_ending_in(folder: str, suffix: str) -> list[str]:
    return [os.path.join(folder, name) for name, _ in _entries(folder) if name.endswith(suffix)]


def _entries(folder: str) -> list[tuple[str, bool]]:
    """Return the sorted names that are not hidden, each with whether it is a folder."""
    try:
        entries = list_folder(folder)
    except OSError:
        return []
    return sorted((name, is_dir) for name, is_dir in entries.items() if not name.startswith("."))
