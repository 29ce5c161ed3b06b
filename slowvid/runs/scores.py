"""Telling the scores in a log record from its other fields."""

import re
from typing import Any

# Fields that say where, how fast or on what a record was taken, and not how well it went.
_BOOKKEEPING = re.compile(
    r"step|epoch|iter|num_(epochs|iters|videos|skipped)|samples_(seen|per_sec(_worker)?)"
    r"|dt(_data|_net)?|eta|time_diff|gpu_mem|RAM|min_.*_err|num_(groups|folds)|.*_(low|high)"
    r"|num_(in_validation|chose_weights|chose_thresholds)"
)


def is_score(name: str, value: Any) -> bool:
    """Return whether a record's field is a number about the model, such as a loss or a metric."""
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return is_number and not _BOOKKEEPING.fullmatch(name)
