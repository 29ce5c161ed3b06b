"""Reads a spreadsheet of Excel or LibreOffice as a table."""

import datetime
import io
import re
from collections.abc import Iterator

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from slowvid.datasets.tables.numbers import AMBIGUOUS_NUMBER
from slowvid.datasets.tables.table import Table, csv_line
from slowvid.utils.errors import UserError, some_of
from slowvid.utils.files import pathmgr

SHEET_EXTENSIONS = (".xlsx", ".xlsm", ".xls", ".ods")


class SheetTable(Table):
    """Presents the one sheet of a workbook that holds a table as comma-separated rows.

    Args:
        path: A local path or a URL.
        row_mark: A pattern that only data rows contain, such as a video's extension. If some sheet
            has such rows, the sheets without any are taken for notes.

    Raises:
        UserError: The file is no spreadsheet, or several of its visible sheets may be the table.
    """

    separators = (",",)

    def __init__(self, path: str, row_mark: re.Pattern[str]) -> None:
        self.path = path
        sheets = read_sheets(path)
        with_rows = {
            name: rows
            for name, rows in sheets.items()
            if any(row_mark.search(cell) for row in rows for cell in row)
        }
        sheets = with_rows or sheets
        if len(sheets) > 1:
            raise UserError(
                f"{path} has the sheets {some_of(sheets)}, and a list is one table. Save each "
                "list as a file of its own, or hide the other sheets."
            )
        self._rows = next(iter(sheets.values()), [])

    def lines(self) -> Iterator[tuple[int, str]]:
        for number, cells in enumerate(self._rows, start=1):
            if any(cells):
                yield number, csv_line(cells)

    def at(self, line: int) -> str:
        return f"{self.path}, row {line}"


def read_sheets(path: str) -> dict[str, list[list[str]]]:
    """Return the rows of each visible sheet that has content, by its name. Raises `UserError`."""
    knows_merges = not path.lower().endswith(".ods")  # calamine reads none from these files.
    try:
        with pathmgr.open(path, "rb") as file:
            workbook = CalamineWorkbook.from_filelike(io.BytesIO(file.read()))
        sheets = {}
        for sheet in workbook.sheets_metadata:
            if sheet.visible == SheetVisibleEnum.Visible:
                sheets[sheet.name] = _rows_of(workbook, sheet.name, knows_merges)
    except (OSError, CalamineError) as error:
        raise UserError(f"Cannot read the spreadsheet {path}: {error}. Save it as CSV.") from None
    return {name: _without_margin(rows) for name, rows in sheets.items() if any(map(any, rows))}


def _rows_of(workbook: CalamineWorkbook, name: str, knows_merges: bool) -> list[list[str]]:
    """Return a sheet's cells as text. A cell that is merged across rows counts for each of them."""
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=knows_merges)
    rows = [[_as_text(cell) for cell in row] for row in sheet.to_python(skip_empty_area=False)]
    for (top, column), (bottom, _) in sheet.merged_cell_ranges if knows_merges else ():
        for row in rows[top + 1 : bottom + 1]:
            row[column : column + 1] = rows[top][column : column + 1]
    return rows


def _without_margin(rows: list[list[str]]) -> list[list[str]]:
    """Remove the empty columns on the left of a table."""
    margin = min(index for row in rows for index, cell in enumerate(row) if cell)
    return [row[margin:] for row in rows]


def _as_text(cell: object) -> str:
    """Write a cell as a CSV file would hold it. A time or a duration becomes H:MM:SS.fff."""
    if isinstance(cell, datetime.time):
        cell = datetime.datetime.combine(datetime.date.min, cell) - datetime.datetime.min
    if isinstance(cell, datetime.timedelta) and cell >= datetime.timedelta(0):
        minutes, milliseconds = divmod(round(cell.total_seconds() * 1000), 60_000)
        seconds = f"{milliseconds / 1000:06.3f}".removesuffix(".000")
        return f"{minutes // 60}:{minutes % 60:02}:{seconds}"
    if isinstance(cell, float):
        text = repr(cell).removesuffix(".0")
        # The final zero shows that the point does not separate thousands.
        return f"{text}0" if AMBIGUOUS_NUMBER.fullmatch(text) else text
    return str(cell).strip()
