"""Reads delimited text as shells, spreadsheets and pandas save it, and collects its mistakes."""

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

SINGLE_CHARACTER_SEPARATORS = ("\t", ",", ";", "|")
#: In the order in which they are tried. The space stands for any run of whitespace.
SEPARATORS = (*SINGLE_CHARACTER_SEPARATORS, " ")
MAX_FILE_BYTES = 4 << 30
MAX_LINE_CHARS = 100_000

_LINE = re.compile(r"([^\r\n]*)(?:\r*\n|\r|\Z)")
# A line of empty cells, a Markdown code fence, or Excel's `sep=;` line.
_NO_DATA = re.compile(r'[\s,;|"]*|\s*```\w*\s*|"?sep=."?\s*')
_QUOTED = re.compile(r' *"((?:[^"]|"")*)"')
_OPEN_QUOTE = re.compile(r'(?:^|[\t,;])"(?:[^"]|"")*$')
_CLOSING_QUOTE = re.compile(r'(?:[^"]|"")*"(?:[\t,;]|$)')
_MAX_LINES_IN_CELL = 50
_EXAMPLES_SHOWN = 5


class Table:
    """A text file with one row on each line. The caller decides what is a header or a comment.

    Args:
        path: A local path or a URL. The whole file is read at once.
        row_mark: A pattern that only data rows contain, such as a video's extension. A quoted cell
            may span several lines, but never runs on into a line that matches this pattern.

    Raises:
        UserError: The file cannot be read, is too large, or is not text.
    """

    #: The separators that the lines may have. Empty if the caller must find out.
    separators: tuple[str, ...] = ()
    row_mark: re.Pattern[str] | None = None

    def __init__(self, path: str, row_mark: re.Pattern[str] | None = None) -> None:
        if is_file(path) and size_of(path) > MAX_FILE_BYTES:
            raise UserError(f"{path} is above the limit of {MAX_FILE_BYTES >> 30} GiB for a list.")
        self.path = path
        self.row_mark = row_mark
        # Concatenated files have a byte order mark at the start of each part.
        self._text = read_text(path).replace("\ufeff", "")
        first_null = self._text.find("\0")
        if first_null >= 0:
            line = self._text.count("\n", 0, first_null) + 1
            raise UserError(f"{self.at(line)} is not plain text. Save the file as CSV in UTF-8.")

    @property
    def first_characters(self) -> str:
        """The start of the file's text, from which its format can be told."""
        return self._text[:1000]

    def lines(self) -> Iterator[tuple[int, str]]:
        """Iterate over the lines that hold data, joining lines that a quoted cell spans.

        Yields:
            The line number, counted from 1, and the line's text.
        """
        last_joined_line = 0
        for number, match in enumerate(_LINE.finditer(self._text), start=1):
            line = match[1]
            if number <= last_joined_line or _NO_DATA.fullmatch(line):
                continue
            if len(line) > MAX_LINE_CHARS:
                raise UserError(f"{self.at(number)} is too long. A list has a row on each line.")
            if _has_unpaired_quote(line) and _OPEN_QUOTE.search(line):
                continuation = self._rest_of_cell(match.end())
                line = "\n".join([line, *continuation])
                last_joined_line = number + len(continuation)
            yield number, line

    def at(self, line: int) -> str:
        """Name a line of the file for an error message.

        Args:
            line: A line number from `lines`.

        Returns:
            A text such as "train.csv, line 3".
        """
        return f"{self.path}, line {line}"

    def _rest_of_cell(self, start: int) -> list[str]:
        """Return the further lines of a quoted cell, or no lines if the quote is never closed."""
        lines = []
        for match in itertools.islice(_LINE.finditer(self._text, start), _MAX_LINES_IN_CELL):
            line = match[1]
            if self.row_mark and self.row_mark.search(line):
                break
            lines.append(line)
            if _has_unpaired_quote(line):
                return lines if _CLOSING_QUOTE.match(line) else []
        return []


class JsonLinesTable(Table):
    """Presents a JSON Lines file as comma-separated rows, under a header of the objects' keys."""

    separators = (",",)

    def lines(self) -> Iterator[tuple[int, str]]:
        yield 0, csv_line(self._keys)
        for number, record in self._records():
            yield number, csv_line(record.get(key) for key in self._keys)

    @functools.cached_property
    def _keys(self) -> list[str]:
        return list(dict.fromkeys(key for _, record in self._records() for key in record))

    def _records(self) -> Iterator[tuple[int, dict[str, object]]]:
        for number, line in super().lines():
            try:
                record = json.loads(line)
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise UserError(f"{self.at(number)} is not a JSON object.")
            yield number, record


