"""Annotation files. A sentence ends its line, so it may hold separators without any quotes."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from slowvid.datasets.tables import (
    Problems,
    Table,
    raise_problems,
    split_cells,
    take_cell,
    take_quoted,
    whole_number,
)
from slowvid.utils.errors import UserError
from slowvid.utils.files import read_json

_SEPARATOR = re.compile(r"[,\t;|]")
# With its space: a spreadsheet turns a video called -abc into #NAME?, and that must be reported.
_COMMENT = re.compile(r'"?#\s')
_MAX_LINES_ABOVE_HEADER = 10
# A2D Sentences has one row with this in place of a number. No mask can belong to it.
_A2D_STRAY_INSTANCE = "1 (copy)"


class Row(NamedTuple):
    where: str
    video: str
    sentence: str
    instance: int | None = 0
    frame: str = ""


def read_json_object(path: str) -> dict[str, Any]:
    content = read_json(path)
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold a JSON object, not a {type(content).__name__}.")
    return content


def read_a2d_sentences(path: str) -> list[Row]:
    problems, rows = Problems(), []
    columns = ("video_id", "instance_id", "query")
    for where, (video, cell, sentence) in _read_columns(path, columns, problems):
        instance = None if cell == _A2D_STRAY_INSTANCE else _instance(cell, where, problems)
        rows.append(Row(where, video, sentence, instance))
    raise_problems(problems)
    return rows


def read_jhmdb_sentences(path: str) -> list[Row]:
    problems = Problems()
    cells = _read_columns(path, ("video_id", "query"), problems)
    rows = [Row(where, video, sentence) for where, (video, sentence) in cells]
    raise_problems(problems)
    return rows


def read_davis_sentences(path: str) -> list[Row]:
    """Read lines of the video, the object's number and the sentence in quotes."""
    table, problems, rows = Table(path), Problems(), []
    for number, line in _lines_and_separator(table)[0]:
        first = _SEPARATOR.search(line.split()[0])
        video, cell, sentence = _cells(line.strip(), first[0] if first else " ", 3)
        if video and (sentence := sentence.strip('"')):
            instance = _instance(cell, table.at(number), problems)
            rows.append(Row(table.at(number), video, sentence, instance))
        else:
            advice = 'Write each line as in: bear 1 "a brown bear".'
            problems.add(table.at(number), f"cannot read {line[:80]!r}", advice)
    raise_problems(problems)
    return rows


def read_prepared_list(path: str) -> list[Row]:
    """Read lines of `<video>/<frame>`, two unused cells, the instance from 0, and the sentence."""
    table, problems, rows = Table(path), Problems(), []
    advice = "Write each line as video/frame,unused,unused,instance,sentence."
    lines, separator = _lines_and_separator(table)
    for number, line in lines:
        place, _, _, cell, sentence = _cells(line, separator, 5)
        video, _, frame = place.replace("\\", "/").rpartition("/")
        if video and frame and sentence:
            instance = _instance(cell, table.at(number), problems)
            video, frame = video.removesuffix(".mp4"), frame.removesuffix(".png")
            rows.append(Row(table.at(number), video, sentence, instance, frame))
        elif number != lines[0][0] or whole_number(cell) is not None or video:  # Else a header.
            problems.add(table.at(number), f"cannot read {line[:80]!r}", advice)
    raise_problems(problems)
    return rows


def read_a2d_videos(path: str) -> dict[str, tuple[str, int | None]]:
    """Return each video's split and its number of annotated frames, from videoset.csv."""
    table, problems, videos = Table(path), Problems(), {}
    lines, separator = _lines_and_separator(table)
    for number, line in lines:
        cells = split_cells(line, separator)
        usage = whole_number(cells[8]) if len(cells) > 8 else None
        if usage in (0, 1) and cells[0]:
            videos[cells[0]] = ("test" if usage else "train"), whole_number(cells[7])
        elif number != lines[0][0] or any(whole_number(cell) is not None for cell in cells):
            advice = "A row has nine cells: the video first, and last 0 for train or 1 for test."
            problems.add(table.at(number), f"cannot read {line[:80]!r}", advice)
    raise_problems(problems)
    return videos


def read_names(path: str) -> set[str]:
    return {split_cells(line, ",")[0] for _, line in Table(path).lines()}


def _read_columns(
    path: str, columns: Sequence[str], problems: Problems
) -> Iterator[tuple[str, list[str]]]:
    """Yield the named columns. Without a header, they are taken to be the only ones."""
    table = Table(path)
    lines, separator = _lines_and_separator(table)
    names = list(columns)
    for count, (number, line) in enumerate(lines[:_MAX_LINES_ABOVE_HEADER], start=1):
        header = [re.sub(r"[\s-]+", "_", cell.lower()) for cell in split_cells(line, separator)]
        if set(columns) & set(header):
            if not set(columns) <= set(header):
                raise UserError(f"{table.at(number)}: the header must name {', '.join(columns)}.")
            lines, names = lines[count:], header
            break
    for number, line in lines:
        cells = _cells(line, separator, len(names))
        wanted = [cells[names.index(column)] for column in columns]
        is_ambiguous = names[-1] != "query" and len(split_cells(line, separator)) > len(names)
        if all(wanted) and not is_ambiguous:
            yield table.at(number), wanted
        else:
            advice = f"Write each line as {separator.join(names)}."
            problems.add(table.at(number), f"cannot read {line[:80]!r}", advice)


def _cells(line: str, separator: str, count: int) -> list[str]:
    """Return `count` cells, the last of which takes the rest of the line."""
    cells = []
    for _ in range(count - 1):
        cell, line = take_cell(line, separator)
        cells.append(cell)
    line = line.rstrip(separator + " \t")
    quoted = take_quoted(line)
    return [*cells, " ".join((quoted[0] if quoted and not quoted[1] else line).split())]


def _lines_and_separator(table: Table) -> tuple[list[tuple[int, str]], str]:
    """Leave out comments. The first cell is a name, so a line's first separator is a real one."""
    lines = [(number, line) for number, line in table.lines() if not _COMMENT.match(line)]
    firsts = [found[0] for _, line in lines[:100] if (found := _SEPARATOR.search(line))]
    return lines, max(",\t;|", key=firsts.count)


def _instance(cell: str, where: str, problems: Problems) -> int | None:
    if (instance := whole_number(cell)) is None or instance < 0:
        problems.add(where, f"the instance is {cell!r}", "Instances are whole numbers from 0.")
    return instance
