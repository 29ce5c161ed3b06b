"""Writes videos of a catalog as a CSV list that reads back with the same labels and spans."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from slowvid.datasets.catalog import Catalog
from slowvid.datasets.catalog.lists.cells import TO_THE_END
from slowvid.utils.files import FORMULA_STARTS, write_csv


class ListRow(NamedTuple):
    """One row to write. Its label and span are those of video `number` in `catalog`."""

    #: The text of the path cell.
    path: str
    catalog: Catalog
    number: int
    #: If this is None in every row, the list has no group column.
    group: str | None = None


def write_list(path: str, rows: Sequence[ListRow], names: Sequence[str]) -> None:
    """Write `rows` to `path`. `names` are the class names, or the names of regression targets."""
    has_targets = any(row.catalog.targets is not None for row in rows)
    has_spans = any(row.catalog.span(row.number) for row in rows)
    has_groups = any(row.group is not None for row in rows)
    label_cells = [_label_cell(label, names) for label in range(len(names))]

    header = ["path"]
    if has_targets:
        header += names
    elif names:
        header.append("label")
    if has_spans:
        header += ["start", "end"]
    if has_groups:
        header.append("group")

    def cells_of(row: ListRow) -> list[Any]:
        cells: list[Any] = [row.path]
        if row.catalog.targets is not None:
            cells.extend(row.catalog.targets[row.number])
        elif names:
            label = row.catalog.label(row.number)
            cells.append(label_cells[label] if label >= 0 else "")
        if span := row.catalog.span(row.number):
            start, end = span
            cells += [start, TO_THE_END if end is None else end]
        elif has_spans:
            cells += ["", ""]
        if has_groups:
            cells.append(row.group)
        return cells

    write_csv(path, header, map(cells_of, rows))


def _label_cell(label: int, names: Sequence[str]) -> str:
    """Return the class's name, or its number if a spreadsheet would run the name as a formula."""
    if not names[label].startswith(FORMULA_STARTS):
        return names[label]
    cell = str(label)
    while cell in names:  # The number would be read as the name of another class.
        cell = f"0{cell}"
    return cell
