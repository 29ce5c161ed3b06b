"""Metrics of regression. `scores` and `label` are both N x targets, in the units of the labels."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from slowvid.meters.metric import Metric, Table
from slowvid.meters.statistics import (
    Score,
    Statistic,
    mean_error_of,
    mean_over,
    root_mean_square_of,
    spearman_of,
)
from slowvid.utils.types import Batch, Output


class RegressionErrors(Metric):
    """Logs `mae`, `rmse` and `spearman`, each averaged over the targets.

    `target_mae`, `target_rmse` and `target_spearman` list the values of the single targets.
    """

    lower_is_better, higher_is_better = ("mae", "rmse"), ("spearman",)
    field_names = ("mae", "rmse", "spearman", "target_mae", "target_rmse", "target_spearman")

    def rows(self, out: Output, batch: Batch) -> dict[str, Tensor]:
        return {"scores": out.values["scores"], "label": batch["label"].clone()}

    def compute(self, table: Table) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        equal_weights = np.ones((1, len(table["label"])))
        for name, statistics in _by_target(table).items():
            # The rank correlation of constant outputs is undefined, and NumPy would warn.
            with warnings.catch_warnings(action="ignore"):
                values = [float(statistic(equal_weights)[0]) for statistic in statistics]
            fields[name] = _none_if_nan(float(np.mean(values)))
            fields[f"target_{name}"] = [_none_if_nan(value) for value in values]
        return fields

    def with_intervals(self, table: Table) -> dict[str, Statistic]:
        return {name: mean_over(statistics) for name, statistics in _by_target(table).items()}

    def columns(self, table: Table) -> dict[str, Sequence[Any]]:
        return {
            f"{name}_{number}": column
            for name, key in (("label", "label"), ("score", "scores"))
            for number, column in enumerate(table[key].T.numpy())
        }


def _none_if_nan(value: float) -> float | None:
    return None if math.isnan(value) else value


def _by_target(table: Table) -> dict[str, list[Score]]:
    """Return each metric's statistics, one per target."""
    truth, scores = (table[key].T.double().numpy() for key in ("label", "scores"))
    return {
        "mae": [mean_error_of(abs(errors)) for errors in scores - truth],
        "rmse": [root_mean_square_of(errors) for errors in scores - truth],
        "spearman": list(map(spearman_of, truth, scores)),
    }
