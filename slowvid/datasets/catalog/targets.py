"""The numbers that regression predicts."""

import math
import re

import numpy as np

from slowvid.config import CfgNode
from slowvid.datasets.catalog.listing import NOT_READ, Listing
from slowvid.datasets.tables.columns import number

_ADVICE = "Write a number there. To take other columns of a list, set DATA.TARGET_COLUMNS."


def target_names(cfg: CfgNode) -> list[str]:
    return [str(name) for name in cfg.DATA.TARGET_COLUMNS] or ["label"]


def read_targets(listing: Listing) -> np.ndarray:
    """Return rows x targets. Mistakes go into the listing."""
    labels = list(listing.label_codes)
    rows = listing.targets or [[labels[code]] for code in listing.codes]
    targets = np.array([list(map(_number, cells)) for cells in rows]).reshape(len(rows), -1)
    for row, column in np.argwhere(np.isnan(targets)).tolist():
        if (cell := rows[row][column]) != NOT_READ:
            listing.label_problems.add(
                listing.at(row), f"cannot read {cell!r} as a number", _ADVICE
            )
    return targets


def _number(cell: str) -> float:
    if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell):  # Its comma may mark decimals or thousands.
        return math.nan
    try:
        return value if abs(value := number(cell)) < 1e30 else math.nan
    except ValueError:
        return math.nan
