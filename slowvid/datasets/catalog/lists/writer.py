"""Writing videos of a catalog as a list that reads back the same."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from slowvid.datasets.catalog import Catalog
from slowvid.datasets.catalog.lists.cells import TO_THE_END
from slowvid.utils.files import FORMULA_STARTS, write_csv


class ListRow(NamedTuple):
    #: What to write as the path.
    path: str
    catalog: Catalog
    number: int
    #: None for no column.
    group: str | None = None


def write_list(path: str, rows: Sequence[ListRow], names: Sequence[str]) -> None:
    """`names` are those of the classes, or of the targets."""
    has_targets = any(row.catalog.targets is not None for row in rows)
    has_spans = any(row.catalog.span(row.number) for row in rows)
    has_groups = any(row.group is not None for row in rows)
    cells = [*(_label_cell(label, names) for label in range(len(names))), ""]

    def cells_of(row: ListRow) -> list[Any]:
        catalog, span = row.catalog, row.catalog.span(row.number)
        label: list[Any] = [cells[catalog.label(row.number)]] if names else []
        label = label if catalog.targets is None else list(catalog.targets[row.number])
        times = (span[0], span[1] or TO_THE_END) if span else ("", "") * has_spans
        return [row.path, *label, *times, *[row.group] * has_groups]

    labels = names if has_targets else ["label"] * bool(names)
    header = ["path", *labels, *["start", "end"] * has_spans, *["group"] * has_groups]
    write_csv(path, header, map(cells_of, rows))


def _label_cell(label: int, names: Sequence[str]) -> str:
    """Return the class's name, or its number if a spreadsheet would run the name as a formula."""
    if not names[label].startswith(FORMULA_STARTS):
        return names[label]
    cell = str(label)
    while cell in names:  # As a name, it would mean another class.
        cell = f"0{cell}"
    return cell
