"""Readers of the annotation files.

A sentence is the last cell of its line, so it may contain separators without being quoted.
"""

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
# A comment needs a space after its "#". A spreadsheet turns a video named -abc into "#NAME?", and
# such a line must be reported, not skipped.
_COMMENT = re.compile(r'"?#\s')
_MAX_LINES_ABOVE_HEADER = 10
# One row of A2D Sentences has this in place of an instance number. No mask can belong to that row.
_A2D_STRAY_INSTANCE = "1 (copy)"


class SentenceAnnotation(NamedTuple):
    """One line of an annotation file: a sentence about one object in one video."""

    #: The file and line, for error messages.
    where: str
    video: str
    sentence: str
    #: The object's number in the video's masks, or None if the line gives no valid number.
    instance: int | None = 0
    #: The name of the annotated frame. Only prepared lists give it.
    frame: str = ""


class A2dVideo(NamedTuple):
    """One row of A2D's videoset.csv."""

    split: str
    num_annotated_frames: int | None


def read_json_object(path: str) -> dict[str, Any]:
    content = read_json(path)
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold a JSON object, not a {type(content).__name__}.")
    return content


def read_a2d_sentences(path: str) -> list[SentenceAnnotation]:
    """Read a2d_annotation.txt, whose columns are the video, the instance and the sentence."""
    problems, rows = Problems(), []
    columns = ("video_id", "instance_id", "query")
    for where, (video, cell, sentence) in _read_columns(path, columns, problems):
        instance = None if cell == _A2D_STRAY_INSTANCE else _parse_instance(cell, where, problems)
        rows.append(SentenceAnnotation(where, video, sentence, instance))
    raise_problems(problems)
    return rows


def read_jhmdb_sentences(path: str) -> list[SentenceAnnotation]:
    """Read jhmdb_annotation.txt, whose columns are the video and the sentence."""
    problems = Problems()
    cells = _read_columns(path, ("video_id", "query"), problems)
    rows = [SentenceAnnotation(where, video, sentence) for where, (video, sentence) in cells]
    raise_problems(problems)
    return rows


def read_davis_sentences(path: str) -> list[SentenceAnnotation]:
    """Read lines of the video, the object's number and the sentence in quotes."""
    table, problems, rows = Table(path), Problems(), []
    lines, _ = _lines_and_separator(table)
    for line_number, line in lines:
        where = table.at(line_number)
        # Cells are separated by spaces, unless another separator follows the video's name.
        separator_match = _SEPARATOR.search(line.split()[0])
        separator = separator_match[0] if separator_match else " "
        video, instance_cell, sentence = _split_line(line.strip(), separator, 3)
        sentence = sentence.strip('"')
        if video and sentence:
            instance = _parse_instance(instance_cell, where, problems)
            rows.append(SentenceAnnotation(where, video, sentence, instance))
        else:
            advice = 'Write each line as in: bear 1 "a brown bear".'
            problems.add(where, f"cannot read {line[:80]!r}", advice)
    raise_problems(problems)
    return rows


def read_prepared_list(path: str) -> list[SentenceAnnotation]:
    """Read lines of `<video>/<frame>`, two unused cells, the instance from 0, and the sentence."""
    table, problems, rows = Table(path), Problems(), []
    advice = "Write each line as video/frame,unused,unused,instance,sentence."
    lines, separator = _lines_and_separator(table)
    for index, (line_number, line) in enumerate(lines):
        where = table.at(line_number)
        frame_path, _, _, instance_cell, sentence = _split_line(line, separator, 5)
        video, _, frame = frame_path.replace("\\", "/").rpartition("/")
        is_header = index == 0 and not video and whole_number(instance_cell) is None
        if video and frame and sentence:
            instance = _parse_instance(instance_cell, where, problems)
            video, frame = video.removesuffix(".mp4"), frame.removesuffix(".png")
            rows.append(SentenceAnnotation(where, video, sentence, instance, frame))
        elif not is_header:
            problems.add(where, f"cannot read {line[:80]!r}", advice)
    raise_problems(problems)
    return rows


