"""Takes the labels from a table that `slowvid predict` wrote, and that a user may have edited."""

from collections.abc import Mapping, Sequence

from slowvid.datasets.tables.numbers import EITHER_MARK, read_number
from slowvid.datasets.tables.table import whole_number
from slowvid.utils.errors import UserError

_DEFAULT_THRESHOLD = 0.5


def predicted_label_column(columns: Mapping[str, Sequence[str]], prefix: str, path: str) -> str:
    """Return the name of the column that holds the predicted classes, or "" if there is none.

    Args:
        columns: The cells of each column, by its name.
        prefix: What the names of a head's columns start with, or "" for a model with one head.
        path: The table, for messages.

    Raises:
        UserError: The table only numbers its classes, or the user has edited those numbers. They
            are positions in the model's list of classes, which the table does not hold.
    """
    is_multi_label = f"{prefix}predictions" in columns or f"{prefix}prediction_names" in columns
    plural = "s" if is_multi_label else ""
    numbers, names = f"{prefix}prediction{plural}", f"{prefix}prediction_name{plural}"
    if names not in columns:
        if is_multi_label:
            raise UserError(
                f"{path}: the column {numbers} numbers a model's classes, and does not name them. "
                "Write the names in a column called label, as in run|jump."
            )
        return ""
    if numbers in columns and _has_edited_numbers(columns, prefix, is_multi_label):
        raise UserError(
            f"{path}: the column {numbers} does not follow from the scores, so it may have been "
            f"edited, but only {names} is read. Correct the classes in {names}, and delete the "
            f"column {numbers}."
        )
    return names


def _has_edited_numbers(
    columns: Mapping[str, Sequence[str]], prefix: str, is_multi_label: bool
) -> bool:
    """Whether some row's class numbers are not those that its scores give, or may not be."""
    num_classes = sum(name.startswith(f"{prefix}score_") for name in columns)

    def value(name: str, row: int) -> float:
        cells = columns.get(prefix + name)
        return read_number(cells[row], EITHER_MARK) if cells else _DEFAULT_THRESHOLD

    cells = columns[f"{prefix}predictions" if is_multi_label else f"{prefix}prediction"]
    try:
        for row, cell in enumerate(cells):
            margins = [
                value(f"score_{label}", row) - value(f"threshold_{label}", row)
                for label in range(num_classes)
            ]
            if is_multi_label:
                predicted = [label for label, margin in enumerate(margins) if margin >= 0]
            else:
                predicted = [margins.index(max(margins))]
            listed = cell.strip("[]").replace(",", " ").split()
            if [whole_number(number) for number in listed] != predicted:
                return True
    except ValueError:
        return True
    return False
