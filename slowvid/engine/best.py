"""The best validation scores so far."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from slowvid.engine.evaluation import Evaluation
from slowvid.utils.errors import UserError, did_you_mean
from slowvid.utils.types import Record

# For the fields of tasks, and of metrics that state no direction.
_USUAL_WORDS = {
    **dict.fromkeys(("loss", "err", "error", "mae", "mse", "rmse"), "min"),
    **dict.fromkeys(("acc", "accuracy", "auc", "ap", "map", "precision", "recall", "f1"), "max"),
    **dict.fromkeys(("iou", "psnr", "ssim"), "max"),
}
_STATEMENTS = {"lower_is_better": "min", "higher_is_better": "max"}


class BestScores:
    """`metric` is `field` of the first set, or `set/field`; empty to choose none. A collective."""

    def __init__(
        self, metric: str, mode: str, sets: Sequence[Evaluation], patience: int = 0
    ) -> None:
        self._patience, self._since_best = patience, 0
        name, _, self.field = metric.rpartition("/")
        #: The set that decides.
        self.deciding_set = next((it for it in sets if metric and name in ("", it.name)), None)
        if metric and not self.deciding_set:
            raise UserError(f"TRAIN.BEST_METRIC: {name!r} is not in VAL.SETS.")
        metrics = self.deciding_set.meter.metrics if self.deciding_set else ()
        self._stated = {
            direction
            for statement, direction in _STATEMENTS.items()
            if any(self.field in getattr(it, statement, ()) for it in metrics)
        }
        usual = {_USUAL_WORDS[it] for it in self.field.lower().split("_") if it in _USUAL_WORDS}
        self._modes = (self._stated or usual) if mode == "auto" else {mode}
        self.lowest: dict[str, float] = {}
        #: What tells the deciding set's videos from any others.
        self.judged_on = self.deciding_set.content_hash() if self.deciding_set else ""

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.lowest, "since_best": self._since_best}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.lowest, self._since_best = dict(state["best"]), state.get("since_best", 0)

    def check_field(self, fields: Record) -> None:
        """Refuse a name that cannot work, given the fields of a validation before training."""
        # A field that a metric states may need training first, as a kNN monitor's does.
        if (self.field in fields or not self._stated) and self._value(fields) is None:
            raise UserError(
                f"TRAIN.BEST_METRIC: {self.field} is undefined on the validation set, as when "
                "that lacks a class. Add videos to it, or choose another field."
            )

    def check_direction(self) -> None:
        if self.deciding_set and len(self._modes) != 1:
            raise UserError(
                f"TRAIN.BEST_METRIC: no metric says whether a lower or a higher {self.field} is "
                "better. Set TRAIN.BEST_MODE min or max, or list the field in its metric's "
                "`lower_is_better` or `higher_is_better`."
            )

    def least_errors(self, set_name: str, fields: Record) -> Record:
        """Return `min_top1_err` and the like, this validation included."""
        errors = [name for name in fields if name.endswith("_err") and fields[name] is not None]
        for name in errors:
            self._is_lowest(f"{set_name}/{name}", fields[name])
        return {f"min_{name}": self.lowest[f"{set_name}/{name}"] for name in errors}

    def is_new_best(self, set_name: str, fields: Record) -> bool:
        if (
            not self.deciding_set
            or set_name != self.deciding_set.name
            or (value := self._value(fields)) is None
        ):
            return False
        sign = 1 if self._modes == {"min"} else -1
        is_best = self._is_lowest(f"best {sign} {set_name}/{self.field}", sign * value)
        self._since_best = 0 if is_best else self._since_best + 1
        return is_best

    @property
    def is_out_of_patience(self) -> bool:
        return 0 < self._patience <= self._since_best

    def forget_best(self) -> None:
        self.lowest = {key: it for key, it in self.lowest.items() if not key.startswith("best ")}

    def _value(self, fields: Record) -> float | None:
        numbers = [name for name, it in fields.items() if isinstance(it, int | float | None)]
        if self.field not in numbers:
            raise UserError(
                f"TRAIN.BEST_METRIC: validation has no number named {self.field!r}."
                f"{did_you_mean(self.field, numbers)} It has {', '.join(numbers)}."
            )
        return fields[self.field]

    def _is_lowest(self, key: str, value: float) -> bool:
        is_lowest = value < self.lowest.setdefault(key, math.inf)
        if is_lowest:
            self.lowest[key] = value
        return is_lowest
