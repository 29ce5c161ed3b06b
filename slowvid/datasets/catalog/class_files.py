"""Reading a class file. Where its lines could mean two things, the labels in use decide."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from slowvid.datasets.catalog.listing import tidy
from slowvid.datasets.tables.columns import find_header
from slowvid.datasets.tables.table import SEPARATORS, Table, split_cells, whole_number
from slowvid.utils.errors import UserError, some_of
from slowvid.utils.files import read_json

_NUMBER = r'"?(?P<number>\d+(\.0+|(\.\d+)?[eE]\+\d\d)?)"?'
_MARK = r"\s*[,;:|\t]\s*"
_WITH_MARK = (rf"{_NUMBER}{_MARK}(?P<name>\S.*)", rf"(?P<name>.*?){_MARK}{_NUMBER}")
_NUMBER_FIRST, _NUMBER_LAST = rf"{_NUMBER}\s+(?P<name>\S.*)", rf"(?P<name>.+?)\s+{_NUMBER}"
_HEADING = re.compile(
    r"(\W*(id|index|idx|number|name|label|class|categor(y|ies)|action|activity)(e?s)?_?)+\W*|,0",
    re.I,
)
_COLUMNS = {
    "number": ["((class|label|category|action)_?)?(id|index|idx|number)"],
    "name": ["((class|label|category|action)_?)?name", "label|class|category|action"],
}
_PLAINLY = "Write each line as `0,name`, with the number that the lists use for that class."

_Lines = list[tuple[int, str]]
#: A line's place in the file, and the number and name on it.
_Row = tuple[int, str, str]


class Reading(NamedTuple):
    #: Each class's name by its number, in the order of the numbers.
    names: dict[int, str]
    #: Otherwise the numbers are only places in the file.
    has_numbers: bool

    def fits(self, labels: Collection[str]) -> bool:
        names = set(self.names.values())
        return all(label in names or whole_number(label) in self.names for label in labels)


class ClassFile:
    def __init__(self, path: str) -> None:
        self.path = path
        table = Table(path) if not path.lower().endswith(".json") else None
        lines = [(n, text.strip().rstrip(",;")) for n, text in table.lines()] if table else []
        self._lines = [(n, text) for n, text in lines if not re.match(r'"?#+(\s|$)', text)]
        if table is None or (lines and re.match(r'\{|\[\s*("|$)', lines[0][1])):
            self._lines, readings = [], [self._from_json()]
        else:
            readings = list(self._from_text(table))
        #: What the file may mean, the likeliest first.
        self.readings = [reading for reading in readings if reading.names]
        if not self.readings:
            raise UserError(f"{path} names no classes. Write one on each line.")

    def choose(
        self, labels: Callable[[], Collection[str]], known: Sequence[str] = (), count: int = 0
    ) -> Reading:
        """Return the one reading that suits the `known` names, their `count`, and the labels."""
        verbatim, names = self._plain(self._lines), set(known)
        for reading in [*self.readings, verbatim]:
            if names and set(reading.names.values()) == names:
                return reading
        readings = self.readings
        for suits in (
            lambda reading: len(reading.names) == count,
            lambda reading: names.issuperset(reading.names.values()),
        ):
            readings = list(filter(suits, readings)) or readings
        if len(readings) == 1 and (readings[0] == verbatim or known or not verbatim.names):
            return readings[0]
        used = labels()
        fitting = [reading for reading in readings if reading.fits(used)]
        if not fitting and set(verbatim.names.values()).issuperset(used):
            return verbatim  # The lists name their classes by these very lines.
        if len(fitting) > 1:
            first, second = (
                some_of((f"{n} is {name!r}" for n, name in reading.names.items()), 2)
                for reading in fitting[:2]
            )
            raise UserError(
                f"{self.path} can be read in two ways, and both fit the labels: ({first}) or "
                f"({second}). Remove any heading or comment. Or else: {_PLAINLY}"
            )
        return (fitting or readings)[0]

    def _from_text(self, table: Table) -> Iterator[Reading]:
        lines = self._lines
        if header := find_header(table, _COLUMNS, list(_COLUMNS), SEPARATORS[:-1]):
            rows = []
            for line, text in lines:
                if line > header.line and text != header.text:
                    cells = split_cells(text, header.separator) + [""] * len(header.names)
                    rows.append(
                        (line, cells[header.places["number"]], cells[header.places["name"]])
                    )
            yield self._numbered(rows)
            return
        # Among numbered lines, these can be nothing but comments and a heading.
        bare = [(line, text) for line, text in lines if not text.lstrip('"').startswith("#")]
        bare = bare[1:] if bare and _HEADING.fullmatch(bare[0][1]) else bare
        needed = {line for line, _ in bare}
        for form in (*_WITH_MARK, _NUMBER_FIRST, _NUMBER_LAST):
            cut = [_cut(form, line, text) for line, text in lines]
            rows = [row for row in cut if row[1] or row[0] in needed]
            numbers = [whole_number(number) or 0 for _, number, _ in rows if number]
            if 2 * len(numbers) <= len(rows):
                continue
            if form in _WITH_MARK or (form == _NUMBER_FIRST and _counts_up(numbers)):
                yield self._numbered(rows)
                return
            # A number after a blank may be part of a name, as in `route 66`.
            is_whole = len(set(numbers)) == len(rows)
            if is_whole and (form == _NUMBER_FIRST or len({n for *_, n in rows}) == len(rows)):
                yield self._numbered(rows)
                if form == _NUMBER_LAST and _counts_up(sorted(numbers)):
                    return
            break
        yield self._plain(lines)
        if bare != lines:
            yield self._plain(bare)

    def _from_json(self) -> Reading:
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
        reading = self._numbered([(0, str(number), str(name)) for number, name in pairs])
        return reading._replace(has_numbers=isinstance(content, dict))

    def _plain(self, lines: _Lines) -> Reading:
        names = [_unquoted(text) for _, text in lines]
        return Reading(_told_apart(dict(enumerate(names))), has_numbers=False)

    def _numbered(self, rows: Sequence[_Row]) -> Reading:
        names: dict[int, str] = {}
        for line, cell, name in rows:
            at, number = f"{self.path}, line {line}" if line else self.path, whole_number(cell)
            if number is None or number < 0 or not name.strip():
                raise UserError(f"{at}: {name!r} lacks a number or a name. {_PLAINLY}")
            if number in names:
                raise UserError(f"{at}: {names[number]} and {name} both have the number {number}.")
            names[number] = tidy(name)
        return Reading(_told_apart(dict(sorted(names.items()))), has_numbers=True)


def _cut(form: str, line: int, text: str) -> _Row:
    match = re.fullmatch(form, text)
    return (line, match["number"], _unquoted(match["name"])) if match else (line, "", text)


def _unquoted(text: str) -> str:
    return tidy(" ".join(split_cells(text, "\t")))


def _counts_up(numbers: list[int]) -> bool:
    return numbers[0] in (0, 1) and numbers == list(range(numbers[0], numbers[0] + len(numbers)))


def _told_apart(names: dict[int, str]) -> dict[int, str]:
    """Published label maps repeat a name, as ImageNet's has a bird and a machine called crane."""
    counts = Counter(names.values())
    return {n: name if counts[name] == 1 else f"{name} ({n})" for n, name in names.items()}
