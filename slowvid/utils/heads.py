"""The heads of a model that predicts several label columns, such as a verb and a noun.

Such a model has one row of scores, in which the heads' classes follow one another. A class is named
"HEAD=CLASS", as in "verb=cut", so the list of class names alone describes the heads.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple


class LabelHead(NamedTuple):
    """One head of a model that predicts several label columns.

    Attributes:
        name: The name of its label column, such as "verb".
        class_names: Its classes, such as ["cut", "wash"].
        start: The position of its first class among all scores of the model.
    """

    name: str
    class_names: Sequence[str]
    start: int

    @property
    def outputs(self) -> slice:
        """The head's columns in a tensor of scores or labels, as a slice."""
        return slice(self.start, self.start + len(self.class_names))


def full_class_name(head: str, class_name: str) -> str:
    """Return the name that a head's class has among all classes of the model."""
    return f"{head}={class_name}"


def head_name_of(class_name: str) -> str:
    """Return the head in a `full_class_name`."""
    return class_name.partition("=")[0]


def heads_in(class_names: Sequence[str]) -> list[LabelHead]:
    """Return the heads that a model's full class names describe, in order."""
    heads, start = [], 0
    for head, full_names in itertools.groupby(class_names, key=head_name_of):
        own_names = [name.partition("=")[2] for name in full_names]
        heads.append(LabelHead(head, own_names, start))
        start += len(own_names)
    return heads
