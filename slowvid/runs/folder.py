"""`RunFolder`, the only parser of a run's metrics.jsonl and of its prediction tables."""

import csv
import io
import json
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from slowvid.runs.files import METRICS_FILE, predictions_path
from slowvid.utils.errors import UserError
from slowvid.utils.files import atomic_write, pathmgr
from slowvid.utils.types import Record

# One cell of a localisation table holds all events of a video, which can exceed csv's own limit.
_MAX_CELL_LENGTH = 2**30


class UnreadableTable(UserError):
    """A prediction table is missing or damaged.

    The message names the file without its folder, so that a report can show the message.
    """


class LogLine(NamedTuple):
    """One line of metrics.jsonl."""

    #: The line's position in the file, counted from 1.
    number: int
    #: The line without its line break.
    text: str
    #: The parsed line. It is empty if the line is no record, such as one that a kill cut short.
    record: Record
    #: Whether the line is a JSON object that slowvid cannot have written.
    is_from_another_program: bool


class PredictionFile:
    """A test's CSV table of predictions, which has one row for each sample.

    Attributes:
        name: The file's name without its folder.
        columns: The names in the header. They include "video".
    """

    def __init__(self, name: str, text: str) -> None:
        self.name = name
        self._text = text
        _, self.columns = next(self._parsed_lines(), (0, []))
        if "video" not in self.columns:
            raise UnreadableTable(
                f"{name} is not as the test wrote it: it has no column named video."
            )

    def rows(self) -> Iterator[tuple[int, dict[str, str]]]:
        """Yield the line number of each row, and the row's cells by column name."""
        lines = self._parsed_lines()
        next(lines)  # Skips the header.
        for line_number, cells in lines:
            if len(cells) != len(self.columns):
                problem = f"expected {len(self.columns)} cells, but found {len(cells)}"
                raise self.error_at(line_number, problem)
            yield line_number, dict(zip(self.columns, cells, strict=True))

    def error_at(self, line_number: int, problem: str) -> UnreadableTable:
        """Return an error that names this file and one of its lines."""
        return UnreadableTable(f"{self.name}, line {line_number}: {problem}.")

    def _parsed_lines(self) -> Iterator[tuple[int, list[str]]]:
        csv.field_size_limit(_MAX_CELL_LENGTH)
        reader = csv.reader(io.StringIO(self._text, newline=""))
        try:
            for cells in reader:
                if cells:
                    yield reader.line_num, cells
        except csv.Error as error:
            raise self.error_at(reader.line_num, str(error)) from None


class RunFolder:
    """The output folder of a run, on a disk or in object storage. The run may be unfinished.

    Nothing is cached: each method reads the files as they are now.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self.metrics_path = os.path.join(path, METRICS_FILE)

    def has_log(self) -> bool:
        """Return whether the folder has a metrics.jsonl."""
        return pathmgr.isfile(self.metrics_path)

    def log_lines(self) -> list[LogLine]:
        """Return every line of metrics.jsonl that is not blank, or none if there is no file."""
        if not self.has_log():
            return []
        lines = enumerate(read_utf8(self.metrics_path).split("\n"), start=1)
        return [_parse_log_line(number, text) for number, text in lines if text.strip()]

    def replace_log(self, lines: Iterable[LogLine]) -> None:
        """Write metrics.jsonl anew, atomically, with only these lines."""
        with atomic_write(self.metrics_path, "w") as file:
            file.writelines(f"{line.text}\n" for line in lines)

    def records(self, *kinds: str) -> list[Record]:
        """Return the records whose `_type` is one of `kinds`, such as "val_epoch", oldest first."""
        return [line.record for line in self.log_lines() if line.record.get("_type") in kinds]

    def predictions(self, set_name: str = "") -> PredictionFile:
        """Return the prediction table of a test set. An unnamed set has an empty name.

        Raises:
            UnreadableTable: The file is missing, or its header is not the one that a test writes.
        """
        path = predictions_path(self.path, set_name)
        name = os.path.basename(path)
        if not pathmgr.isfile(path):
            raise UnreadableTable(f"There is no {name}.")
        return PredictionFile(name, read_utf8(path))


def read_utf8(path: str) -> str:
    """Read text as `atomic_write` wrote it. A video's name need not be valid UTF-8."""
    try:
        with pathmgr.open(path, "rb") as file:
            content: bytes = file.read()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}.") from None
    return content.decode("utf-8-sig", errors="surrogateescape")


def _parse_log_line(number: int, text: str) -> LogLine:
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    fields = value if isinstance(value, dict) else {}
    is_record = isinstance(fields.get("_type"), str) and isinstance(fields.get("step"), int)
    return LogLine(
        number,
        text,
        record=fields if is_record else {},
        is_from_another_program=bool(fields) and "_type" not in fields,
    )
