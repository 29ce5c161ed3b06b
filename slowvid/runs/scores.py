"""Telling the scores in a log record from its other fields."""

import re
from collections.abc import Sequence
from typing import Any

from slowvid.utils.heads import heads_in

# Fields that say where, how fast or on what a record was taken, and not how well it went.
_BOOKKEEPING = re.compile(
    r"step|epoch|iter|num_(epochs|iters|videos|skipped)|samples_(seen|per_sec(_worker)?)"
    r"|dt(_data|_net)?|eta|time_diff|gpu_mem|RAM|min_.*_err|num_(groups|folds)|.*_(low|high)"
    r"|num_(in_validation|chose_weights|chose_thresholds)"
)
_DEFAULT_TOP_K = [1, 5]
# With fewer classes than this, guessing gets most videos right among its top five.
_MIN_CLASSES_FOR_TOP_5 = 10


def is_score(name: str, value: Any) -> bool:
    """Return whether a record's field is a number about the model, such as a loss or a metric."""
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return is_number and not _BOOKKEEPING.fullmatch(name)


def is_trivial_top_5(
    name: str, top_k: Sequence[int] | None, class_names: Sequence[str], num_classes: int
) -> bool:
    """Tell whether a field is a top-5 score of so few classes that it is not worth showing.

    Args:
        name: The field's name, which may start with the name of a head.
        top_k: `TOP_K`, or None for its default. Scores that the user has asked for are all shown.
        class_names: The model's classes. If this is empty, `num_classes` counts.
        num_classes: `MODEL.NUM_CLASSES`, or 0 if it is not known.
    """
    top5 = re.fullmatch(r"(?:(.+)_)?top5_(acc|err)", name)
    if not top5 or list(top_k or _DEFAULT_TOP_K) != _DEFAULT_TOP_K:
        return False
    head_sizes = {head.name: len(head.class_names) for head in heads_in(class_names)}
    return 0 < (head_sizes.get(top5[1]) or len(class_names) or num_classes) < _MIN_CLASSES_FOR_TOP_5
