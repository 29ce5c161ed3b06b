"""Reads the tables of EPIC-Kitchens-100, Charades and UCF-Crime as their authors publish them."""

import re
from collections.abc import Iterator

from slowvid.datasets.catalog.annotations.source import Annotation, AnnotationSource
from slowvid.datasets.catalog.lists.times import read_seconds
from slowvid.datasets.tables.columns import Header, find_header, is_comment, named_rows
from slowvid.datasets.tables.numbers import EITHER_MARK
from slowvid.datasets.tables.table import SINGLE_CHARACTER_SEPARATORS, Table
from slowvid.utils.errors import UserError

_EPIC_COLUMNS = ("narration_id", "video_id", "start_timestamp", "stop_timestamp")
_CHARADES_COLUMNS = ("id", "subject", "scene", "actions", "length")
_CHARADES_ACTION = re.compile(r"(c\d{3}) +([\d.]+) +([\d.]+)")
_CELL_BREAK = r'[\s,;|"]+'
_UCF_CRIME_TEST_ROW = re.compile(
    rf'[\s"]*(\S+_x264\.mp4){_CELL_BREAK}([A-Za-z]+)((?:{_CELL_BREAK}-?\d+){{4}})[\s,;|"]*'
)
_UCF_CRIME_TRAIN_ROW = re.compile(r"\s*(\w+/([A-Za-z]+)(?:_Videos_?)?\d+_x264\.mp4)\s*")
_UCF_CRIME_FPS = 30


def read_published(table: Table, source: AnnotationSource) -> Iterator[Annotation] | None:
    """Return the annotations of a published table, or None if the table is of no known data set."""
    header = _header_with(table, _EPIC_COLUMNS)
    if header and "label" not in header.names:
        return _read_epic_kitchens(table, header)
    header = _header_with(table, _CHARADES_COLUMNS)
    if header and "label" not in header.names:
        return _read_charades(table, header, source)
    first_row = next((text for _, text in table.lines() if not is_comment(text)), "")
    if _UCF_CRIME_TEST_ROW.fullmatch(first_row) or _UCF_CRIME_TRAIN_ROW.fullmatch(first_row):
        return _read_ucf_crime(table, source)
    return None


def _header_with(table: Table, names: tuple[str, ...]) -> Header | None:
    separators = table.separators or SINGLE_CHARACTER_SEPARATORS
    return find_header(table, {name: [name] for name in names}, names, separators)


def _seconds(cell: str, place: str) -> float:
    seconds = read_seconds(cell, "", EITHER_MARK)
    if seconds is None:
        raise UserError(f"{place}: {cell!r} is not a time.")
    return seconds


def _read_epic_kitchens(table: Table, header: Header) -> Iterator[Annotation]:
    """The label is the verb's class, as the validation set has actions that training lacks."""
    for line, cells in named_rows(table, header):
        place = table.at(line)
        span = _seconds(cells["start_timestamp"], place), _seconds(cells["stop_timestamp"], place)
        columns = {
            name: cell
            for name, cell in cells.items()
            if not name.endswith(("_timestamp", "_frame"))
        }
        label = cells.get("verb_class", "")
        yield Annotation(place, cells["video_id"], label, span, columns=columns)


def _read_charades(table: Table, header: Header, source: AnnotationSource) -> Iterator[Annotation]:
    """Charades is classified as whole videos, each with the classes of all its actions."""
    for line, cells in named_rows(table, header):
        place, video = table.at(line), cells["id"]
        columns = {name: cells[name] for name in ("subject", "scene")}
        yield Annotation(place, video, columns=columns)
        for action in filter(None, cells["actions"].split(";")):
            match = _CHARADES_ACTION.fullmatch(action.strip())
            if not match:
                raise UserError(f"{place}: {action!r} is not a class, a start and an end.")
            label, start = match[1], _seconds(match[2], place)
            # Many published actions end after their video, and a few start after their end.
            end = min(_seconds(match[3], place), _seconds(cells["length"], place))
            if not source.localises:
                yield Annotation(place, video, label, columns=columns)
            elif start < end:
                yield Annotation(place, video, label, (start, end), columns=columns)
            else:
                source.left_out["action(s) that start after their end"].append(f"{video} {label}")


def _read_ucf_crime(table: Table, source: AnnotationSource) -> Iterator[Annotation]:
    """Read the test videos' events, or the list of training videos, whose names give the class."""
    for line, text in table.lines():
        place = table.at(line)
        if match := _UCF_CRIME_TRAIN_ROW.fullmatch(text):
            if source.localises:
                raise UserError(
                    f"{table.path} gives UCF-Crime's videos no times, which localisation needs. "
                    "Only Temporal_Anomaly_Annotation.txt has them."
                )
            yield Annotation(place, match[1], match[2])
        elif match := _UCF_CRIME_TEST_ROW.fullmatch(text):
            video, label = match[1], match[2]
            frames = [int(number) for number in re.findall(r"-?\d+", match[3])]
            events = [(first, last) for first, last in (frames[:2], frames[2:]) if first >= 0]
            if not events:
                yield Annotation(place, video, "" if source.localises else label)
            for first, last in events:
                # The authors' evaluator counts frames from 1, and includes the last.
                span = max(first - 1, 0) / _UCF_CRIME_FPS, last / _UCF_CRIME_FPS
                yield Annotation(place, video, label, span)
        elif not is_comment(text):
            raise UserError(f"{place} is not a row of UCF-Crime, as the file's first row is.")
