"""Finds the columns of a list whose meaning the user must state with `DATA.COLUMNS`.

The values of a column decide, since no list of known headers is ever complete.
"""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from slowvid.datasets.catalog.lists.cells import split_named
from slowvid.datasets.catalog.lists.times import (
    CLOCK_TIME,
    TIMECODE,
    read_seconds,
    split_range,
)
from slowvid.datasets.tables.numbers import EITHER_MARK

_CELLS_SAMPLED = 200
# A column may have a few typing mistakes, and still be one of times or splits.
_MOST = 0.7
# Numbers in columns with these words in their names are no times.
_NO_TIME = re.compile(
    r"(.*_)?(id|unnamed|width|height|fps|rate|size|bytes|year|age|weight|class|label|score"
    r"|threshold|predictions?|margin|confidence|annotator|[xy]\d?)(_.*)?|index|idx|row|no|nr"
)
_START_WORD = re.compile(r"(.*_)?(start|begin|onset|first|(from|in)(_|$)).*")
_END_WORD = re.compile(r"(.*_)?(end|stop|offset|last|(to|out|until)(_|$)).*")
_DURATION_WORD = re.compile(r".*(duration|length).*|dur|len")
_MINUTES_DOT_SECONDS = re.compile(r"\d+([.,][0-5]\d?)?")
_WHOLE_MINUTES = re.compile(r"\d+:\d\d:00")


class Suspicion(NamedTuple):
    """Unused columns that seem to change what the rows mean."""

    #: The role that each of the columns seems to have, by its name.
    roles: dict[str, str]
    #: Completes the sentence "They seem to hold ...".
    content: str


def suspicious_columns(
    columns: Mapping[str, Sequence[str]], paths: Sequence[str], has_spans: bool
) -> Iterator[Suspicion]:
    """Yield the unused columns whose values look like spans or like the names of splits.

    Args:
        columns: The cells of each unused column by its name, in the order of the header.
        paths: The path cell of each row.
        has_spans: Whether the rows already have their times from other columns.
    """
    for name, cells in columns.items():
        if _is_mostly([bool(split_named(cell)) for cell in _sample(cells)]):
            yield Suspicion({name: "split"}, "the names of splits")
    if has_spans:
        return
    times = {name: cells for name, cells in columns.items() if _holds_times(name, cells)}
    names = list(columns)
    pairs = [pair for pair in itertools.pairwise(names) if set(pair) <= times.keys()]
    named_pairs = [
        (start, end)
        for start, end in itertools.permutations(times, 2)
        if _START_WORD.fullmatch(start) and _END_WORD.fullmatch(end)
    ]
    for start, end in named_pairs + pairs:
        if start in times and end in times and _is_ascending(times[start], times[end]):
            second_role = "duration" if _DURATION_WORD.fullmatch(end) else "end"
            roles = {start: "start" + _unit_in(start), end: second_role + _unit_in(end)}
            yield Suspicion(roles, "spans")
            del times[start], times[end]
    for name, cells in columns.items():
        ranges = [split_range(cell) or ("", "") for cell in _sample(cells)]
        if ranges and not _NO_TIME.fullmatch(name) and _is_ascending(*zip(*ranges, strict=True)):
            yield Suspicion({name: "span"}, "spans")
    for name, next_name in itertools.pairwise([*names, ""]):
        if name not in times:
            continue
        is_clock = _is_mostly([":" in cell for cell in _sample(times[name])])
        is_time_in_video = (is_clock or _START_WORD.fullmatch(name)) and (
            not _DURATION_WORD.fullmatch(name)
        )
        if is_time_in_video or _differs_within_a_video(times[name], paths):
            roles = {name: "start" + _unit_in(name)}
            if times.pop(next_name, None):
                roles[next_name] = "duration" + _unit_in(next_name)
            yield Suspicion(roles, "times in the videos")


def other_time_unit(spans: Sequence[tuple[str, str]], is_from_sheet: bool = False) -> str:
    """Return the unit in which times that look like seconds may have been meant, or "".

    Args:
        spans: The start and end cell of each row that has times.
        is_from_sheet: Whether a spreadsheet may have taken a typed 2:35 for hours and minutes.
    """
    cells = {cell for span in spans for cell in span if cell[:1].isdigit()}
    if not cells:
        return ""
    if is_from_sheet and all(_WHOLE_MINUTES.fullmatch(cell) for cell in cells):
        return "minutes_seconds"
    if not all(re.fullmatch(r"\d+([.,]\d\d?)?", cell) for cell in cells):
        return ""
    if not any(re.search(r"[.,]\d[1-9]", cell) for cell in cells):
        return ""
    if all(_MINUTES_DOT_SECONDS.fullmatch(cell) for cell in cells):
        return "minutes_seconds"
    lengths = [(_sortable(end) or 0) - (_sortable(start) or 0) for start, end in spans]
    return "minutes" if max(lengths) < 1 else ""


def _sample(cells: Sequence[str]) -> list[str]:
    return list(itertools.islice(filter(None, cells), _CELLS_SAMPLED))


def _is_mostly(answers: Sequence[bool]) -> bool:
    return sum(answers) > _MOST * len(answers)


def _sortable(cell: str) -> float | None:
    """Return a number by which the times of one list can be compared, or None for other text."""
    if match := TIMECODE.fullmatch(cell):
        return 3600 * int(match[1]) + 60 * int(match[2]) + int(match[3]) + int(match[5]) / 1000
    return read_seconds(cell, "", EITHER_MARK)


def _holds_times(name: str, cells: Sequence[str]) -> bool:
    # Tables mark a row without times with -1 or a word, as well as with an empty cell.
    sample = _sample([cell for cell in cells if cell[:1].isdigit() or len(cell) > 4])
    is_clock = any(CLOCK_TIME.fullmatch(cell) for cell in sample)
    is_named_as_time = _START_WORD.fullmatch(name) or _END_WORD.fullmatch(name)
    if _NO_TIME.fullmatch(name) and not (is_clock or is_named_as_time):
        return False
    return _is_mostly([_sortable(cell) is not None for cell in sample])


def _is_ascending(starts: Sequence[str], ends: Sequence[str]) -> bool:
    """Whether most rows with a cell in both columns have a smaller time in the first."""
    rows = (row for row in zip(starts, ends, strict=True) if not row[0] or row[0][0].isdigit())
    filled_rows = (row for row in rows if any(row))
    answers = []
    for start_cell, end_cell in itertools.islice(filled_rows, _CELLS_SAMPLED):
        start, end = _sortable(start_cell), _sortable(end_cell)
        answers.append(start is not None and end is not None and start < end)
    return _is_mostly(answers)


def _differs_within_a_video(cells: Sequence[str], paths: Sequence[str]) -> bool:
    return len(set(zip(paths, cells, strict=True))) > len(set(paths))


def _unit_in(name: str) -> str:
    """Return the end of the role of a time column whose name has a unit other than seconds."""
    if "frame" in name:
        return "_frame"
    is_in_milliseconds = re.search(r"(^|_)(ms|msec|millis\w*)$", name) and "ss_" not in name
    return "_ms" if is_in_milliseconds else ""
