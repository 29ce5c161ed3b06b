"""Recognises the columns of a video list by their names, and parses the times in their cells."""

import functools
import math
import re
from collections.abc import Sequence

from slowvid.datasets.tables.columns import Header, find_header, parse_number
from slowvid.datasets.tables.table import Table, split_cells
from slowvid.utils.errors import UserError

#: What files, folders and cells may call each split.
SPLIT_NAMES = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validate", "validation"),
    "test": ("test", "testing"),
}
_SPLIT_OF = {name: split for split, names in SPLIT_NAMES.items() for name in names} | {"dev": "val"}

#: The start and end, in seconds, of a row that gives no times.
WHOLE_VIDEO: tuple[float, float] = (0, math.inf)
#: The `end` cell of a span that lasts to the video's end. An empty cell may have been forgotten.
TO_THE_END = "end"


def _name_patterns(names: str) -> list[str]:
    """Turn space-separated column names into patterns in which each underscore is optional."""
    return [name.replace("_", "_?") for name in names.split()]


def _time_patterns(edge: str) -> list[str]:
    """Return patterns for the names of a time column. `edge` matches the words for start or end."""
    unit, prefix = "_(s|secs?|seconds?)", "((clip|segment|action|event)_)?"
    names = [
        f"{prefix}{edge}_time(stamp)?({unit})?",
        f"{prefix}{edge}{unit}",
        f"(t|time|timestamp)_{edge}",
        f"{prefix}{edge}",  # This comes last, because a bare `start` may count frames.
    ]
    return _name_patterns(" ".join(names))


_STARTS, _ENDS = "(start|begin|onset)", "(end|stop|offset)"
# If a header has several names for one column, the first name here is used.
_COLUMNS = {
    "path": _name_patterns(
        "path file_path video_path clip_path frame_dir file_name file video_file f_name "
        "video_name clip_name video clip url youtube_id video_id clip_id name id"
    ),
    "label": _name_patterns(
        "label labels class class_name label_name class_id label_id class_index category target "
        "action tag y"
    ),
    "start": _time_patterns(_STARTS),
    "end": _time_patterns(_ENDS),
    "split": _name_patterns("split subset (data|dataset)_split split_name"),
}
# These names have other uses too, so such a column counts only if it holds a split's name.
_MAYBE_SPLIT = re.compile("set|partition|phase|stage|mode|usage|fold|(data_?)?set(_?type)?|type")
_EDGE, _UNIT = f"({_STARTS}|{_ENDS}|first|last)", "(frames?|ms|msec|milliseconds|idx|index|pts)"
# Time columns in another unit than seconds, such as `start_frame`.
_OTHER_TIMES = re.compile(rf"(\w+_)?({_EDGE}_?(time_?)?{_UNIT}|{_UNIT}_?{_EDGE})(_\w+)?")
_NUMBERED_LABEL = re.compile(r"(label|class|action|tag)s?_?\d+")
# slowvid writes this before a further column whose name would give it a meaning in the new list.
_KEPT_COLUMN_PREFIX = "list_column_"
# [[hours:]minutes:]seconds
_TIME = re.compile(r"(?:(?:(\d+):)?(\d+):)?(\d+(?:[.,]\d*)?(?:[eE][-+]?\d+)?|\.\d+) ?s?")
_TIME_ADVICE = (
    "Write `start` and `end` in seconds, as 83.5 or 1:23.5 or 0:01:23.5, with the end after the "
    "start. The word `end` is the video's end. Leave both empty for a whole video."
)


class BadRow(Exception):
    """A row cannot be read. The two arguments are what is wrong and how to fix it."""


def list_header(
    table: Table, separators: Sequence[str], label_columns: Sequence[str] = ()
) -> Header | None:
    """Return a video list's header, or None if the list has none.

    `label_columns` are the columns from which the config takes its labels or targets, if any.

    Raises:
        UserError: A column would change what the rows mean, but cannot be read.
    """
    line, text = next(table.lines(), (0, ""))
    for separator in separators:
        # pandas writes this header for columns without names, perhaps after its index column.
        cells = split_cells(text, separator)
        if line == 1 and separator != " " and cells in (["0", "1"], ["", "0", "1"]):
            return assumed_header([*cells[:-2], "path", "label"], separator, line, text)
    header = find_header(table, _COLUMNS, ["path"], separators)
    if header is None:
        return None
    if is_kinetics(header):  # Kinetics' files are already cut at the times that its tables give.
        header.indices.pop("start", None)
        header.indices.pop("end", None)
    if "split" not in header.indices:
        first_row = next((text for line, text in table.lines() if line > header.line), "")
        cells = split_cells(first_row, header.separator)
        for index, (name, cell) in enumerate(zip(header.names, cells, strict=False)):
            if _MAYBE_SPLIT.fullmatch(name) and split_named(cell):
                header.indices.setdefault("split", index)
    _check_time_columns(header, table.at(header.line))
    if not label_columns:
        _check_label_columns(header, table.at(header.line))
    return header


