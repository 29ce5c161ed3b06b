"""Finds the columns of a table, either by the names in its header or by their order."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from slowvid.datasets.tables.table import SEPARATORS, Table, cell_at, split_cells
from slowvid.utils.errors import UserError

_LINES_SAMPLED = 20
_MAX_LINES_ABOVE_HEADER = 100
_OTHER_SEPARATORS = re.compile(r"([,;|]).*\1|\w \S.*\t.*\t|\t.*\t.*\w \S")
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?")


class Header(NamedTuple):
    """The line of a table that names its columns."""

    line: int
    text: str
    separator: str
    #: The names of all columns, in lower case and with `_` between words.
    names: list[str]
    #: The index of each column that was looked for and found.
    indices: dict[str, int]


def find_header(
    table: Table,
    columns: Mapping[str, Sequence[str]],
    required: Sequence[str],
    separators: Sequence[str] = SEPARATORS,
    below_any_lines: bool = False,
) -> Header | None:
    """Return the line near the top that names the `required` columns. A title may stand above it.

    `columns` maps each column to regular expressions for its name. The first that matches counts.
    With `below_any_lines`, many lines may stand above the header, and they may look like rows.
    """
    candidates = []
    num_lines = _MAX_LINES_ABOVE_HEADER if below_any_lines else _LINES_SAMPLED
    for line, text in itertools.islice(table.lines(), num_lines):
        if not below_any_lines and table.row_mark and table.row_mark.search(text):
            break
        for separator in separators:
            header = _as_header(line, text, separator, columns)
            if header and header.indices.keys() >= set(required):
                candidates.append(header)
    if not candidates:
        return None
    best = max(candidates, key=_plausibility)
    for index in best.indices.values():
        name = best.names[index]
        if best.names.count(name) > 1:
            raise UserError(f"{table.at(best.line)}: two columns are named {name}.")
    return best


def named_rows(table: Table, header: Header) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield the line number of each row below the header, and its cells by their column's name."""
    for line, text in table.lines():
        if line > header.line and text != header.text and not is_comment(text):
            cells = split_cells(text, header.separator)
            if len(cells) > len(header.names):
                raise UserError(f"{table.at(line)}: the row has more cells than the header.")
            yield line, {name: cell_at(cells, index) for index, name in enumerate(header.names)}


def read_columns(
    table: Table, columns: Sequence[str], required: int
) -> Iterator[tuple[int, list[str]]]:
    """Read the rows of a table that may or may not have a header.

    Without a header, the columns must be in the given order, and the separator is detected. Lines
    that start with `#` are skipped, and so are lines without a number above the first row.

    Args:
        table: The file to read.
        columns: A regular expression for each column's name, in lower case with `_` between words.
        required: A line is the header if it names this many of the first `columns`.

    Yields:
        Each row's line number, and its cells in the order of `columns`. Empty cells at the end
        are left out.
    """
    header = find_header(table, {column: [column] for column in columns}, columns[:required])
    lines = ((number, line) for number, line in table.lines() if not is_comment(line))
    sample = list(itertools.islice(lines, _LINES_SAMPLED))
    if header:
        separator = header.separator
        num_top_lines = sum(number <= header.line for number, _ in sample)
        order = _column_order(header, columns)
    else:
        sampled_texts = [line for _, line in sample]
        separator = _detect_separator(sampled_texts, required)
        num_top_lines = _first_line_with_a_number(sampled_texts, separator)
        order = None
    # Concatenated files repeat their title and header.
    top_lines = {line for _, line in sample[:num_top_lines]}
    for number, line in itertools.chain(sample[num_top_lines:], lines):
        if line in top_lines:
            continue
        cells = _split_fast(line, separator)
        if order:
            cells = [cell_at(cells, index) for index in order]
            while cells and not cells[-1]:
                cells.pop()
        yield number, cells


def is_comment(line: str) -> bool:
    """Whether a line starts with `#`, perhaps inside the quotes that a spreadsheet adds."""
    return line.lstrip('" ').startswith("#")


def column_name(cell: str) -> str:
    """Normalise a header cell: "Start Time (s)" becomes "start_time_s"."""
    return re.sub(r"[\W_]+", "_", cell.lower()).strip("_")


def parse_number(cell: str) -> float:
    """Parse a number with a decimal point or a decimal comma. Raises `ValueError`."""
    return float(cell.replace(",", "."))


def _plausibility(header: Header) -> tuple[bool, bool, int]:
    """Rank candidate headers: several known columns first, then a separator other than a space."""
    return len(header.indices) > 1, header.separator != " ", len(header.indices)


def _as_header(
    line: int, text: str, separator: str, columns: Mapping[str, Sequence[str]]
) -> Header | None:
    """Read a line as a header, or return None if it looks like a title, a comment or a row."""
    if separator == " " and _OTHER_SEPARATORS.search(text):
        return None  # The spaces lie inside the names of columns, as in `Start (s),Stop (s)`.
    cells = split_cells(text.removeprefix("#"), separator)
    names = [column_name(cell) for cell in cells]
    indices = {}
    for column, patterns in columns.items():
        index = _first_match(patterns, names)
        if index is not None:
            indices[column] = index
    # A title, a comment or a row may have a word that also names a column.
    is_prose = separator == " " and len(names) > len(indices)
    if len(indices) < 2 and (is_prose or _has_a_number(cells)):
        return None
    if text.startswith("#") and separator == " " and (is_prose or len(indices) < 2):
        return None
    return Header(line, text, separator, names, indices)


def _first_match(patterns: Sequence[str], names: Sequence[str]) -> int | None:
    """Return the index of the name that matches the earliest of `patterns`."""
    for pattern in patterns:
        for index, name in enumerate(names):
            if re.fullmatch(pattern, name):
                return index
    return None


def _column_order(header: Header, columns: Sequence[str]) -> list[int] | None:
    """Return each column's index in the file (-1 if absent), or None if the order is the same."""
    named_indices = [header.indices.get(column, -1) for column in columns]
    order = []
    for position, index in enumerate(named_indices):
        # A column with an unknown name is taken at its usual position, if that position is free.
        is_by_position = index < 0 and position not in named_indices
        order.append(position if is_by_position else index)
    return None if order == list(range(len(header.names))) else order


def _detect_separator(lines: Sequence[str], num_cells: int) -> str:
    """Return the separator that splits the most lines into at least `num_cells` cells."""

    def count_full_lines(separator: str) -> int:
        return sum(len(split_cells(line, separator)) >= num_cells for line in lines)

    return max(SEPARATORS, key=count_full_lines)


def _first_line_with_a_number(lines: Sequence[str], separator: str) -> int:
    """Return the index of the first line with a numeric cell, or 0 if there is none."""
    for index, line in enumerate(lines):
        if _has_a_number(split_cells(line, separator)):
            return index
    return 0


def _has_a_number(cells: Sequence[str]) -> bool:
    return any(_NUMBER.fullmatch(cell) for cell in cells)


def _split_fast(line: str, separator: str) -> list[str]:
    """As `split_cells`, with a fast path for frame lists, which quote only their last cell."""
    start, quote, rest = line.partition(' "')
    if separator == " " and quote and '"' not in start and rest.find('"') == len(rest) - 1:
        last_cell = rest[:-1]
        return [*start.split(), last_cell] if last_cell else start.split()
    return split_cells(line, separator)
