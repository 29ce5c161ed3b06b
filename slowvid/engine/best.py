"""Tracking the best validation scores, for the best checkpoint and for early stopping."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from slowvid.engine.evaluation import Evaluation
from slowvid.utils.errors import UserError, did_you_mean
from slowvid.utils.types import Record

# If no metric says whether a field should be low or high, these words in its name decide.
_MODE_OF_WORD = {
    **dict.fromkeys(("loss", "err", "error", "mae", "mse", "rmse"), "min"),
    **dict.fromkeys(("acc", "accuracy", "auc", "ap", "map", "precision", "recall", "f1"), "max"),
    **dict.fromkeys(("iou", "psnr", "ssim"), "max"),
}


class BestScores:
    """Decides whether a validation is the best so far. All ranks must construct it together.

    Args:
        metric: `TRAIN.BEST_METRIC`: `FIELD` of the first set, or `SET/FIELD`. If it is empty, no
            validation counts as the best.
        mode: `TRAIN.BEST_MODE`: "min", "max" or "auto".
        sets: The validation sets.
        patience: The number of validations without a new best that ends training, or 0.
    """

    def __init__(
        self, metric: str, mode: str, sets: Sequence[Evaluation], patience: int = 0
    ) -> None:
        self._patience = patience
        self._validations_since_best = 0
        set_name, _, self.field = metric.rpartition("/")
        #: The validation set whose scores choose the best checkpoint.
        self.deciding_set = _find_set(set_name, sets) if metric else None
        metrics = self.deciding_set.meter.metrics if self.deciding_set else ()
        self._declared_modes = _modes_declared_by(metrics, self.field)
        #: A valid config leaves exactly one of "min" and "max" here; see `check_direction`.
        self._modes = {mode}
        if mode == "auto":
            self._modes = best_modes(metrics, self.field)
        #: The lowest value of each tracked score. A score that should be high is negated.
        self.lowest: dict[str, float] = {}
        #: The hash of the deciding set, which the best checkpoint stores.
        self.judged_on = self.deciding_set.content_hash() if self.deciding_set else ""

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.lowest, "since_best": self._validations_since_best}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.lowest = dict(state["best"])
        self._validations_since_best = state.get("since_best", 0)

    def check_field(self, fields: Record) -> None:
        """Raise an error if a validation before training shows that the field cannot be used."""
        if self._declared_modes and self.field not in fields:
            return  # A metric's field may appear only after training, as a kNN monitor's does.
        if self._value(fields) is None:
            raise UserError(
                f"TRAIN.BEST_METRIC: {self.field} is undefined on the validation set, as when "
                "that lacks a class. Add videos to it, or choose another field."
            )

    def check_direction(self) -> None:
        """Raise an error if it is unclear whether the field should be low or high."""
        if self.deciding_set and len(self._modes) != 1:
            raise UserError(
                f"TRAIN.BEST_METRIC: no metric says whether a lower or a higher {self.field} is "
                "better. Set TRAIN.BEST_MODE min or max, or list the field in its metric's "
                "`lower_is_better` or `higher_is_better`."
            )

    def update_min_errors(self, set_name: str, fields: Record) -> Record:
        """Take in a validation's errors, and return the lowest so far, such as `min_top1_err`."""
        min_errors = {}
        for name, value in fields.items():
            if name.endswith("_err") and value is not None:
                self._update_lowest(f"{set_name}/{name}", value)
                min_errors[f"min_{name}"] = self.lowest[f"{set_name}/{name}"]
        return min_errors

    def update_best(self, set_name: str, fields: Record) -> bool:
        """Take in a validation's fields, and tell whether they are the best so far."""
        if not self.deciding_set or set_name != self.deciding_set.name:
            return False
        value = self._value(fields)
        if value is None:
            return False
        sign = 1 if self._modes == {"min"} else -1
        is_best = self._update_lowest(f"best {sign} {set_name}/{self.field}", sign * value)
        self._validations_since_best = 0 if is_best else self._validations_since_best + 1
        return is_best

    @property
    def is_out_of_patience(self) -> bool:
        return 0 < self._patience <= self._validations_since_best

    def forget_best(self) -> None:
        """Let the next validation be the best. The `min_*_err` fields are kept."""
        self.lowest = {
            key: value for key, value in self.lowest.items() if not key.startswith("best ")
        }

    def _value(self, fields: Record) -> float | None:
        """Return the deciding field's value, or None if it is undefined in this validation."""
        numeric = [name for name, value in fields.items() if isinstance(value, int | float | None)]
        if self.field not in numeric:
            raise UserError(
                f"TRAIN.BEST_METRIC: validation has no number named {self.field!r}."
                f"{did_you_mean(self.field, numeric)} It has {', '.join(numeric)}."
            )
        return fields[self.field]

    def _update_lowest(self, key: str, value: float) -> bool:
        """Keep `value` if it is the lowest so far for `key`, and tell whether it is."""
        is_lowest = value < self.lowest.setdefault(key, math.inf)
        if is_lowest:
            self.lowest[key] = value
        return is_lowest


def best_modes(metrics: Sequence[object], field: str) -> set[str]:
    """Return {"min"} or {"max"} if the metrics, or else the field's name, say which is better."""
    return _modes_declared_by(metrics, field) or _modes_suggested_by_name(field)


def _find_set(name: str, sets: Sequence[Evaluation]) -> Evaluation:
    """Return the set with this name, or the first set if the name is empty."""
    for evaluation in sets:
        if name in ("", evaluation.name):
            return evaluation
    raise UserError(f"TRAIN.BEST_METRIC: {name!r} is not in VAL.SETS.")


def _modes_declared_by(metrics: Sequence[object], field: str) -> set[str]:
    modes = set()
    for metric in metrics:
        if field in getattr(metric, "lower_is_better", ()):
            modes.add("min")
        if field in getattr(metric, "higher_is_better", ()):
            modes.add("max")
    return modes


def _modes_suggested_by_name(field: str) -> set[str]:
    return {_MODE_OF_WORD[word] for word in field.lower().split("_") if word in _MODE_OF_WORD}
