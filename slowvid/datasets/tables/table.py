"""Delimited text as shells, spreadsheets and pandas save it, and reports on what is wrong in it."""

import contextlib
import csv
import functools
import io
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from slowvid.utils.errors import UserError, without_secrets
from slowvid.utils.files import is_file, read_text, size_of

#: In the order in which they are tried. The space stands for any run of blanks.
SEPARATORS = ("\t", ",", ";", "|", " ")
MAX_FILE_BYTES = 4 << 30
MAX_LINE_CHARS = 100_000

_LINE = re.compile(r"([^\r\n]*)(?:\r*\n|\r|\Z)")
_NO_DATA = re.compile(r'[\s,;|"]*|\s*```\w*\s*|"?sep=."?\s*')
_QUOTED = re.compile(r' *"((?:[^"]|"")*)"')
_OPEN_QUOTE = re.compile(r'(?:^|[\t,;])"(?:[^"]|"")*$')
_CLOSING_QUOTE = re.compile(r'(?:[^"]|"")*"(?:[\t,;]|$)')
_MAX_LINES_IN_CELL = 50
_EXAMPLES_SHOWN = 5


class Table:
    """A text file with a row a line. The caller decides what is a header or a comment.

    A quoted cell may go on over several lines, but never into one that holds a `row_mark`.
    """

    def __init__(self, path: str, row_mark: re.Pattern[str] | None = None) -> None:
        if is_file(path) and size_of(path) > MAX_FILE_BYTES:
            raise UserError(f"{path} is above the limit of {MAX_FILE_BYTES >> 30} GiB for a list.")
        self.path = path
        self.row_mark = row_mark
        self._text = read_text(path).replace("\ufeff", "")  # Joined files have a mark each.
        if (zero := self._text.find("\0")) >= 0:
            line = self._text.count("\n", 0, zero) + 1
            raise UserError(f"{self.at(line)} is not plain text. Save the file as CSV in UTF-8.")

    def lines(self) -> Iterator[tuple[int, str]]:
        """Yield the number and text of each line that holds data."""
        last = 0
        for number, match in enumerate(_LINE.finditer(self._text), start=1):
            line = match[1]
            if number <= last or _NO_DATA.fullmatch(line):
                continue
            if len(line) > MAX_LINE_CHARS:
                raise UserError(f"{self.at(number)} is too long. A list has a row on each line.")
            if line.count('"') % 2 and _OPEN_QUOTE.search(line):
                more = self._rest_of_cell(match.end())
                line, last = "\n".join([line, *more]), number + len(more)
            yield number, line

    def at(self, line: int) -> str:
        return f"{self.path}, line {line}"

    def _rest_of_cell(self, start: int) -> list[str]:
        """Return the lines over which a quoted cell goes on; none if the quote is a stray one."""
        lines = []
        for match in itertools.islice(_LINE.finditer(self._text, start), _MAX_LINES_IN_CELL):
            if self.row_mark and self.row_mark.search(match[1]):
                break
            lines.append(match[1])
            if match[1].count('"') % 2:
                return lines if _CLOSING_QUOTE.match(match[1]) else []
        return []


class JsonLinesReader(Table):
    """A JSON object a line, given as comma-separated text under a header of the objects' keys."""

    def lines(self) -> Iterator[tuple[int, str]]:
        yield 0, _joined(self._keys)
        for number, record in self._records():
            yield number, _joined(record.get(key) for key in self._keys)

    @functools.cached_property
    def _keys(self) -> list[str]:
        return list(dict.fromkeys(key for _, record in self._records() for key in record))

    def _records(self) -> Iterator[tuple[int, dict[str, object]]]:
        for number, line in super().lines():
            try:
                yield number, {**json.loads(line)}
            except (ValueError, TypeError, RecursionError):
                raise UserError(f"{self.at(number)} is not a JSON object.") from None


def _joined(cells: Iterable[object]) -> str:
    row = io.StringIO()
    csv.writer(row, quoting=csv.QUOTE_ALL, lineterminator="").writerow(cells)
    return row.getvalue()


def take_quoted(text: str) -> tuple[str, str] | None:
    """Return what is inside the quotes that `text` starts with, and what follows them."""
    match = _QUOTED.match(text)
    return (match[1].replace('""', '"'), text[match.end() :]) if match else None


def take_cell(text: str, separator: str) -> tuple[str, str]:
    """Return the first cell, without quotes and outer blanks, and the text after its separator."""
    quoted, text = take_quoted(text) or ("", text)
    if separator == " " and not (quoted or text.startswith(" ")):
        cell, rest = [*text.split(maxsplit=1), "", ""][:2]
    else:
        cell, _, rest = text.partition(separator)
    return (quoted + cell).strip(), rest


def split_cells(text: str, separator: str) -> list[str]:
    """Return a line's cells, less any empty ones at its end."""
    if '"' not in text:
        cells = text.split() if separator == " " else [c.strip() for c in text.split(separator)]
    else:
        cells = _split_quoted(text, separator)
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _split_quoted(text: str, separator: str) -> list[str]:
    if separator in SEPARATORS[:-1]:
        with contextlib.suppress(csv.Error):
            [row] = csv.reader([text], delimiter=separator, skipinitialspace=True, strict=True)
            return [cell.strip() for cell in row]
    # csv knows neither runs of blanks, nor longer separators, nor quotes that are mere text.
    cells = []
    while text := text.lstrip() if separator == " " else text:
        cell, text = take_cell(text, separator)
        cells.append(cell)
    return cells


def whole_number(cell: str) -> int | None:
    """Read 3, and also the 3.0 and 3e+00 that spreadsheets and NumPy write."""
    try:
        number = float(cell)
    except ValueError:
        return None
    return int(number) if number.is_integer() and "_" not in cell else None


class Problems:
    """Mistakes to report together: a few examples of each kind, and then how to fix it."""

    def __init__(self) -> None:
        self._examples: dict[str, list[str]] = {}
        self._counts: Counter[str] = Counter()

    def __bool__(self) -> bool:
        return bool(self._counts)

    def __str__(self) -> str:
        lines = []
        for advice, examples in self._examples.items():
            unshown = self._counts[advice] - len(examples)
            lines += [*examples, *([f"... and {unshown} more."] if unshown else []), advice]
        return "\n".join(lines)

    def add(self, where: str, what: str, advice: str) -> None:
        """Problems with the same `advice` are of one kind."""
        self._counts[advice] += 1
        if self._counts[advice] <= _EXAMPLES_SHOWN:
            self._examples.setdefault(advice, []).append(without_secrets(f"{where}: {what}."))


def raise_problems(*reports: Problems) -> None:
    if any(reports):
        raise UserError("\n".join(str(report) for report in reports if report))
