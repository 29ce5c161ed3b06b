"""Takes the labels from a table that `slowvid predict` wrote, and that a user may have edited."""

from collections.abc import Mapping, Sequence

from slowvid.datasets.tables.numbers import EITHER_MARK, read_number
from slowvid.datasets.tables.table import whole_number
from slowvid.utils.errors import UserError


def predicted_label_column(columns: Mapping[str, Sequence[str]], prefix: str, path: str) -> str:
    """Return the name of the column that holds the predicted classes, or "" if there is none.

    Args:
        columns: The cells of each column, by its name.
        prefix: What the names of a head's columns start with, or "" for a model with one head.
        path: The table, for messages.

    Raises:
        UserError: The user has edited the classes' numbers, and their names disagree.
    """
    numbers, names = f"{prefix}prediction", f"{prefix}prediction_name"
    if names not in columns:
        return f"{prefix}predictions" if f"{prefix}predictions" in columns else ""
    if numbers in columns and _has_edited_numbers(columns, prefix):
        pairs = set(zip(columns[numbers], columns[names], strict=True))
        if not len(pairs) == len(set(columns[numbers])) == len(set(columns[names])):
            raise UserError(
                f"{path}: the columns {numbers} and {names} disagree. Correct the classes in "
                f"{names}, and delete the column {numbers}."
            )
    return names


def _has_edited_numbers(columns: Mapping[str, Sequence[str]], prefix: str) -> bool:
    """Whether the number of some row's class is not that of its best score, or may not be."""
    num_classes = sum(name.startswith(f"{prefix}score_") for name in columns)

    def value(name: str, row: int) -> float:
        cells = columns.get(prefix + name)
        return read_number(cells[row], EITHER_MARK) if cells else 0

    try:
        for row, cell in enumerate(columns[f"{prefix}prediction"]):
            margins = [
                value(f"score_{label}", row) - value(f"threshold_{label}", row)
                for label in range(num_classes)
            ]
            if whole_number(cell) != margins.index(max(margins)):
                return True
    except ValueError:
        return True
    return False