def read_a2d_videos(path: str) -> dict[str, A2dVideo]:
    """Read A2D's videoset.csv, and return its rows by video name."""
    table, problems, videos = Table(path), Problems(), {}
    lines, separator = _lines_and_separator(table)
    for index, (line_number, line) in enumerate(lines):
        cells = split_cells(line, separator)
        usage = whole_number(cells[8]) if len(cells) > 8 else None
        is_header = index == 0 and all(whole_number(cell) is None for cell in cells)
        if usage in (0, 1) and cells[0]:
            split = "test" if usage == 1 else "train"
            videos[cells[0]] = A2dVideo(split, num_annotated_frames=whole_number(cells[7]))
        elif not is_header:
            advice = "A row has nine cells: the video first, and last 0 for train or 1 for test."
            problems.add(table.at(line_number), f"cannot read {line[:80]!r}", advice)
    raise_problems(problems)
    return videos


def read_names(path: str) -> set[str]:
    """Read a list of video names, one at the start of each line."""
    return {split_cells(line, ",")[0] for _, line in Table(path).lines()}


def _read_columns(
    path: str, columns: Sequence[str], problems: Problems
) -> Iterator[tuple[str, list[str]]]:
    """Yield each line's place, for error messages, and its cells in the named `columns`.

    A file without a header is taken to have exactly these columns, in this order.
    """
    table = Table(path)
    lines, separator = _lines_and_separator(table)
    names = list(columns)
    for count, (line_number, line) in enumerate(lines[:_MAX_LINES_ABOVE_HEADER], start=1):
        header = [re.sub(r"[\s-]+", "_", cell.lower()) for cell in split_cells(line, separator)]
        if set(columns) & set(header):
            if not set(columns) <= set(header):
                raise UserError(
                    f"{table.at(line_number)}: the header must name {', '.join(columns)}."
                )
            lines, names = lines[count:], header
            break
    for line_number, line in lines:
        cells = _split_line(line, separator, len(names))
        wanted = [cells[names.index(column)] for column in columns]
        # Extra separators can only belong to a sentence if the sentence is the last column.
        is_ambiguous = names[-1] != "query" and len(split_cells(line, separator)) > len(names)
        if all(wanted) and not is_ambiguous:
            yield table.at(line_number), wanted
        else:
            advice = f"Write each line as {separator.join(names)}."
            problems.add(table.at(line_number), f"cannot read {line[:80]!r}", advice)


def _split_line(line: str, separator: str, count: int) -> list[str]:
    """Return `count` cells, the last of which takes the rest of the line."""
    cells = []
    for _ in range(count - 1):
        cell, line = take_cell(line, separator)
        cells.append(cell)
    last_cell = line.rstrip(separator + " \t")
    if quoted := take_quoted(last_cell):
        inside_quotes, after_quotes = quoted
        if not after_quotes:
            last_cell = inside_quotes
    return [*cells, " ".join(last_cell.split())]


def _lines_and_separator(table: Table) -> tuple[list[tuple[int, str]], str]:
    """Return the numbered lines that are not comments, and the file's separator.

    The first cell is a name, so the first separator on a line is never part of a sentence.
    """
    lines = [(number, line) for number, line in table.lines() if not _COMMENT.match(line)]
    first_separators = []
    for _, line in lines[:100]:
        if match := _SEPARATOR.search(line):
            first_separators.append(match[0])
    most_common = max(",\t;|", key=first_separators.count)
    return lines, most_common


def _parse_instance(cell: str, where: str, problems: Problems) -> int | None:
    instance = whole_number(cell)
    if instance is None or instance < 0:
        problems.add(where, f"the instance is {cell!r}", "Instances are whole numbers from 0.")
    return instance
