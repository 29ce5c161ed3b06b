"""Reads numbers by the decimal separator that the other numbers of their file show."""

import re
from collections.abc import Iterable

#: The decimal separator of a file in which a point and a comma both mark decimals.
EITHER_MARK = ".,"
#: In 1.250 and 1,250, the mark may separate decimals or thousands.
AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")

_DECIMAL = re.compile(r"[-+]?\d*([.,])\d+(?:[eE][-+]?\d+)?")
# Numbers such as 1.250.000 and 1.250,5, by their decimal separator.
_WITH_THOUSANDS = {
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?"),
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?"),
}


class AmbiguousNumber(ValueError):
    """The file does not show whether a number's mark separates decimals or thousands."""


def decimal_mark(cells: Iterable[str], column_separator: str) -> str:
    """Find the decimal separator of a file.

    Args:
        cells: All cells of the file's numeric columns.
        column_separator: The text between the file's cells.

    Returns:
        "." or "," if the numbers show it, and "" if they show both. If no number shows it, the
        result is "?." or "?,", which names the one that is usual with this column separator.
    """
    marks = set()
    for cell in set(cells):
        if AMBIGUOUS_NUMBER.fullmatch(cell):
            continue
        if match := _DECIMAL.fullmatch(cell):
            marks.add(match[1])
        else:
            marks.update(mark for mark, form in _WITH_THOUSANDS.items() if form.fullmatch(cell))
    if not marks:
        return "?," if column_separator == ";" else "?."
    return marks.pop() if len(marks) == 1 else ""


def read_number(cell: str, mark: str) -> float:
    """Parse a number of a file whose `decimal_mark` is `mark`.

    Raises:
        AmbiguousNumber: The number has two readings, and `mark` does not decide between them.
        ValueError: The cell is no number.
    """
    if mark in _WITH_THOUSANDS and _WITH_THOUSANDS[mark].fullmatch(cell):
        cell = cell.replace("." if mark == "," else ",", "")
    elif (match := AMBIGUOUS_NUMBER.fullmatch(cell)) and match[1] not in mark:
        raise AmbiguousNumber(f"the {match[1]!r} in {cell} may mark decimals or thousands")
    return float(cell.replace(",", "."))
