"""Parses the regression targets in a list."""

import math

import numpy as np

from slowvid.config import CfgNode
from slowvid.datasets.catalog.listing import NOT_READ, Listing
from slowvid.datasets.tables.numbers import AMBIGUOUS_NUMBER, read_number

_ADVICE = "Write a number there. To take other columns of a list, set DATA.TARGET_COLUMNS."
_AMBIGUITY_ADVICE = (
    "Its mark may separate decimals or thousands. Write it without a thousands separator, or add "
    "a 0 after its decimals."
)
# Targets become float32, so a value near its limit is treated as unreadable.
_MAX_MAGNITUDE = 1e30


def target_names(cfg: CfgNode) -> list[str]:
    """Return the names of the target columns. By default the label column is the only target."""
    return [str(name) for name in cfg.DATA.TARGET_COLUMNS] or ["label"]


def read_targets(listing: Listing) -> np.ndarray:
    """Return targets of shape (rows, targets). A bad cell is NaN, and goes to `label_problems`."""
    labels = list(listing.label_codes)
    rows = listing.targets or [[labels[code]] for code in listing.codes]
    values = [[_parse_target(cell, listing.decimal_mark) for cell in cells] for cells in rows]
    targets = np.array(values).reshape(len(rows), -1)
    for row, column in np.argwhere(np.isnan(targets)).tolist():
        cell = rows[row][column]
        if cell != NOT_READ:
            problem = f"cannot read {cell!r} as a number"
            advice = _AMBIGUITY_ADVICE if AMBIGUOUS_NUMBER.fullmatch(cell) else _ADVICE
            listing.label_problems.add(listing.at(row), problem, advice)
    return targets


def _parse_target(cell: str, decimal_mark: str) -> float:
    try:
        value = read_number(cell, decimal_mark)
    except ValueError:
        return math.nan
    return value if abs(value) < _MAX_MAGNITUDE else math.nan
