"""Reads and writes a cell that holds any number of labels, for multi-label data."""

import ast
import functools
import json
import re
from collections.abc import Sequence

from slowvid.datasets.catalog.listing import LABEL_JOINER, normalize_label
from slowvid.datasets.catalog.lists.cells import BadRow
from slowvid.datasets.tables.table import take_quoted, whole_number
from slowvid.utils.files import FORMULA_STARTS

_SEPARATORS = re.compile("[|;,]")
_BRACKETS = ("[]", "()", "{}")
# A string literal, and the comma after it if there is one.
_QUOTED_NAME = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")\s*,?""")
_ADVICE = (
    "List each class of a video once, by its name or number, as in run|jump or 0|3. A vector of "
    "zeros and ones is not read."
)


@functools.lru_cache(maxsize=1 << 14)
def read_labels(cell: str) -> str:
    """Return the labels of a cell, joined by `LABEL_JOINER`. An empty cell has none.

    The labels may be separated by bars, semicolons or commas, and numbers by spaces too. They may
    also be a JSON, Python or NumPy list, in which a name may contain those separators.

    Raises:
        BadRow: The cell repeats a label.
    """
    labels = [label for label in map(normalize_label, _split(cell.strip())) if label]
    if len(set(labels)) < len(labels):
        raise BadRow(f"{cell.strip()!r} repeats a label", _ADVICE)
    return LABEL_JOINER.join(labels)


def labels_after_path(rest: str, separators: Sequence[str]) -> str:
    """Like `read_labels`, for all the text after the path in a list without a header."""
    rest = rest.strip()
    for separator in separators:
        rest = rest.removeprefix(separator)
    quoted = take_quoted(rest)
    is_one_quoted_cell = quoted is not None and not quoted[1].strip(" ,;\t")
    return read_labels(quoted[0] if quoted and is_one_quoted_cell else rest.replace("\t", "|"))


def labels_cell(names: Sequence[str]) -> str:
    """Return a cell from which `read_labels` gets these class names."""
    cell = "|".join(names)
    reads_back = _split(cell) == list(names) and not cell.startswith(FORMULA_STARTS)
    return cell if reads_back or not names else json.dumps(list(names), ensure_ascii=False)


def _split(cell: str) -> list[str]:
    if cell == "set()":  # How Python writes an empty set.
        return []
    if cell[:1] + cell[-1:] in _BRACKETS:
        # NumPy writes ['run' 'jump'], which Python would read as the one name "runjump".
        items = _QUOTED_NAME.sub(r"\1,", cell[1:-1])
        try:
            return [str(label) for label in ast.literal_eval(f"[{items}]")]
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            cell = cell[1:-1]  # The names have no quotes, as in [run, jump].
    parts = _SEPARATORS.split(cell)
    words = " ".join(parts).split()
    return words if all(whole_number(word) is not None for word in words) else parts
