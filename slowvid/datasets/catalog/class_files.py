"""Reads a class file, such as classes.txt, in any of the usual text and JSON forms.

Some files can be read in two ways: the line `route 66` is a name, or a name and a number. The
labels that the lists use then decide.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from slowvid.datasets.catalog.listing import normalize_label
from slowvid.datasets.tables.columns import Header, find_header
from slowvid.datasets.tables.table import (
    SINGLE_CHARACTER_SEPARATORS,
    Table,
    cell_at,
    split_cells,
    whole_number,
)
from slowvid.utils.errors import UserError, some_of
from slowvid.utils.files import read_json

_NUMBER = r'"?(?P<number>\d+(\.0+|(\.\d+)?[eE]\+\d\d)?)"?'
_SEPARATOR = r"\s*[,;:|\t]\s*"
# The forms of a numbered line: `0,run` and `run,0`, then `0 run` and `run 0`.
_SEPARATED_FORMS = (
    rf"{_NUMBER}{_SEPARATOR}(?P<name>\S.*)",
    rf"(?P<name>.*?){_SEPARATOR}{_NUMBER}",
)
_NUMBER_FIRST = rf"{_NUMBER}\s+(?P<name>\S.*)"
_NUMBER_LAST = rf"(?P<name>.+?)\s+{_NUMBER}"

_COMMENT = re.compile(r'"?#+(\s|$)')
_JSON_START = re.compile(r'\{|\[\s*("|$)')
# A first line that may be a heading. pandas writes `,0` above a series.
_HEADING = re.compile(
    r"(\W*(id|index|idx|number|name|label|class|categor(y|ies)|action|activity)(e?s)?_?)+\W*|,0",
    re.I,
)
_COLUMNS = {
    "number": ["((class|label|category|action)_?)?(id|index|idx|number)"],
    "name": ["((class|label|category|action)_?)?name", "label|class|category|action"],
}
_FORMAT_ADVICE = "Write each line as `0,name`, with the number that the lists use for that class."

#: Line numbers with their text.
_Lines = list[tuple[int, str]]


class _ClassRow(NamedTuple):
    #: 0 in a JSON file.
    line: int
    #: Empty if the line has no number.
    number: str
    name: str


class Reading(NamedTuple):
    """One way to read a class file."""

    #: Each class's name by its number, in the order of the numbers.
    names: dict[int, str]
    #: Whether the file gives the numbers. Otherwise they are only positions in the file.
    has_numbers: bool

    def fits(self, labels: Collection[str]) -> bool:
        """Whether every label is the name or the number of a class."""
        names = set(self.names.values())
        return all(label in names or whole_number(label) in self.names for label in labels)


class ClassFile:
    """A file of class names. `readings` holds what the file may mean, the likeliest first."""

    def __init__(self, path: str) -> None:
        self.path = path
        #: The lines of a text file, without comments.
        self._lines: _Lines = []
        self.readings = [reading for reading in self._read() if reading.names]
        if not self.readings:
            raise UserError(f"{path} names no classes. Write one on each line.")

    def choose(
        self, labels: Callable[[], Collection[str]], known: Sequence[str] = (), count: int = 0
    ) -> Reading:
        """Choose the reading that suits the model and the data.

        Args:
            labels: Returns the labels that the lists use. It is called only if they are needed.
            known: The model's class names, if it has any.
            count: The model's number of classes, or 0.

        Raises:
            UserError: Two readings fit equally well.
        """
        verbatim = _unnumbered_reading(self._lines)
        known_names = set(known)
        for reading in [*self.readings, verbatim]:
            if known_names and set(reading.names.values()) == known_names:
                return reading
        # Each preference narrows the choice only if some reading meets it.
        readings = self.readings
        if of_right_size := [reading for reading in readings if len(reading.names) == count]:
            readings = of_right_size
        if all_known := [
            reading for reading in readings if known_names.issuperset(reading.names.values())
        ]:
            readings = all_known
        is_verbatim_a_rival = verbatim.names and not known and readings[0] != verbatim
        if len(readings) == 1 and not is_verbatim_a_rival:
            return readings[0]

        used_labels = labels()
        fitting = [reading for reading in readings if reading.fits(used_labels)]
        if len(fitting) > 1:
            raise UserError(
                f"{self.path} can be read in two ways, and both fit the labels: "
                f"({_examples(fitting[0])}) or ({_examples(fitting[1])}). Remove any heading or "
                f"comment. Or else: {_FORMAT_ADVICE}"
            )
        if fitting:
            return fitting[0]
        if set(verbatim.names.values()).issuperset(used_labels):
            return verbatim  # The lists use whole lines, such as `1 run`, as labels.
        return readings[0]

    def _read(self) -> list[Reading]:
        if self.path.lower().endswith(".json"):
            return [self._read_json()]
        table = Table(self.path)
        lines = [(line, text.strip().rstrip(",;")) for line, text in table.lines()]
        if lines and _JSON_START.match(lines[0][1]):
            return [self._read_json()]
        self._lines = [(line, text) for line, text in lines if not _COMMENT.match(text)]
        if header := find_header(table, _COLUMNS, list(_COLUMNS), SINGLE_CHARACTER_SEPARATORS):
            return [self._read_with_header(header)]
        return list(self._read_without_header())

    def _read_with_header(self, header: Header) -> Reading:
        rows = []
        for line, text in self._lines:
            if line > header.line and text != header.text:
                cells = split_cells(text, header.separator)
                number = cell_at(cells, header.indices["number"])
                rows.append(_ClassRow(line, number, cell_at(cells, header.indices["name"])))
        return self._numbered_reading(rows)

    def _read_without_header(self) -> Iterator[Reading]:
        lines = self._lines
        # `#hashtag` and `label` may be classes, but also a comment and a heading.
        sure_lines = [(line, text) for line, text in lines if not text.lstrip('"').startswith("#")]
        if sure_lines and _HEADING.fullmatch(sure_lines[0][1]):
            sure_lines = sure_lines[1:]
        sure_line_numbers = {line for line, _ in sure_lines}

        for form in (*_SEPARATED_FORMS, _NUMBER_FIRST, _NUMBER_LAST):
            rows = [_parse_line(form, line, text) for line, text in lines]
            rows = [row for row in rows if row.number or row.line in sure_line_numbers]
            numbers = [whole_number(row.number) or 0 for row in rows if row.number]
            if 2 * len(numbers) <= len(rows):  # Most lines must have this form.
                continue
            if form in _SEPARATED_FORMS or (form == _NUMBER_FIRST and _counts_up(numbers)):
                yield self._numbered_reading(rows)
                return
            # A number beside a space may be part of a name, as in `route 66`.
            has_distinct_numbers = len(set(numbers)) == len(rows)
            has_distinct_names = len({row.name for row in rows}) == len(rows)
            if has_distinct_numbers and (form == _NUMBER_FIRST or has_distinct_names):
                yield self._numbered_reading(rows)
                if form == _NUMBER_LAST and _counts_up(sorted(numbers)):
                    return
            break
        yield _unnumbered_reading(lines)
        if sure_lines != lines:
            yield _unnumbered_reading(sure_lines)

    def _read_json(self) -> Reading:
        """Read a list of names, or an object that maps names to numbers or numbers to names."""
        content = read_json(self.path)
        pairs = list(enumerate(content)) if isinstance(content, list) else []
        if isinstance(content, dict):
            pairs = list(content.items())
            if all(whole_number(str(value)) is not None for value in content.values()):
                pairs = [(number, name) for name, number in pairs]
        if not pairs or not all(isinstance(name, str | int) for _, name in pairs):
            raise UserError(
                f'{self.path} is not a table of classes, as {{"run": 0, "walk": 1}} is.'
            )
        rows = [_ClassRow(0, str(number), str(name)) for number, name in pairs]
        return self._numbered_reading(rows)._replace(has_numbers=isinstance(content, dict))

    def _numbered_reading(self, rows: Sequence[_ClassRow]) -> Reading:
        names: dict[int, str] = {}
        for line, number_text, name in rows:
            where = f"{self.path}, line {line}" if line else self.path
            number = whole_number(number_text)
            if number is None or number < 0 or not name.strip():
                raise UserError(f"{where}: {name!r} lacks a number or a name. {_FORMAT_ADVICE}")
            if number in names:
                raise UserError(
                    f"{where}: {names[number]} and {name} both have the number {number}."
                )
            names[number] = normalize_label(name)
        return Reading(_with_distinct_names(dict(sorted(names.items()))), has_numbers=True)


def _unnumbered_reading(lines: _Lines) -> Reading:
    """Take each whole line as the name of a class."""
    names = [_unquoted(text) for _, text in lines]
    return Reading(_with_distinct_names(dict(enumerate(names))), has_numbers=False)


def _examples(reading: Reading) -> str:
    return some_of((f"{number} is {name!r}" for number, name in reading.names.items()), 2)


def _parse_line(form: str, line: int, text: str) -> _ClassRow:
    if match := re.fullmatch(form, text):
        return _ClassRow(line, match["number"], _unquoted(match["name"]))
    return _ClassRow(line, "", text)


def _unquoted(text: str) -> str:
    return normalize_label(" ".join(split_cells(text, "\t")))


def _counts_up(numbers: list[int]) -> bool:
    """Whether the numbers are 0, 1, 2, ... or 1, 2, 3, ..."""
    return numbers[0] in (0, 1) and numbers == list(range(numbers[0], numbers[0] + len(numbers)))


def _with_distinct_names(names: dict[int, str]) -> dict[int, str]:
    """Add the number to a name that repeats: ImageNet has a bird and a machine called crane."""
    counts = Counter(names.values())
    return {
        number: name if counts[name] == 1 else f"{name} ({number})"
        for number, name in names.items()
    }
