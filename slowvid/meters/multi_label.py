"""Metrics of multi-label classification. `scores` and `label` are both N x classes."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from slowvid.meters.classification import PredictionColumns
from slowvid.meters.metric import Metric, Table
from slowvid.meters.statistics import Statistic, average_precision_of, mean_over
from slowvid.meters.thresholds import DEFAULT_THRESHOLD
from slowvid.utils.types import Batch, Output

logger = logging.getLogger(__name__)


class MultiLabelMap(Metric):
    """Logs `map`: scikit-learn's average precision, averaged over the classes with a positive."""

    field_names = ("map",)

    def rows(self, out: Output, batch: Batch) -> dict[str, Tensor]:
        return {"scores": out.values["scores"], "label": batch["label"] > 0}

    def compute(self, table: Table) -> dict[str, float | None]:
        fields = self.compute_partial(table)
        if fields["map"] is None:
            logger.warning("mAP is undefined: no video has a label.")
        return fields

    def compute_partial(self, table: Table) -> dict[str, float | None]:
        from sklearn.metrics import average_precision_score  # Takes a second to import.

        columns = zip(table["label"].T.numpy(), table["scores"].T.numpy(), strict=True)
        precisions = [
            average_precision_score(truth, scores) for truth, scores in columns if truth.any()
        ]
        return {"map": float(np.mean(precisions)) if precisions else None}

    def with_intervals(self, table: Table) -> dict[str, Statistic]:
        columns = zip(table["label"].T.numpy(), table["scores"].T.numpy(), strict=True)
        by_class = [average_precision_of(truth, scores) for truth, scores in columns if truth.any()]
        return {"map": mean_over(by_class)} if by_class else {}


class MultiLabelPredictions(PredictionColumns):
    """The columns of test_predictions.csv for a multi-label task.

    `predictions` lists the classes whose score reaches the class's threshold.
    """

    def predict(self, scores: Tensor) -> Tensor:
        return scores >= DEFAULT_THRESHOLD

    def columns(self, table: Table) -> dict[str, Sequence[Any]]:
        return {
            "labels": _class_lists(table["label"] > 0),
            "predictions": _class_lists(table["prediction"]),
            **{f"score_{label}": column for label, column in enumerate(table["scores"].T.numpy())},
        }


def _class_lists(multi_hot: Tensor) -> list[str]:
    """Turn each row of an N x classes boolean tensor into text such as "[0, 3]"."""
    return [str(np.flatnonzero(row).tolist()) for row in multi_hot.numpy()]
