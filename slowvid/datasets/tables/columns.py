"""The columns of a table: named by a header, or in a fixed order."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from slowvid.datasets.tables.table import SEPARATORS, Table, split_cells
from slowvid.utils.errors import UserError

_LINES_SAMPLED = 20
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?")


class Header(NamedTuple):
    line: int
    text: str
    separator: str
    #: Of all its columns, in lower case and with `_` between words.
    names: list[str]
    #: Of the columns that were asked for, and that it has.
    places: dict[str, int]


def find_header(
    table: Table,
    columns: Mapping[str, Sequence[str]],
    required: Sequence[str],
    separators: Sequence[str] = SEPARATORS,
) -> Header | None:
    """Return the line near the top that names the `required` columns. A title may stand above it.

    `columns` gives patterns for each one's name, of which the first that matches counts.
    """
    candidates = []
    for line, text in itertools.islice(table.lines(), _LINES_SAMPLED):
        if table.row_mark and table.row_mark.search(text):
            break
        for separator in separators:
            header = _as_header(line, text, separator, columns)
            if header and header.places.keys() >= set(required):
                candidates.append(header)
    if not candidates:
        return None
    best = max(candidates, key=lambda h: (len(h.places) > 1, h.separator != " ", len(h.places)))
    for place in best.places.values():
        if best.names.count(name := best.names[place]) > 1:
            raise UserError(f"{table.at(best.line)}: two columns are named {name}.")
    return best


def read_columns(
    table: Table, columns: Sequence[str], required: int
) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's line number and cells, in the order of `columns`, less empty last cells.

    A column is given as a pattern for its names. A header counts if it names the first `required`
    ones. Comments, and lines without a number above the first row, are skipped.
    """
    patterns = {column: [column] for column in columns}
    header = find_header(table, patterns, columns[:required])
    lines = ((n, line) for n, line in table.lines() if not line.lstrip('" ').startswith("#"))
    sample = list(itertools.islice(lines, _LINES_SAMPLED))
    places = None
    if header:
        separator, first = header.separator, sum(n <= header.line for n, _ in sample)
        named = [header.places.get(column, -1) for column in columns]
        # A column of another name stays where it is.
        places = [own if p < 0 and own not in named else p for own, p in enumerate(named)]
        places = None if places == list(range(len(header.names))) else places
    else:
        separator = max(
            SEPARATORS,
            key=lambda s: sum(len(split_cells(line, s)) >= required for _, line in sample),
        )
        heads = (split_cells(line, separator) for _, line in sample)
        first = next((n for n, cells in enumerate(heads) if any(map(_NUMBER.fullmatch, cells))), 0)
    headers = {line for _, line in sample[:first]}  # Joined files repeat them.
    for number, line in itertools.chain(sample[first:], lines):
        if line in headers:
            continue
        cells = _split(line, separator)
        if places:
            cells = [cells[place] if 0 <= place < len(cells) else "" for place in places]
            while cells and not cells[-1]:
                cells.pop()
        yield number, cells


def column_name(cell: str) -> str:
    return re.sub(r"[\W_]+", "_", cell.lower()).strip("_")


def number(cell: str) -> float:
    """Read a decimal point or comma. Raises `ValueError`."""
    return float(cell.replace(",", "."))


def _as_header(
    line: int, text: str, separator: str, columns: Mapping[str, Sequence[str]]
) -> Header | None:
    cells = split_cells(text.removeprefix("#"), separator)
    names = list(map(column_name, cells))
    places = {}
    for column, patterns in columns.items():
        matches = (n for p in patterns for n, name in enumerate(names) if re.fullmatch(p, name))
        if (place := next(matches, None)) is not None:
            places[column] = place
    # A title, a comment or a row may have a word that also names a column.
    is_prose = separator == " " and len(names) > len(places)
    if len(places) < 2 and (is_prose or any(map(_NUMBER.fullmatch, cells))):
        return None
    if text.startswith("#") and separator == " " and (is_prose or len(places) < 2):
        return None
    return Header(line, text, separator, names, places)


def _split(line: str, separator: str) -> list[str]:
    # Frame lists have millions of lines that quote only their last cell.
    start, quote, rest = line.partition(' "')
    if separator == " " and quote and '"' not in start and rest.find('"') == len(rest) - 1:
        return [*start.split(), rest[:-1]] if len(rest) > 1 else start.split()
    return split_cells(line, separator)
