"""Holds the rows of a split as they were read, before their labels become class indices."""

import copy
import functools
import os
import unicodedata
from array import array
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from slowvid.datasets.catalog.groups import DECLARED_BY_COLUMN, Grouping
from slowvid.datasets.tables.table import Problems
from slowvid.utils.files import is_local

#: The label of a row that could not be read. The row's problem has already been recorded.
NOT_READ = "\0"
#: Joins the labels of a row that has several. No list holds this character.
LABEL_JOINER = "\0\0"


def resolve(root: str, name: str) -> str:
    """Return where to open a listed video: a URL as it is, or a path joined to `root`."""
    return os.path.join(root, name) if is_local(name) else name


@functools.lru_cache(maxsize=1 << 16)
def normalize_label(label: str) -> str:
    """Give one spelling to labels that look alike: odd spaces, or accents as macOS stores them."""
    return " ".join(unicodedata.normalize("NFC", label).replace("\u200b", "").split())


def labels_in(joined: str) -> list[str]:
    """Return the labels that `LABEL_JOINER` joins. The empty string holds none."""
    return joined.split(LABEL_JOINER) if joined else []


class Listing:
    """The unchecked rows of a list or of class folders, with the mistakes that were found in them.

    `load_catalog` reports the mistakes, and turns the rows into a `Catalog`.

    Args:
        source: The list or folder that the rows came from, for messages.
        root: The folder at which the rows' relative paths start.
        from_folders: Whether the labels are the names of class folders.
        missing_advice: What to tell the user about videos that do not exist.
    """

    def __init__(
        self, source: str, root: str, from_folders: bool = False, missing_advice: str = ""
    ) -> None:
        self.source = source
        self.root = root
        self.from_folders = from_folders
        #: Each row's path, as listed.
        self.names: list[str] = []
        #: The distinct labels, numbered in order of appearance. "" stands for no label.
        self.label_codes: dict[str, int] = {}
        #: Each row's label, as its number in `label_codes`.
        self.codes = array("i")
        #: Two values for each row, its start and end in seconds, if the list has such columns.
        self.times = array("d")
        #: Each row's group, if the list has such a column.
        self.groups: list[str] = []
        #: Each row's cells in the regression target columns, if the config names any.
        self.targets: list[list[str]] = []
        #: Each row's cells in the further columns of a list with a header, by the column's name.
        self.columns: dict[str, list[str]] = {}
        #: Whether `run jump` may be two labels.
        self.spaces_separate_labels = False
        #: The decimal separator of the list's numbers, as `decimal_mark` gives it.
        self.decimal_mark = "?."
        #: Says which column has which role, for the log. Empty for a list without a header.
        self.column_mapping = ""
        #: Names the place of a line number in `source`, if that is not a line of a text file.
        self.place_of_line: Callable[[int], str] | None = None
        #: How many of the last rows come from `DATA.EXTRA_TRAIN_LIST`.
        self.num_extra_rows = 0
        #: The listing to which those rows were added, or None if there are no extra lists.
        self.original: Listing | None = None
        #: The indices of the rows whose video does not exist.
        self.missing = array("i")
        # Label problems are kept apart, because some tasks need no labels.
        self.row_problems = Problems()
        self.label_problems = Problems()
        self.warnings: list[str] = []
        self._lines = array("i")
        self._missing_advice = missing_advice

    def code(self, label: str) -> int:
        """Return a label's number in `label_codes`, adding the label if it is new."""
        return self.label_codes.setdefault(normalize_label(label), len(self.label_codes))

    def add(self, name: str, label: str, line: int = 0, exists: bool = True) -> None:
        """Append a row. `line` is its line number in `source`, or 0 if it has none."""
        if not exists:
            self.missing.append(len(self.names))
        self.names.append(name)
        self.codes.append(self.code(label))
        self._lines.append(line)

    @property
    def missing_problems(self) -> Problems:
        """A problem for each row whose video does not exist."""
        problems = Problems()
        for row in self.missing:
            path = resolve(self.root, self.names[row])
            problems.add(self.at(row), f"there is no {path}", self._missing_advice)
        return problems

    @property
    def spans(self) -> np.ndarray | None:
        """Each row's start and end in seconds, of shape (N, 2), or None if there are no times."""
        return np.array(self.times).reshape(-1, 2) if self.times else None

    def subset(self, rows: Iterable[int]) -> "Listing":
        """Return a listing of these rows, which keeps the whole list's labels and mistakes."""
        subset = Listing(self.source, self.root, self.from_folders, self._missing_advice)
        subset.label_codes = dict(self.label_codes)
        subset.spaces_separate_labels = self.spaces_separate_labels
        subset.decimal_mark, subset.column_mapping = self.decimal_mark, self.column_mapping
        subset.place_of_line = self.place_of_line
        subset.row_problems = self.row_problems
        subset.label_problems = copy.deepcopy(self.label_problems)
        labels, missing = list(self.label_codes), set(self.missing)
        for row in rows:
            label = labels[self.codes[row]]
            subset.add(self.names[row], label, self._lines[row], exists=row not in missing)
            # These slices are empty if the list has no such columns.
            subset.times.extend(self.times[2 * row : 2 * row + 2])
            subset.groups += self.groups[row : row + 1]
            subset.targets += self.targets[row : row + 1]
            for name, cells in self.columns.items():
                subset.columns.setdefault(name, []).append(cells[row])
        return subset

    def with_row_per_label(self) -> tuple["Listing", np.ndarray]:
        """Give each label of each row a row of its own. Mistakes are recorded in this listing.

        Returns:
            The new listing, and for each of its rows the index of the row that it came from.
        """
        single = Listing(self.source, self.root, self.from_folders)
        single.spaces_separate_labels = self.spaces_separate_labels
        single.place_of_line = self.place_of_line
        single.label_problems = self.label_problems
        labels_of_code = [labels_in(joined) for joined in self.label_codes]
        for labels in labels_of_code:  # A subset knows the labels of the whole list.
            for label in labels:
                single.code(label)
        source_rows = []
        for row, code in enumerate(self.codes):
            for label in labels_of_code[code]:
                single.add(self.names[row], label, self._lines[row])
                source_rows.append(row)
        first_extra_row = len(self.names) - self.num_extra_rows
        single.num_extra_rows = sum(row >= first_extra_row for row in source_rows)
        return single, np.array(source_rows, np.int64)

    def row_groups(self, grouping: Grouping) -> Iterator[tuple[str, str]]:
        """Return each row's group and its kind. `DATA.GROUP_PATTERN` overrides a group column."""
        if self.groups and not grouping.pattern:
            return ((group, DECLARED_BY_COLUMN) for group in self.groups)
        group_of = grouping._replace(in_class_folders=self.from_folders)
        return (group_of(name) for name in self.names)

    def at(self, row: int) -> str:
        """Name a row's file and line for an error message."""
        if self.place_of_line:
            return self.place_of_line(self._lines[row])
        return f"{self.source}, line {self._lines[row]}" if self._lines[row] else self.source

    def path_hashes(self) -> np.ndarray:
        """Return (N,) hashes that are equal for rows of one video, however its path is spelt."""
        # This is `resolve`, without the cost of `os.path.join` for each row.
        prefix = os.path.join(self.root, "")
        paths = (
            name if name.startswith("/") or "://" in name else prefix + name for name in self.names
        )
        return np.fromiter((hash(os.path.normpath(path)) for path in paths), np.int64)
