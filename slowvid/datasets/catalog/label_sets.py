"""Finds the classes and targets of rows with several labels: multi-label data, or several heads."""

import numpy as np

from slowvid.config.defaults.heads import class_name_problem
from slowvid.datasets.catalog.classes import Classes, numbers_as_names
from slowvid.datasets.catalog.listing import LABEL_JOINER, Listing
from slowvid.datasets.tables.table import whole_number
from slowvid.utils.errors import UserError, some_of
from slowvid.utils.heads import head_name_of


def multi_hot(classes: Classes, listing: Listing) -> np.ndarray:
    """Return a boolean array of rows x classes. Unknown labels go to `listing.label_problems`."""
    if listing.from_folders:  # A video outside the class folders is a mistake.
        return classes.label_rows(listing)[:, None] == np.arange(len(classes.names))
    single_labels, rows = listing.with_row_per_label()
    if listing.names and not single_labels.names:
        advice = "Write the labels after each path, or in a column named `label`, as in run|jump."
        listing.label_problems.add(listing.source, "no row has a label", advice)
    # Any other vector of zeros and ones repeats a label, and is refused when its cell is read.
    if set(listing.label_codes) == {LABEL_JOINER.join("01"), LABEL_JOINER.join("10")}:
        advice = "Write the name or number of each video's class. One-hot vectors are not read."
        listing.label_problems.add(listing.source, "every row has the labels 0 and 1", advice)
    labels = classes.label_rows(single_labels)
    targets = np.zeros((len(listing.names), len(classes.names)), bool)
    targets[rows[labels >= 0], labels[labels >= 0]] = True
    return targets


def merge_repeated_rows(targets: np.ndarray, first_row_of: np.ndarray) -> None:
    """Give the first row of each video, in place, the labels of all its rows."""
    np.logical_or.at(targets, first_row_of, targets.copy())


def require_every_number_used(classes: Classes, single_labels: Listing) -> None:
    """Raise an error if classes were counted from a number that may be no label at all."""
    used = {classes.index(label) for label in single_labels.label_codes}
    unused = [name for label, name in enumerate(classes.names) if label not in used]
    if unused and classes.names == numbers_as_names(len(classes.names)):
        raise UserError(
            f"The labels in {single_labels.source} run up to {classes.names[-1]}, but no row has "
            f"{some_of(unused)}. If a number is something else, such as a count of frames, give "
            "the list a header, such as `path frames label`. If all are labels, set "
            f"MODEL.NUM_CLASSES {len(classes.names)}."
        )


def grouped_by_head(classes: Classes, columns: list[str], sorts_numbers: bool) -> Classes:
    """Order classes such as "verb=cut" by their label column, and check that each head has some.

    With `sorts_numbers`, a head's classes that are numbers come in ascending order.
    """

    def position(name: str) -> tuple[int, int]:
        head = head_name_of(name)
        number = whole_number(name.removeprefix(f"{head}=")) if sorts_numbers else None
        return columns.index(head) if head in columns else -1, -1 if number is None else number

    names = sorted(classes.names, key=position)
    if problem := class_name_problem(columns, names):
        raise UserError(f"By {classes.origin}: {problem}")
    return Classes(names, classes.origin)
