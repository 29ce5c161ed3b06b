"""The scores from which classes are predicted: reading them, and choosing them."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from slowvid.utils.errors import UserError, some_of
from slowvid.utils.tensors import constant
from slowvid.utils.types import Output

USUAL = 0.5


def thresholds_by_label(
    pairs: Sequence[Sequence[Any]], names: Sequence[str], multi_label: bool
) -> tuple[float, ...]:
    """Read `MODEL.THRESHOLDS`. Of two classes, the one further above its own wins."""
    # A label stands for its class, since weights with numbered classes can be given names later.
    by_number = {str(label): name for label, name in enumerate(names) if str(label) not in names}
    given = {by_number.get(str(name), str(name)): float(value) for name, value in pairs}
    if unknown := given.keys() - set(names):
        raise UserError(
            f"MODEL.THRESHOLDS names {some_of(unknown)}; the classes are {some_of(names)}."
        )
    if given and not multi_label and (len(names), len(given)) != (2, 1):
        raise UserError(
            "MODEL.THRESHOLDS is for one of two classes, or for several labels to a video."
        )
    rest = USUAL if multi_label else 1 - sum(given.values())
    return tuple(given.get(name, rest) for name in names) if given else ()


def with_thresholds(out: Output, thresholds: tuple[float, ...]) -> Output:
    """Return an evaluation step's output with the values that `deciding` reads."""
    if not thresholds:
        return out
    scores = out.values["scores"]
    moved = scores - constant(thresholds, scores.device) + USUAL
    return dataclasses.replace(out, values={**out.values, "deciding": moved})


def deciding(out: Output) -> Tensor:
    """Return the scores, moved so that the usual rule for a prediction follows the thresholds."""
    return out.values.get("deciding", out.values["scores"])


def choose_threshold(
    truth: np.ndarray, scores: np.ndarray, rule: str, target: float, name: str
) -> float:
    """Return a threshold half-way between two of the scores. `truth` must have both values."""
    from sklearn.metrics import roc_curve  # Slow to import.

    false_alarms, recall, cuts = (
        it[1:] for it in roc_curve(truth, scores, drop_intermediate=False)
    )
    right, wrong = recall * truth.sum(), false_alarms * (~truth).sum()
    allowed, merit = {
        "f1": (cuts == cuts, right / (right + wrong + truth.sum())),
        "precision": (right >= (target - 1e-9) * (right + wrong), recall),
        "recall": (recall >= target - 1e-9, -false_alarms + 1e-9 * recall),
        "false_alarms": (false_alarms <= target + 1e-9, recall),
    }[rule]
    if not allowed.any():
        raise UserError(
            f"No threshold gives {name} a {rule} of {target:g} on validation. The weights are "
            "saved. Change TRAIN.THRESHOLD_TARGET, and start the same command again."
        )
    best = int(np.where(allowed, merit, -np.inf).argmax())
    return (float(cuts[best]) + float(cuts[min(best + 1, len(cuts) - 1)])) / 2
