"""Parses the regression targets in a list."""

import math
import re

import numpy as np

from slowvid.config import CfgNode
from slowvid.datasets.catalog.listing import NOT_READ, Listing
from slowvid.datasets.tables.columns import parse_number

_ADVICE = "Write a number there. To take other columns of a list, set DATA.TARGET_COLUMNS."
# In 1,234 the comma may mark decimals or thousands.
_AMBIGUOUS_COMMA = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
# Targets become float32, so a value near its limit is treated as unreadable.
_MAX_MAGNITUDE = 1e30


def target_names(cfg: CfgNode) -> list[str]:
    """Return the names of the target columns. By default the label column is the only target."""
    return [str(name) for name in cfg.DATA.TARGET_COLUMNS] or ["label"]


def read_targets(listing: Listing) -> np.ndarray:
    """Return targets of shape (rows, targets). A bad cell is NaN, and goes to `label_problems`."""
    labels = list(listing.label_codes)
    rows = listing.targets or [[labels[code]] for code in listing.codes]
    values = [[_parse_target(cell) for cell in cells] for cells in rows]
    targets = np.array(values).reshape(len(rows), -1)
    for row, column in np.argwhere(np.isnan(targets)).tolist():
        cell = rows[row][column]
        if cell != NOT_READ:
            problem = f"cannot read {cell!r} as a number"
            listing.label_problems.add(listing.at(row), problem, _ADVICE)
    return targets


def _parse_target(cell: str) -> float:
    if _AMBIGUOUS_COMMA.fullmatch(cell):
        return math.nan
    try:
        value = parse_number(cell)
    except ValueError:
        return math.nan
    return value if abs(value) < _MAX_MAGNITUDE else math.nan