def assumed_header(names: list[str], separator: str, line: int = 0, text: str = "") -> Header:
    """Return a header for a list whose columns are known but are not named in the file."""
    indices = {name: index for index, name in enumerate(names) if name in _COLUMNS}
    return Header(line, text, separator, names, indices)


def further_columns(header: Header) -> dict[str, int]:
    """Return the index of each named column beside the path, the span, the split and `group`."""
    if not header.text:  # The names were assumed.
        return {}
    taken = {header.indices.get(column) for column in ("path", "start", "end", "split")}
    columns: dict[str, int] = {}
    for index, name in enumerate(header.names):
        is_group = name == "group" and index == header.indices.get("group")
        if name and index not in taken and not is_group:
            columns.setdefault(name.removeprefix(_KEPT_COLUMN_PREFIX), index)
    return columns


def header_cell_for(name: str) -> str:
    """Return the header cell under which a further column reads back as `name`, and as no other."""
    patterns = [pattern for patterns in _COLUMNS.values() for pattern in patterns]
    patterns += [_MAYBE_SPLIT.pattern, _OTHER_TIMES.pattern, _NUMBERED_LABEL.pattern]
    patterns += ["group", r"\d+"]
    has_meaning = any(re.fullmatch(pattern, name) for pattern in patterns)
    return _KEPT_COLUMN_PREFIX + name if has_meaning else name


def is_kinetics(header: Header) -> bool:
    """Whether this is the header of Kinetics' published annotation tables."""
    names = {name.replace("_", "") for name in header.names}
    return names >= {"youtubeid", "timestart", "timeend"}


def split_named(word: str) -> str:
    """Return "train", "val" or "test" if `word` names that split, and else an empty string."""
    return _SPLIT_OF.get(word.strip().lower(), "")


@functools.lru_cache(maxsize=1 << 14)
def read_span(start: str, end: str, separator: str) -> tuple[float, float]:
    """Parse a row's start and end cells into seconds. Raises `BadRow`."""
    if not start and not end:
        return WHOLE_VIDEO
    # Where semicolons separate the columns, a comma is a decimal comma.
    if separator != ";":
        for cell in (start, end):
            if re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell):
                raise BadRow(f"the comma in {cell} may mark decimals or thousands", _TIME_ADVICE)
    start_seconds = _seconds(start)
    end_seconds = math.inf if end.lower() == TO_THE_END else _seconds(end)
    if start_seconds >= end_seconds:
        raise BadRow(f"the span from {start} to {end} is empty", _TIME_ADVICE)
    return start_seconds, end_seconds


def _seconds(cell: str) -> float:
    if match := _TIME.fullmatch(cell):
        hours, minutes, seconds = (parse_number(part or "0") for part in match.groups())
        has_hours, has_minutes = bool(match[1]), bool(match[2])
        is_out_of_range = (has_minutes and seconds >= 60) or (has_hours and minutes >= 60)
        if not is_out_of_range:
            return round(3600 * hours + 60 * minutes + seconds, 6)
    raise BadRow(f"{cell!r} is not a time", _TIME_ADVICE)


def _check_time_columns(header: Header, where: str) -> None:
    """Raise an error for time columns that would otherwise be ignored."""
    names, indices = header.names, header.indices
    time_columns = [names[indices[edge]] for edge in ("start", "end") if edge in indices]
    if len(time_columns) < 2 and not is_kinetics(header):
        time_columns += [
            name
            for name in names
            if _OTHER_TIMES.fullmatch(name) and not name.startswith(_KEPT_COLUMN_PREFIX)
        ]
        if time_columns:
            raise UserError(
                f"{where}: cannot tell the part of a video from {' and '.join(time_columns)}. A "
                "span needs the columns `start` and `end`, in seconds. If the files are already "
                "cut, remove or rename such columns."
            )


def _check_label_columns(header: Header, where: str) -> None:
    """Raise an error for label columns that would otherwise be ignored."""
    names, indices = header.names, header.indices
    label_columns = [names[indices["label"]]] if "label" in indices else []
    label_columns += [name for name in names if _NUMBERED_LABEL.fullmatch(name)]
    if len(label_columns) > 1:
        raise UserError(
            f"{where}: the columns {' and '.join(label_columns)} give a row several labels, and a "
            "list has one. Name one column `label`, and remove or rename the others. For multi-"
            "label data, write all labels of a row into that column, as in run|jump."
        )
