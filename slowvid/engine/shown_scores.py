"""Choosing the fields of a log record that people read, and rounding them for the console."""

import math
import re

from slowvid.config import CfgNode
from slowvid.runs.scores import is_score, is_trivial_top_5
from slowvid.utils.types import Record

_OPTIMIZER_FIELD = re.compile(r"(lr|grad_norm)(_.+)?")


def is_optimizer_field(name: str) -> bool:
    """Tell whether a field of a training record is a learning rate or a gradient norm."""
    return bool(_OPTIMIZER_FIELD.fullmatch(name))


def shown_scores(record: Record, cfg: CfgNode) -> dict[str, float]:
    """Return a record's losses and metrics, including the user's own, in the record's order.

    Args:
        record: A log record, or its fields.
        cfg: The run's config. With few classes, the top-5 scores are left out.
    """
    classes = [str(name) for name in cfg.MODEL.CLASS_NAMES], cfg.MODEL.NUM_CLASSES
    hidden = {name for name in record if is_trivial_top_5(name, cfg.TOP_K, *classes)}
    # A test has both the error and the accuracy, which say the same.
    hidden |= {f"{name[:-3]}err" for name in record if re.search(r"top\d+_acc$", name)}
    if str(record.get("_type")).startswith("train"):
        hidden |= set(filter(is_optimizer_field, record))
    return {
        name: value
        for name, value in record.items()
        if is_score(name, value) and name not in hidden
    }


def format_score(name: str, value: float | None) -> str:
    """Round a value to about eight characters. Errors and accuracies are percentages."""
    if value is None or math.isnan(value):
        return "-"
    if isinstance(value, int):
        return str(value)
    if abs(value) >= 1e5 or 0 < abs(value) < 1e-3:
        return f"{value:.2e}"
    is_percentage = re.search(r"(top\d+_(err|acc)|class_acc)$", name)
    return f"{value:.2f}" if is_percentage or abs(value) >= 100 else f"{value:.4f}"
