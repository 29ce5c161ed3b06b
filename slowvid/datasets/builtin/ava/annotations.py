"""Readers of AVA's box files, label maps and exclusion files. They add mistakes to `problems`."""

import math
import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from slowvid.datasets.tables.columns import parse_number, read_columns
from slowvid.datasets.tables.table import Problems, Table, whole_number
from slowvid.utils.files import read_text

NO_ACTION = -1

# Patterns for the names that a header may give each column.
_VIDEO_COLUMN = r"video(_id|_name)?"
_SECOND_COLUMN = r"(middle_frame_)?timestamp|sec(ond)?s?|time"
_BOX_COLUMNS = (
    _VIDEO_COLUMN,
    _SECOND_COLUMN,
    "x_?(1|min)",
    "y_?(1|min)",
    "x_?(2|max)",
    "y_?(2|max)",
    "(action|label|class)(_id)?",
    "score|confidence",
)
_BOX_FORMAT_ADVICE = (
    "A box is a line of video, second, x1, y1, x2, y2, action (from 1, or empty), and person id "
    "or score, as in `abc,902,0.1,0.2,0.5,0.9,12,0`. A key frame without people is `abc,903`."
)
_BOX_RANGE_ADVICE = (
    "Give corners as fractions of the frame's width and height, from 0 to 1, with x1 <= x2 and "
    "y1 <= y2."
)
# Detectors' boxes may stick out of the frame by this fraction.
_MARGIN = 0.05
# A label map's tokens are comments, `key: value` fields, and the } that ends a block.
_QUOTED = r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'"""
_TOKEN = re.compile(rf"#[^\n]*|(?P<key>\w+)\s*:\s*(?P<value>{_QUOTED}|[^\s,;{{}}]+)|(?P<end>\}})")
_LABEL_MAP_ADVICE = 'Write each action once, as `item { name: "walk" id: 14 }`, with ids from 1.'


@dataclass
class BoxFile:
    """The K rows of one box file, with an array for each column."""

    path: str
    #: The distinct names that `videos` indexes.
    names: list[str]
    videos: np.ndarray
    seconds: np.ndarray
    #: K x 4, as x1, y1, x2, y2 in fractions of the frame.
    boxes: np.ndarray
    #: Action ids from 1, or `NO_ACTION`.
    actions: np.ndarray
    #: Each row's line number in the file.
    lines: np.ndarray
    #: The video and second of each key frame that is said to have nobody in it.
    empty: set[tuple[str, float]]

    def key_frames(self) -> set[tuple[str, float]]:
        """Return the video and second of every key frame in the file, with or without boxes."""
        names = (self.names[video] for video in self.videos.tolist())
        return {*zip(names, self.seconds.tolist(), strict=True), *self.empty}

    def at(self, row: int | np.integer) -> str:
        """Return a row's file and line, for messages."""
        return f"{self.path}, line {self.lines[row]}"


def read_boxes(path: str, problems: Problems, min_score: float | None = None) -> BoxFile:
    """Read a file of ground-truth or predicted boxes.

    With `min_score`, the last column is a score, and boxes that score lower are dropped. Without
    it, the last column is a person id, which is ignored.
    """
    table = Table(path)
    names: dict[str, int] = {}
    values, empty = array("d"), set()
    for line, cells in read_columns(table, _BOX_COLUMNS, required=6):
        try:
            if len(cells) == 2:
                empty.add((cells[0], _parse_finite(cells[1])))
                continue
            second, x1, y1, x2, y2, action = _parse_box_row(cells)
            has_score = min_score is not None and len(cells) == 8
            score = _parse_finite(cells[7]) if has_score else 1.0
        except ValueError as error:
            problems.add(table.at(line), str(error), _BOX_FORMAT_ADVICE)
            continue
        if not (-_MARGIN <= x1 <= x2 <= 1 + _MARGIN and -_MARGIN <= y1 <= y2 <= 1 + _MARGIN):
            problems.add(table.at(line), f"the box is {', '.join(cells[2:6])}", _BOX_RANGE_ADVICE)
        elif min_score is None or score >= min_score:
            video = names.setdefault(cells[0], len(names))
            values.extend((second, x1, y1, x2, y2, video, action, line))
    rows = np.asarray(values).reshape(-1, 8)
    videos, actions, lines = rows[:, 5:].astype(np.int64).T
    return BoxFile(path, list(names), videos, rows[:, 0], rows[:, 1:5], actions, lines, empty)


def read_exclusions(path: str, problems: Problems) -> set[tuple[str, float]]:
    """Return the video and second of each key frame that is not to be scored."""
    table, excluded = Table(path), set()
    for line, cells in read_columns(table, (_VIDEO_COLUMN, _SECOND_COLUMN), required=2):
        try:
            video, second = cells
            excluded.add((video, _parse_finite(second)))
        except ValueError:
            advice = "An excluded key frame is a line of video and second, as in `abc,0913`."
            problems.add(table.at(line), f"{', '.join(cells)[:80]!r} is not a key frame", advice)
    return excluded


def read_label_map(path: str, problems: Problems) -> dict[int, str]:
    """Return the actions' names by id, from a protocol buffer in text form."""
    names: dict[int, str] = {}
    entries = list(_entries(read_text(path)))
    for line, fields in entries:
        action = whole_number(fields.get("id", fields.get("label_id", "")))
        name = fields.get("name")
        if action is None or action < 1 or not name:
            problems.add(
                f"{path}, line {line}", "the entry lacks a name or an id", _LABEL_MAP_ADVICE
            )
        elif action in names or name in names.values():
            problems.add(
                f"{path}, line {line}", f"{name!r} or {action} is used twice", _LABEL_MAP_ADVICE
            )
        else:
            names[action] = name
    if not entries:
        problems.add(path, "there is no action in it", _LABEL_MAP_ADVICE)
    return names


def _entries(text: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield the line on which each block ends, and its fields."""
    fields: dict[str, str] = {}
    for token in _TOKEN.finditer(f"{text}\n}}"):
        if token["key"]:
            value = token["value"]
            is_quoted = value[0] in "\"'"
            if is_quoted:
                value = re.sub(r"\\(.)", r"\1", value[1:-1])  # Removes the escaping backslashes.
            fields[token["key"]] = value
        elif token["end"] and fields:
            yield text.count("\n", 0, token.start()) + 1, fields
            fields = {}


def _parse_box_row(cells: list[str]) -> list[float]:
    """Return a row's second, x1, y1, x2, y2 and action id, or raise `ValueError`."""
    if not 6 <= len(cells) <= 8:
        raise ValueError(f"there are {len(cells)} columns")
    action = whole_number(cells[6]) if len(cells) > 6 and cells[6] else NO_ACTION
    if action is None or not (1 <= action < 2**31 or action == NO_ACTION):
        raise ValueError(f"the action is {cells[6]!r}")
    return [*map(_parse_finite, cells[1:6]), action]


def _parse_finite(cell: str) -> float:
    try:
        value = parse_number(cell)
        if math.isfinite(value):
            return value
    except ValueError:
        pass
    raise ValueError(f"{cell!r} is not a number")
