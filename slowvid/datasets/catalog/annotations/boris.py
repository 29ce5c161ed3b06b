"""Reads the aggregated and the tabular events that BORIS exports.

BORIS plays the media files of an observation one after another, and its times run on across them.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from slowvid.datasets.catalog.annotations.source import Annotation, AnnotationSource
from slowvid.datasets.catalog.lists.times import read_seconds
from slowvid.datasets.tables.columns import Header, find_header, named_rows
from slowvid.datasets.tables.numbers import EITHER_MARK
from slowvid.datasets.tables.table import SINGLE_CHARACTER_SEPARATORS, Table, split_cells
from slowvid.utils.errors import UserError

_COLUMNS = {
    "media": ["media_file_name", "media_file_path", "media_file"],
    "behavior": ["behavior"],
    "time": ["start_s", "time"],
    "end": ["stop_s", "status", "behavior_type"],
}
_TECHNICAL_COLUMN = re.compile(
    r"behavior|behavior_type|status|source|total_length|(time|start|stop|media|fps|image)(_.*)?"
    r"|.*duration.*|observation_(date|type)"
)
_LENGTH_TOLERANCE = 1.0

#: A row's line number and its cells, by the normalised names of their columns.
_Row = tuple[int, dict[str, str]]


def boris_header(table: Table) -> Header | None:
    """Return the header of a BORIS export, or None if the table is no such export."""
    separators = table.separators or SINGLE_CHARACTER_SEPARATORS
    if not any("behavior" in text.lower() for _, text in itertools.islice(table.lines(), 100)):
        return None  # This saves the search below in most lists.
    # The tabular export has the observation's media files and variables above its header.
    return find_header(table, _COLUMNS, list(_COLUMNS), separators, below_any_lines=True)


def read_boris(table: Table, header: Header, source: AnnotationSource) -> Iterator[Annotation]:
    """Yield each event, with its times in its own media file."""
    above_header: dict[str, list[str]] = defaultdict(list)
    for line, text in table.lines():
        if line >= header.line:
            break
        name, *values = split_cells(text, header.separator)
        above_header[name] += values[:1]
    media_column = header.names[header.indices["media"]]
    rows_of_observation = defaultdict(list)
    for line, cells in named_rows(table, header):
        if "time" in cells and "observation_id" not in cells and cells["time"] == "Observation id":
            raise UserError(f"{table.at(line)} starts another export. Keep a file for each.")
        cells["media"] = cells[media_column]
        rows_of_observation[cells.get("observation_id")].append((line, cells))

    for rows in rows_of_observation.values():
        playlist = _playlist(table, rows, above_header["Player #1"], source)
        for line, cells, start, end in _events(table, rows):
            place = table.at(line)
            offset_cell = cells.get("time_offset_s") or "".join(above_header["Time offset (s)"])
            offset = _seconds(offset_cell or "0", place)
            columns = {
                name: cell for name, cell in cells.items() if not _TECHNICAL_COLUMN.fullmatch(name)
            }
            parts = list(_parts_in_files(start - offset, end - offset, playlist))
            if not parts:
                raise UserError(f"{place}: {start:g} s to {end:g} s is no span of the media files.")
            for video, span in parts:
                yield Annotation(place, video, cells["behavior"], span, columns=columns)


def _events(
    table: Table, rows: Sequence[_Row]
) -> Iterator[tuple[int, dict[str, str], float, float]]:
    """Yield the line, cells, start and end of each event. A tabular export has two rows for one."""
    unfinished: dict[tuple[str, ...], tuple[int, dict[str, str], float]] = {}
    for line, cells in rows:
        place = table.at(line)
        if "stop_s" in cells:
            yield line, cells, _seconds(cells["start_s"], place), _seconds(cells["stop_s"], place)
            continue
        time = _seconds(cells.get("time", ""), place)
        status = (cells.get("status") or cells.get("behavior_type", "")).upper()
        modifiers = [cell for name, cell in cells.items() if name.startswith("modifier")]
        state = (cells.get("subject", ""), cells["behavior"], *modifiers)
        if status == "POINT":
            yield line, cells, time, time
        elif status == "START" and state not in unfinished:
            unfinished[state] = line, cells, time
        elif status == "STOP" and state in unfinished:
            yield *unfinished.pop(state), time
        else:
            raise _unpaired(place, status, cells)
    for line, cells, _ in unfinished.values():
        raise _unpaired(table.at(line), "START", cells)


def _unpaired(place: str, status: str, cells: dict[str, str]) -> UserError:
    return UserError(
        f"{place}: the {status or 'row'} of {cells['behavior']!r} is not part of a pair of START "
        "and STOP. In BORIS, fix the observation's unpaired events, and export it again."
    )


def _playlist(
    table: Table, rows: Sequence[_Row], listed: Sequence[str], source: AnnotationSource
) -> list[tuple[str, float]]:
    """Return each media file of an observation's first player, with its length in seconds."""
    line, cells = rows[0]
    place = table.at(line)
    if cells.get("source", "").lower().startswith("player #1:") and "media_duration_s" in cells:
        videos = cells["source"].partition(":")[2].partition("|")[0].split(";")
        lengths = cells["media_duration_s"].partition("|")[0].split(";")
        if len(videos) == len(lengths):
            return [
                (video.strip(), _seconds(length, place))
                for video, length in zip(videos, lengths, strict=True)
            ]

    # Earlier versions give only the total length, so the videos must tell theirs.
    def time_of(row: _Row) -> float:
        return _seconds(row[1].get("start_s") or row[1].get("time", ""), table.at(row[0]))

    videos = list(listed or dict.fromkeys(cells["media"] for _, cells in sorted(rows, key=time_of)))
    total = read_seconds(cells.get("total_length", ""), "", EITHER_MARK)
    durations = [] if len(listed) == 1 else [source.duration(video) for video in videos]
    if len(videos) == 1 and not any(durations):
        return [(videos[0], float("inf"))]
    if None in durations:
        raise UserError(
            f"{place}: the observation's times run on across {', '.join(videos)}, so each must be "
            f"at hand, and {videos[durations.index(None)]} is missing or unreadable. Say where the "
            "videos are with DATA.PATH_PREFIX."
        )
    known = [duration or 0 for duration in durations]
    if total is not None and total > sum(known) + _LENGTH_TOLERANCE * len(known):
        raise UserError(
            f"{place}: the observation lasts {total:g} s, and {', '.join(videos)} only "
            f"{sum(known):g} s, so its times may count other media files too. Export it with "
            "BORIS 8 or later, which lists them all."
        )
    return list(zip(videos, [*known[:-1], float("inf")], strict=True))


def _parts_in_files(
    start: float, end: float, playlist: Sequence[tuple[str, float]]
) -> Iterator[tuple[str, tuple[float, float]]]:
    """Yield the part of a span that lies in each media file, in that file's own times."""
    for number, (video, length) in enumerate(playlist, start=1):
        is_point_inside = start == end and (start < length or number == len(playlist))
        if max(start, 0) < min(end, length) or (is_point_inside and start >= 0):
            yield video, (max(start, 0), min(end, length))
        start, end = round(start - length, 6), round(end - length, 6)


def _seconds(cell: str, place: str) -> float:
    seconds = read_seconds(cell.removeprefix("-"), "", EITHER_MARK)
    if seconds is None:
        raise UserError(f"{place}: {cell!r} is not a time in seconds.")
    return -seconds if cell.startswith("-") else seconds
