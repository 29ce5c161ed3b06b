"""Decision thresholds: reading `MODEL.THRESHOLDS`, applying thresholds, and choosing them."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from slowvid.utils.errors import UserError, some_of
from slowvid.utils.tensors import constant
from slowvid.utils.types import Output

#: The decision threshold of a class that `MODEL.THRESHOLDS` does not list.
DEFAULT_THRESHOLD = 0.5


def thresholds_by_label(
    pairs: Sequence[Sequence[Any]], names: Sequence[str], multi_label: bool
) -> tuple[float, ...]:
    """Turn `MODEL.THRESHOLDS` into a threshold for every class.

    Args:
        pairs: The option's value: pairs of a class (its name or label) and its threshold.
        names: The class names, by label.
        multi_label: Whether the task is multi-label. If so, unlisted classes get 0.5. Otherwise one
            of two classes must be listed, and the other gets 1 minus the listed threshold.

    Returns:
        The thresholds by label, or an empty tuple if `pairs` is empty.
    """
    # Labels are accepted too, since a checkpoint with numbered classes can be given names later.
    by_number = {str(label): name for label, name in enumerate(names) if str(label) not in names}
    given = {by_number.get(str(name), str(name)): float(value) for name, value in pairs}
    if not given:
        return ()
    if unknown := given.keys() - set(names):
        raise UserError(
            f"MODEL.THRESHOLDS names {some_of(unknown)}; the classes are {some_of(names)}."
        )
    if not multi_label and (len(names) != 2 or len(given) != 1):
        raise UserError("MODEL.THRESHOLDS is for one of two classes, or for a multi-label task.")
    unlisted = DEFAULT_THRESHOLD if multi_label else 1 - sum(given.values())
    return tuple(given.get(name, unlisted) for name in names)


def with_thresholds(out: Output, thresholds: tuple[float, ...]) -> Output:
    """Return an evaluation step's output, with the value that `thresholded_scores` reads."""
    if not thresholds:
        return out
    scores = out.values["scores"]
    shifted = scores - constant(thresholds, scores.device) + DEFAULT_THRESHOLD
    return dataclasses.replace(out, values={**out.values, "thresholded_scores": shifted})


def thresholded_scores(out: Output) -> Tensor:
    """Return the N x classes scores, shifted so that every class's threshold lies at 0.5.

    Taking the argmax, or for a multi-label task comparing with 0.5, then follows the thresholds.
    Without thresholds, these are the plain scores.
    """
    return out.values.get("thresholded_scores", out.values["scores"])


def choose_threshold(
    truth: np.ndarray, scores: np.ndarray, rule: str, target: float, name: str
) -> float:
    """Choose one class's decision threshold on validation data.

    Args:
        truth: Whether each sample belongs to the class. Both values must occur.
        scores: Each sample's score for the class.
        rule: "f1" maximises F1. "precision" and "false_alarms" maximise recall, while that quantity
            meets `target`. "recall" minimises false alarms, while recall meets `target`.
        target: The value that the rule must meet.
        name: The class's name, for the error message.

    Returns:
        A threshold half-way between two neighbouring scores.
    """
    from sklearn.metrics import roc_curve  # Slow to import.

    false_alarms, recall, cuts = roc_curve(truth, scores, drop_intermediate=False)
    # The curve's first point has an infinite threshold, at which nothing is predicted.
    false_alarms, recall, cuts = false_alarms[1:], recall[1:], cuts[1:]
    true_positives = recall * truth.sum()
    predicted = true_positives + false_alarms * (~truth).sum()
    # For each rule: which thresholds meet the target, and the value to maximise among them.
    allowed, merit = {
        "f1": (np.ones(len(cuts), bool), true_positives / (predicted + truth.sum())),
        "precision": (true_positives >= (target - 1e-9) * predicted, recall),
        "recall": (recall >= target - 1e-9, -false_alarms + 1e-9 * recall),
        "false_alarms": (false_alarms <= target + 1e-9, recall),
    }[rule]
    if not allowed.any():
        raise UserError(
            f"No threshold gives {name} a {rule} of {target:g} on validation. The checkpoint is "
            "saved. Change TRAIN.THRESHOLD_TARGET, and start the same command again."
        )
    best = int(np.where(allowed, merit, -np.inf).argmax())
    return (float(cuts[best]) + float(cuts[min(best + 1, len(cuts) - 1)])) / 2
