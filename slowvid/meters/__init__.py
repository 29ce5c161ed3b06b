"""Metrics, and the meter that collects their per-sample results from all ranks.

To add a metric, subclass `Metric` and list the subclass in the config option `METRICS`.
"""

from slowvid.meters.classification import BinaryAuc, TopK
from slowvid.meters.metric import Metric, Table
from slowvid.meters.per_class import (
    AveragePrecision,
    ClassAccuracy,
    ConfusionMatrix,
    PrecisionRecall,
)

__all__ = [
    "AveragePrecision",
    "BinaryAuc",
    "ClassAccuracy",
    "ConfusionMatrix",
    "Metric",
    "PrecisionRecall",
    "Table",
    "TopK",
]
