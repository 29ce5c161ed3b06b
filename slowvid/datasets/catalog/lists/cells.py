"""What the columns of a video list are called, and what their cells mean."""

import functools
import math
import re
from collections.abc import Sequence

from slowvid.datasets.tables.columns import Header, find_header, number
from slowvid.datasets.tables.table import Table, split_cells
from slowvid.utils.errors import UserError

SPLIT_NAMES = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validate", "validation"),
    "test": ("test", "testing"),
}
_SPLIT_OF = {name: split for split, names in SPLIT_NAMES.items() for name in names} | {"dev": "val"}

#: Seconds from a video's first frame. A row without times has the whole of it.
Span = tuple[float, float]
WHOLE: Span = (0, math.inf)
#: An empty cell would not do for this, as it may be one that was forgotten.
TO_THE_END = "end"


def _named(words: str) -> list[str]:
    return [word.replace("_", "_?") for word in words.split()]


def _timed(edge: str) -> list[str]:
    """A name that says that it is a time comes first, as a bare `start` may count frames."""
    unit, owner = "_(s|secs?|seconds?)", "((clip|segment|action|event)_)?"
    timed = f"{owner}{edge}_time(stamp)?({unit})? {owner}{edge}{unit} (t|time|timestamp)_{edge}"
    return _named(f"{timed} {owner}{edge}")


_STARTS, _ENDS = "(start|begin|onset)", "(end|stop|offset)"
# Of several names, the first here is used.
_COLUMNS = {
    "path": _named(
        "path file_path video_path clip_path frame_dir file_name file video_file f_name "
        "video_name clip_name video clip url youtube_id video_id clip_id name id"
    ),
    "label": _named(
        "label labels class class_name label_name class_id label_id class_index category target "
        "action tag y"
    ),
    "start": _timed(_STARTS),
    "end": _timed(_ENDS),
    "split": _named("split subset (data|dataset)_split split_name"),
}
# These have other uses too, so they count only where they hold a split's name.
_MAYBE_SPLIT = re.compile("set|partition|phase|stage|mode|usage|fold|(data_?)?set(_?type)?|type")
_EDGE, _COUNT = f"({_STARTS}|{_ENDS}|first|last)", "(frames?|ms|msec|milliseconds|idx|index|pts)"
_OTHER_TIMES = re.compile(rf"(\w+_)?({_EDGE}_?(time_?)?{_COUNT}|{_COUNT}_?{_EDGE})(_\w+)?")
_FURTHER_LABEL = re.compile(r"(label|class|action|tag)s?_?\d+")
_TIME = re.compile(r"(?:(?:(\d+):)?(\d+):)?(\d+(?:[.,]\d*)?(?:[eE][-+]?\d+)?|\.\d+) ?s?")
_TIMES = (
    "Write `start` and `end` in seconds, as 83.5 or 1:23.5 or 0:01:23.5, with the end after the "
    "start. The word `end` is the video's end. Leave both empty for a whole video."
)


class BadRow(Exception):
    """Holds what is wrong and how to fix it."""


def list_header(table: Table, separators: Sequence[str]) -> Header | None:
    """Return a list's header. Refuse one with a column that matters but cannot be read."""
    line, text = next(table.lines(), (0, ""))
    for separator in separators:
        # What pandas calls columns that have no names.
        cells = split_cells(text, separator)
        if line == 1 and separator != " " and cells in (["0", "1"], ["", "0", "1"]):
            return assumed_header([*cells[:-2], "path", "label"], separator, line, text)
    header = find_header(table, _COLUMNS, ["path"], separators)
    if header is None:
        return None
    places = header.places
    if is_kinetics(header):  # Its times tell where its files were cut from.
        places.pop("start", None)
        places.pop("end", None)
    if "split" not in places:
        first_row = next((text for line, text in table.lines() if line > header.line), "")
        cells = split_cells(first_row, header.separator)
        for place, (name, cell) in enumerate(zip(header.names, cells, strict=False)):
            if _MAYBE_SPLIT.fullmatch(name) and split_named(cell):
                places.setdefault("split", place)
    if problem := _unread_column(header):
        raise UserError(f"{table.at(header.line)}: {problem}")
    return header


def assumed_header(names: list[str], separator: str, line: int = 0, text: str = "") -> Header:
    places = {name: place for place, name in enumerate(names) if name in _COLUMNS}
    return Header(line, text, separator, names, places)


def is_kinetics(header: Header) -> bool:
    names = {name.replace("_", "") for name in header.names}
    return names >= {"youtubeid", "timestart", "timeend"}


def split_named(word: str) -> str:
    """Return "train", "val", "test" or nothing."""
    return _SPLIT_OF.get(word.strip().lower(), "")


@functools.lru_cache(maxsize=1 << 14)
def read_span(start: str, end: str, separator: str) -> Span:
    if not (start or end):
        return WHOLE
    # Semicolons separate the columns where commas mark decimals.
    for cell in (start, end) if separator != ";" else ():
        if re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell):
            raise BadRow(f"the comma in {cell} may mark decimals or thousands", _TIMES)
    span = _seconds(start), WHOLE[1] if end.lower() == TO_THE_END else _seconds(end)
    if span[0] >= span[1]:
        raise BadRow(f"the span from {start} to {end} is empty", _TIMES)
    return span


def _seconds(cell: str) -> float:
    match = _TIME.fullmatch(cell)
    if match:
        hours, minutes, seconds = (number(part or "0") for part in match.groups())
    if not match or (match[2] and seconds >= 60) or (match[1] and minutes >= 60):
        raise BadRow(f"{cell!r} is not a time", _TIMES)
    return round(3600 * hours + 60 * minutes + seconds, 6)


def _unread_column(header: Header) -> str:
    names, places = header.names, header.places
    times = [names[places[edge]] for edge in ("start", "end") if edge in places]
    if len(times) < 2 and not is_kinetics(header):
        times += filter(_OTHER_TIMES.fullmatch, names)
        if times:
            return (
                f"cannot tell the part of a video from {' and '.join(times)}. A span needs the "
                "columns `start` and `end`, in seconds. If the files are already cut, remove or "
                "rename such columns."
            )
    labels = [names[places["label"]]] if "label" in places else []
    if len(labels := labels + list(filter(_FURTHER_LABEL.fullmatch, names))) > 1:
        return (
            f"the columns {' and '.join(labels)} give a row several labels, and a list has one. "
            "Name one column `label`, and remove or rename the others."
        )
    return ""
