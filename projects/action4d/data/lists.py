"""Lists of labelled windows: `<directory> <first frame> <label>` on each line."""

import posixpath
from array import array
from dataclasses import dataclass

import numpy as np

from slowvid.datasets.tables import Problems, Table, raise_problems, read_columns, whole_number
from slowvid.utils.errors import UserError

#: Frame numbers are below this, so that a directory's index and a frame make one integer key.
FRAME_LIMIT = 10**12

_COLUMNS = ("dir(ectory)?|folder|path", "(first|start)(_?frame)?|frame", "label|class(_id)?")
_FORM = "A line is `<directory> <first frame> <label>`, as in `data/01/0 8 0`."


@dataclass(frozen=True)
class WindowList:
    """Columns are arrays, which forked workers share."""

    path: str
    directories: list[str]
    #: Of each window's first frame: its directory's index times FRAME_LIMIT, plus its number.
    keys: np.ndarray
    labels: np.ndarray
    lines: np.ndarray

    def __len__(self) -> int:
        return len(self.keys)

    def member(self, key: int) -> str:
        """Return the name of a frame's file."""
        directory, frame = divmod(int(key), FRAME_LIMIT)
        return normal_name(f"{self.directories[directory]}/{frame:06}.npz")


def normal_name(name: str) -> str:
    return posixpath.normpath(name.replace("\\", "/"))


def read_window_list(path: str, num_classes: int) -> WindowList:
    table, problems = Table(path), Problems()
    directories: dict[str, int] = {}
    rows = array("q")
    for line, cells in read_columns(table, _COLUMNS, required=3):
        first, label = map(whole_number, cells[1:]) if len(cells) == 3 else (None, None)
        if first is None or label is None or not cells[0] or not 0 <= first < FRAME_LIMIT // 2:
            problems.add(table.at(line), f"cannot read {' '.join(cells)[:100]!r}", _FORM)
        elif not 0 <= label < num_classes:
            advice = f"Labels run from 0 to {num_classes - 1}. Correct them, or MODEL.NUM_CLASSES."
            problems.add(table.at(line), f"the label is {label}", advice)
        else:
            directory = directories.setdefault(normal_name(cells[0]), len(directories))
            rows.extend((directory * FRAME_LIMIT + first, label, line))
    raise_problems(problems)
    if not rows:
        raise UserError(f"{path} lists no windows. {_FORM}")
    return WindowList(path, list(directories), *np.array(rows).reshape(-1, 3).T)
