"""Metrics, and the meter that collects their per-sample results from all ranks.

To add a metric, subclass `Metric` and list the subclass in the config option `METRICS`.
"""

from slowvid.meters.classification import BinaryAuc, PredictionColumns, TopK
from slowvid.meters.heads import JointAccuracy, PerHead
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
    "JointAccuracy",
    "Metric",
    "PerHead",
    "PrecisionRecall",
    "PredictionColumns",
    "Table",
    "TopK",
]
