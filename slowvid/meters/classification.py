"""Metrics of single-label classification. They read `out.values["scores"]` and `batch["label"]`."""

import logging
import os
import pickle
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from slowvid.meters.metric import Metric, Table
from slowvid.meters.positive import WithPositiveClass
from slowvid.meters.statistics import Statistic, accuracy_of, auc_of
from slowvid.meters.thresholds import deciding
from slowvid.utils.files import atomic_write
from slowvid.utils.types import Batch, Output

logger = logging.getLogger(__name__)


class TopK(Metric):
    """Top-k errors in percent, and accuracies if asked. Of equal scores the lower class wins."""

    in_iterations = "window"

    def __init__(self, ks: Sequence[int], accuracy: bool = False) -> None:
        self.ks, self.accuracy = ks, accuracy
        kinds = ("err", "acc") if accuracy else ("err",)
        self.field_names = [f"top{k}_{kind}" for k in ks for kind in kinds]

    def rows(self, out: Output, batch: Batch) -> dict[str, Tensor]:
        scores, label = deciding(out), batch["label"][:, None]
        own = scores.gather(1, label)
        is_lower_class = torch.arange(scores.shape[1], device=scores.device) < label
        # Negated, so that a NaN counts against the sample.
        ahead = torch.where(is_lower_class, ~(scores < own), ~(scores <= own))
        return {"place": ahead.sum(1)}

    def compute(self, table: Table) -> dict[str, float]:
        fields = {}
        for k in self.ks:
            right, count = int((table["place"] < k).sum()), len(table["place"])
            fields[f"top{k}_err"] = 100 * (count - right) / count
            if self.accuracy:
                fields[f"top{k}_acc"] = 100 * right / count
        return fields

    def with_intervals(self, table: Table) -> dict[str, Statistic]:
        ks, places = self.ks if self.accuracy else (), table["place"].numpy()
        return {f"top{k}_acc": accuracy_of(places < k) for k in ks}


class BinaryAuc(WithPositiveClass):
    """The area under the ROC curve of the positive class's score; None if a class is absent."""

    in_iterations = "running"

    def rows(self, out: Output, batch: Batch) -> dict[str, Tensor]:
        score = out.values["scores"][:, self.positive].clone()
        # 1 for the positive class, so that saved rows hold if a resumed run names the other.
        return {"score": score, "label": (batch["label"] == self.positive).long()}

    def compute(self, table: Table) -> dict[str, float | None]:
        if len(table["label"].unique()) < 2:
            label = self.positive if table["label"][0] else 1 - self.positive
            logger.warning(f"AUC is undefined: every sample has label {label}.")
        return self.compute_partial(table)

    def compute_partial(self, table: Table) -> dict[str, float | None]:
        from sklearn.metrics import roc_auc_score  # Takes a second, which other runs are spared.

        if len(table["label"].unique()) < 2 or not table["score"].isfinite().all():
            return {"auc": None}
        return {"auc": float(roc_auc_score(table["label"].numpy(), table["score"].numpy()))}

    def with_intervals(self, table: Table) -> dict[str, Statistic]:
        return {"auc": auc_of(table["label"].numpy() == 1, table["score"].numpy())}


class PredictionColumns(Metric):
    """Logs nothing, and gives test_predictions.csv its columns.

    With `pickle_name` it also writes PySlowFast's file, whose scores are `pickle_scale` times ours.
    """

    def __init__(
        self, class_names: Sequence[str], pickle_name: str = "", pickle_scale: int = 1
    ) -> None:
        self.class_names = class_names
        self.pickle_name, self.pickle_scale = pickle_name, pickle_scale

    def rows(self, out: Output, batch: Batch) -> dict[str, Tensor]:
        scores, label = out.values["scores"], batch["label"].clone()
        return {"scores": scores, "label": label, "prediction": self.predict(deciding(out))}

    def predict(self, scores: Tensor) -> Tensor:
        return scores.argmax(1)

    def compute(self, table: Table) -> dict[str, float]:
        return {}

    def columns(self, table: Table) -> dict[str, Sequence[Any]]:
        labels, predictions = table["label"].tolist(), table["prediction"].tolist()
        return {
            "label": labels,
            "prediction": predictions,
            "label_name": [self.class_names[label] for label in labels],
            "prediction_name": [self.class_names[label] for label in predictions],
            **{f"score_{c}": column for c, column in enumerate(table["scores"].T.numpy())},
        }

    def save(self, table: Table, folder: str) -> None:
        if self.pickle_name:
            with atomic_write(os.path.join(folder, self.pickle_name)) as file:
                pickle.dump([table["scores"] * self.pickle_scale, table["label"]], file)
