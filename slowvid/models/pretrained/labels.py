"""The class names of a published classifier."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

# What transformers calls a class that was given no name.
_PLACEHOLDER = re.compile(r"LABEL_\d+")

#: A list of names, or a mapping from label numbers to names, or from names to label numbers.
NameTable = Sequence[Any] | Mapping[Any, Any] | None


def names_by_label(count: int, *tables: NameTable) -> list[str]:
    """Return a name for each of `count` labels, from the first of `tables` that names any class.

    A class without a name is called by its number, as everywhere in slowvid.
    """
    names: dict[int, str] = {}
    for table in tables:
        names = _real_names(table)
        if names:
            break
    if unknown := sorted(names.keys() - range(count)):
        raise ValueError(
            f"its config.json names a class {unknown[0]}, but its labels run from 0 to {count - 1}."
        )
    return [names.get(label, str(label)) for label in range(count)]


def _real_names(table: NameTable) -> dict[int, str]:
    """Return a mapping from labels to names, without the placeholders of `transformers`."""
    pairs = list(table.items() if isinstance(table, Mapping) else enumerate(table or ()))
    if not all(str(label).isdecimal() for label, _ in pairs):
        # The table maps names to labels.
        pairs = [(label, name) for name, label in pairs]
    return {int(label): str(name) for label, name in pairs if not _PLACEHOLDER.fullmatch(str(name))}
