"""HMDB51's split files: one for each class, whose rows mark a video for training or the test."""

import contextlib
import os
import re
from collections.abc import Sequence

from slowvid.datasets.catalog.listing import Listing
from slowvid.datasets.catalog.lists.finder import Finder
from slowvid.datasets.catalog.lists.reader import MISSING
from slowvid.datasets.tables.table import Table
from slowvid.utils.files import is_file, is_folder, list_folder

_FILE_NAME = re.compile(r"[^.].*_test_split\d\.txt")
_ROW = re.compile(r"\s*(?P<name>.+?)\s+(?P<mark>[012])\s*")
_MARKS = {"train": "1", "test": "2"}
_FORM = "A row is a video's name, then 1 for training, 2 for the test or 0 for neither."


def is_split_file(path: str) -> bool:
    return bool(_FILE_NAME.fullmatch(os.path.basename(path))) and is_file(path)


def find_split_file(folder: str) -> str:
    """Return a file of the first split, in `folder` or just below it."""
    below = [os.path.join(folder, name) for name, is_inner in _entries(folder) if is_inner]
    return next((path for it in [folder, *below] for path in _files(it, "_test_split1.txt")), "")


def _files(folder: str, suffix: str) -> list[str]:
    return [os.path.join(folder, name) for name, _ in _entries(folder) if name.endswith(suffix)]


def _entries(folder: str) -> list[tuple[str, bool]]:
    with contextlib.suppress(OSError):
        return sorted(entry for entry in list_folder(folder).items() if entry[0][0] != ".")
    return []


class HmdbList:
    """The files of one split as one list. `path` is any of them."""

    splits = frozenset(_MARKS)
    is_kinetics = False

    def __init__(self, path: str) -> None:
        self.path = path
        suffix = path[path.rindex("_test_split") :]
        self._pattern = os.path.join(os.path.dirname(path), f"*{suffix}")
        files = _files(os.path.dirname(path), suffix)
        self._files = {os.path.basename(file).removesuffix(suffix): file for file in files}

    def read(self, roots: Sequence[str], split: str = "") -> Listing:
        root = max(roots, key=lambda root: sum(is_folder(f"{root}/{c}") for c in self._files))
        listing, finder = Listing(self._pattern, root, missing_advice=MISSING), Finder(root)
        for label, file in self._files.items():
            table = Table(file)
            for line, text in table.lines():
                if not (row := _ROW.fullmatch(text)):
                    listing.row_problems.add(table.at(line), f"cannot read {text[:80]!r}", _FORM)
                elif row["mark"] == _MARKS.get(split):
                    name = f"{label}/{row['name']}"
                    # Copies of the set are often re-encoded, or turned into folders of frames.
                    stem = os.path.splitext(name)[0]
                    found = finder.find(name) or finder.find(stem) or finder.find_by_stem(stem)
                    listing.add(found or name, label, exists=bool(found))
        return listing
