"""The videos of a split as they were found, before their labels become class indices."""

import copy
import functools
import os
import unicodedata
from array import array
from collections.abc import Iterable, Iterator

import numpy as np

from slowvid.datasets.catalog.groups import DECLARED_BY_COLUMN, Grouping
from slowvid.datasets.tables.table import Problems
from slowvid.utils.files import is_local

#: The label of a row that could not be read, and whose problem is on record.
NOT_READ = "\0"


def resolve(root: str, name: str) -> str:
    return os.path.join(root, name) if is_local(name) else name


@functools.lru_cache(maxsize=1 << 16)
def tidy(label: str) -> str:
    """Give one spelling to labels that look alike: odd spaces, or accents as macOS stores them."""
    return " ".join(unicodedata.normalize("NFC", label).replace("\u200b", "").split())


class Listing:
    """Rows from a list or from folders. Mistakes are kept in it, for the caller to report."""

    def __init__(
        self, source: str, root: str, from_folders: bool = False, missing_advice: str = ""
    ) -> None:
        self.source = source
        self.root = root
        self.from_folders = from_folders
        self.names: list[str] = []
        #: The distinct labels, each with its code. The empty one stands for none.
        self.label_codes: dict[str, int] = {}
        self.codes = array("i")
        #: Each row's start and end in turn, if the list has such columns.
        self.times = array("d")
        #: Each row's group, and its cells of the target columns, if the list has such columns.
        self.groups: list[str] = []
        self.targets: list[list[str]] = []
        #: Whether `run jump` may be two labels.
        self.blanks_part_labels = False
        #: The rows whose video does not exist.
        self.missing = array("i")
        # Apart, because a user may accept missing videos, and a task may not need labels.
        self.row_problems = Problems()
        self.label_problems = Problems()
        self.warnings: list[str] = []
        self._lines = array("i")
        self._missing_advice = missing_advice

    def code(self, label: str) -> int:
        return self.label_codes.setdefault(tidy(label), len(self.label_codes))

    def add(self, name: str, label: str, line: int = 0, exists: bool = True) -> None:
        if not exists:
            self.missing.append(len(self.names))
        self.names.append(name)
        self.codes.append(self.code(label))
        self._lines.append(line)

    @property
    def missing_problems(self) -> Problems:
        problems = Problems()
        for row in self.missing:
            what = f"there is no {resolve(self.root, self.names[row])}"
            problems.add(self.at(row), what, self._missing_advice)
        return problems

    @property
    def spans(self) -> np.ndarray | None:
        """N x 2 seconds."""
        return np.array(self.times).reshape(-1, 2) if self.times else None

    def part(self, rows: Iterable[int]) -> "Listing":
        """Return some of the rows. They keep the whole list's labels and mistakes."""
        part = Listing(self.source, self.root, self.from_folders, self._missing_advice)
        part.label_codes, part.blanks_part_labels = dict(self.label_codes), self.blanks_part_labels
        part.row_problems, part.label_problems = (
            self.row_problems,
            copy.deepcopy(self.label_problems),
        )
        labels, missing = list(self.label_codes), set(self.missing)
        for row in rows:
            part.add(self.names[row], labels[self.codes[row]], self._lines[row], row not in missing)
            part.times.extend(self.times[2 * row : 2 * row + 2])
            part.groups += self.groups[row : row + 1]
            part.targets += self.targets[row : row + 1]
        return part

    def row_groups(self, grouping: Grouping) -> Iterator[tuple[str, str]]:
        """As `Grouping`, which a pattern puts before the list's own column."""
        if self.groups and not grouping.pattern:
            return ((group, DECLARED_BY_COLUMN) for group in self.groups)
        group = grouping._replace(in_class_folders=self.from_folders)
        return (group(name) for name in self.names)

    def at(self, row: int) -> str:
        return f"{self.source}, line {self._lines[row]}" if self._lines[row] else self.source

    def path_hashes(self) -> np.ndarray:
        """Return a number for each row that is equal for one video, however it was spelt."""
        start = os.path.join(self.root, "")
        paths = (name if name[:1] == "/" or "://" in name else start + name for name in self.names)
        return np.fromiter(map(hash, map(os.path.normpath, paths)), np.int64)