def _has_unpaired_quote(line: str) -> bool:
    return line.count('"') % 2 == 1


def csv_line(cells: Iterable[object]) -> str:
    """Join cells with commas, each in quotes. None becomes an empty cell."""
    row = io.StringIO()
    csv.writer(row, quoting=csv.QUOTE_ALL, lineterminator="").writerow(cells)
    return row.getvalue()


def take_quoted(text: str) -> tuple[str, str] | None:
    """Take a cell in double quotes from the start of a line.

    Args:
        text: A line, or the rest of one.

    Returns:
        The text inside the quotes and the text after them, or None if `text` does not start with
        a quoted cell.
    """
    match = _QUOTED.match(text)
    if match is None:
        return None
    return match[1].replace('""', '"'), text[match.end() :]


def take_cell(text: str, separator: str) -> tuple[str, str]:
    """Take the first cell from a line.

    Args:
        text: A line, or the rest of one.
        separator: The text between cells. A space stands for any run of whitespace.

    Returns:
        The cell, without quotes and outer whitespace, and the text after its separator.
    """
    quoted, text = take_quoted(text) or ("", text)
    if separator == " " and not quoted and not text.startswith(" "):
        parts = text.split(maxsplit=1)
        cell, rest = cell_at(parts, 0), cell_at(parts, 1)
    else:
        cell, _, rest = text.partition(separator)
    return (quoted + cell).strip(), rest


def split_cells(text: str, separator: str) -> list[str]:
    """Split a line into its cells.

    Args:
        text: A line.
        separator: The text between cells. A space stands for any run of whitespace.

    Returns:
        The cells, without quotes and outer whitespace. Empty cells at the end are left out.
    """
    if '"' in text:
        cells = _split_quoted(text, separator)
    elif separator == " ":
        cells = text.split()
    else:
        cells = [cell.strip() for cell in text.split(separator)]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _split_quoted(text: str, separator: str) -> list[str]:
    if separator in SINGLE_CHARACTER_SEPARATORS:
        with contextlib.suppress(csv.Error):
            [row] = csv.reader([text], delimiter=separator, skipinitialspace=True, strict=True)
            return [cell.strip() for cell in row]
    # The csv module handles neither runs of whitespace, nor longer separators, nor stray quotes.
    cells: list[str] = []
    while True:
        if separator == " ":
            text = text.lstrip()
        if not text:
            return cells
        cell, text = take_cell(text, separator)
        cells.append(cell)


def cell_at(cells: list[str], index: int) -> str:
    """Return a row's cell, or an empty string if the row has no cell at `index`."""
    return cells[index] if 0 <= index < len(cells) else ""


def whole_number(cell: str) -> int | None:
    """Parse an integer, which spreadsheets and NumPy may write as 3.0 or 3e+00.

    Args:
        cell: The text of a cell.

    Returns:
        The integer, or None if the cell holds anything else.
    """
    try:
        number = float(cell)
    except ValueError:
        return None
    # `float` reads 1_2 as 12, but in a table that is a name.
    return int(number) if number.is_integer() and "_" not in cell else None


class Problems:
    """Collects the mistakes in a file, so that one error can report them all.

    An instance is true once it holds a mistake. As a string, it gives a few examples of each kind
    of mistake, followed by the advice for that kind. Raise it with `raise_problems`.
    """

    def __init__(self) -> None:
        self._examples: dict[str, list[str]] = {}
        self._counts: Counter[str] = Counter()

    def __bool__(self) -> bool:
        return bool(self._counts)

    def __str__(self) -> str:
        lines = []
        for advice, examples in self._examples.items():
            lines += examples
            num_hidden = self._counts[advice] - len(examples)
            if num_hidden:
                lines.append(f"... and {num_hidden} more.")
            lines.append(advice)
        return "\n".join(lines)

    def add(self, where: str, what: str, advice: str) -> None:
        """Record one mistake.

        Args:
            where: The file and line, as `Table.at` gives them.
            what: What is wrong there, without a full stop.
            advice: How to fix it. Mistakes with the same advice are reported together.
        """
        self._counts[advice] += 1
        if self._counts[advice] <= _EXAMPLES_SHOWN:
            self._examples.setdefault(advice, []).append(without_secrets(f"{where}: {what}."))


def raise_problems(*reports: Problems) -> None:
    """Raise one error for all recorded mistakes, or do nothing if there are none.

    Args:
        *reports: The collected mistakes, in the order in which to show them.

    Raises:
        UserError: At least one of `reports` holds a mistake.
    """
    if any(reports):
        raise UserError("\n".join(str(report) for report in reports if report))
