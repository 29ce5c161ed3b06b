"""Lists of labelled windows: `<directory> <first frame> <label>` on each line."""

import posixpath
from array import array
from dataclasses import dataclass

import numpy as np

from slowvid.datasets.tables import Problems, Table, raise_problems, read_columns, whole_number
from slowvid.utils.errors import UserError

#: A frame is identified by one integer key: its directory's index * FRAME_LIMIT + its number.
FRAME_LIMIT = 10**12

# Regular expressions for the names that the three columns may have in a header line.
_COLUMNS = ("dir(ectory)?|folder|path", "(first|start)(_?frame)?|frame", "label|class(_id)?")
_FORMAT_ADVICE = "A line is `<directory> <first frame> <label>`, as in `data/01/0 8 0`."


@dataclass(frozen=True)
class WindowList:
    """The windows of one list file. Its columns are arrays, which forked loader workers share."""

    path: str
    directories: list[str]
    #: The key of each window's first frame. See `FRAME_LIMIT`.
    keys: np.ndarray
    labels: np.ndarray
    #: Each window's line number in the file, for error messages.
    lines: np.ndarray

    def __len__(self) -> int:
        return len(self.keys)

    def file_name(self, key: int) -> str:
        """Return the path of a frame's file, relative to its archive or folder."""
        directory, frame = divmod(int(key), FRAME_LIMIT)
        return normalize_path(f"{self.directories[directory]}/{frame:06}.npz")


def normalize_path(name: str) -> str:
    return posixpath.normpath(name.replace("\\", "/"))


def read_window_list(path: str, num_classes: int) -> WindowList:
    """Read a list file, or raise a `UserError` that names its bad lines."""
    table, problems = Table(path), Problems()
    index_by_directory: dict[str, int] = {}
    values = array("q")  # Three int64 values for each window.
    for line, cells in read_columns(table, _COLUMNS, required=3):
        first_frame = label = None
        if len(cells) == 3 and cells[0]:
            first_frame, label = whole_number(cells[1]), whole_number(cells[2])
        if first_frame is None or label is None or not 0 <= first_frame < FRAME_LIMIT // 2:
            problems.add(table.at(line), f"cannot read {' '.join(cells)[:100]!r}", _FORMAT_ADVICE)
        elif not 0 <= label < num_classes:
            advice = f"Labels run from 0 to {num_classes - 1}. Correct them, or MODEL.NUM_CLASSES."
            problems.add(table.at(line), f"the label is {label}", advice)
        else:
            directory = normalize_path(cells[0])
            directory_index = index_by_directory.setdefault(directory, len(index_by_directory))
            values.extend((directory_index * FRAME_LIMIT + first_frame, label, line))
    raise_problems(problems)
    if not values:
        raise UserError(f"{path} lists no windows. {_FORMAT_ADVICE}")
    keys, labels, lines = np.array(values).reshape(-1, 3).T
    return WindowList(path, list(index_by_directory), keys, labels, lines)
