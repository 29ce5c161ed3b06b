"""Writes videos of a catalog as a CSV list that reads back with the same labels and columns."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from slowvid.datasets.catalog import Catalog
from slowvid.datasets.catalog.lists.ambiguity import other_time_unit, suspicious_columns
from slowvid.datasets.catalog.lists.cells import KEPT_COLUMN_PREFIX, TO_THE_END, header_cell_for
from slowvid.datasets.catalog.lists.label_cells import labels_cell
from slowvid.datasets.tables.columns import column_name
from slowvid.utils.files import FORMULA_STARTS, write_csv
from slowvid.utils.heads import heads_in


class ListRow(NamedTuple):
    """One row to write. Its label and span are those of video `number` in `catalog`."""

    #: The text of the path cell.
    path: str
    catalog: Catalog
    number: int
    #: If this is None in every row, the list has no group column.
    group: str | None = None
    #: A span in seconds that takes the place of the catalog's.
    part: tuple[float, float | None] | None = None

    @property
    def span(self) -> tuple[float, float | None] | None:
        """The start and end, as `Catalog.span` gives them."""
        return self.part or self.catalog.span(self.number)


def write_list(path: str, rows: Sequence[ListRow], names: Sequence[str]) -> None:
    """Write `rows` to `path`. `names` are the class names, or the names of regression targets."""
    label_header, label_cells = _label_columns(rows, names)
    has_spans = any(row.span for row in rows)
    has_groups = any(row.group is not None for row in rows)
    all_columns = dict.fromkeys(name for row in rows for name in row.catalog.columns(row.number))
    written_as_labels = {column_name(name) for name in label_header}
    further_columns = [name for name in all_columns if name not in written_as_labels]

    header = ["path", *label_header]
    if has_spans:
        header += _span_header(rows)
    if has_groups:
        header.append("group")
    header += _further_header(rows, further_columns, has_spans)

    def cells_of(row: ListRow) -> list[Any]:
        cells: list[Any] = [row.path, *label_cells(row.catalog, row.number)]
        if span := row.span:
            start, end = span
            cells += [start, TO_THE_END if end is None else end]
        elif has_spans:
            cells += ["", ""]
        if has_groups:
            cells.append(row.group)
        columns = row.catalog.columns(row.number)
        return cells + [columns.get(name, "") for name in further_columns]

    write_csv(path, header, map(cells_of, rows))


def _span_header(rows: Sequence[ListRow]) -> list[str]:
    """Return the names of the time columns. They give the unit if the times could have another."""
    spans = filter(None, (row.span for row in rows))
    is_ambiguous = other_time_unit([(str(start), str(end)) for start, end in spans])
    return ["start_seconds", "end_seconds"] if is_ambiguous else ["start", "end"]


def _further_header(rows: Sequence[ListRow], names: Sequence[str], has_spans: bool) -> list[str]:
    """Return the header cells under which the further columns read back without any role."""
    cells_of_rows = [row.catalog.columns(row.number) for row in rows] if names else []
    columns = {name: [cells.get(name, "") for cells in cells_of_rows] for name in names}
    # Any part of the rows may look like spans or splits, although the user's list did not.
    header = {name: header_cell_for(name) for name in names}
    columns = {name: cells for name, cells in columns.items() if header[name] == name}
    while suspicions := list(suspicious_columns(columns, [row.path for row in rows], has_spans)):
        for name in {name for suspicion in suspicions for name in suspicion.roles}:
            header[name] = KEPT_COLUMN_PREFIX + name
            del columns[name]
    return list(header.values())


def _label_columns(
    rows: Sequence[ListRow], names: Sequence[str]
) -> tuple[Sequence[str], Callable[[Any, int], Sequence[Any]]]:
    """Return the names of the label columns, and a function that gives a video's cells in them."""
    kind = rows[0].catalog.target_kind if rows else "one label"
    if kind == "numbers":
        return names, lambda catalog, index: list(catalog.targets[index])
    if kind == "several labels":
        return ["label"], lambda catalog, index: [
            labels_cell(list(itertools.compress(names, catalog.targets[index])))
        ]
    if kind == "one label per head":
        heads = heads_in(names)
        own_names = [name for head in heads for name in head.class_names]
        return [head.name for head in heads], lambda catalog, index: [
            own_names[label] for label in catalog.classes(index)
        ]
    if not names:
        return [], lambda catalog, index: []
    # The label -1, of a video without a label, takes the last cell.
    cells = [*(_label_cell(label, names) for label in range(len(names))), ""]
    return ["label"], lambda catalog, index: [cells[catalog.label(index)]]


def _label_cell(label: int, names: Sequence[str]) -> str:
    """Return the class's name, or its number if a spreadsheet would run the name as a formula."""
    if not names[label].startswith(FORMULA_STARTS):
        return names[label]
    cell = str(label)
    while cell in names:  # The number would be read as the name of another class.
        cell = f"0{cell}"
    return cell
