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
from slowvid.meters.thresholds import thresholded_scores
from slowvid.utils.files import atomic_write
from slowvid.utils.types import Batch, Output

logger = logging.getLogger(__name__)


class TopK(Metric):
    """Logs the top-k error as `top<k>_err`, in percent. In a tie, the lower class index wins.

    Args:
        ks: The values of k, such as `(1, 5)`.
        accuracy: Whether to log the top-k accuracy too, as `top<k>_acc`.
    """

    in_iterations = "window"

    def __init__(self, ks: Sequence[int], accuracy: bool = False) -> None:
        self.ks, self.accuracy = ks, accuracy
        kinds = ("err", "acc") if accuracy else ("err",)
        self.field_names = [f"top{k}_{kind}" for k in ks for kind in kinds]

    def rows(self, out: Output, batch: Batch) -> dict[str, Tensor]:
        """Rank each sample's true class among its scores.

        Args:
            out: Holds `values["scores"]`, N x classes.
            batch: Holds `label`, N class indices.

        Returns:
            The column `place`, of shape N: how many classes rank ahead of the true class.
        """
        scores, label = thresholded_scores(out), batch["label"][:, None]
        true_score = scores.gather(1, label)
        is_lower_class = torch.arange(scores.shape[1], device=scores.device) < label
        # The comparisons are negated so that a NaN counts against the sample.
        is_ahead = torch.where(is_lower_class, ~(scores < true_score), ~(scores <= true_score))
        return {"place": is_ahead.sum(1)}

    def compute(self, table: Table) -> dict[str, float]:
        """Return `top<k>_err` for each k, and `top<k>_acc` if `accuracy` is set."""
        fields = {}
        for k in self.ks:
            num_correct, num_samples = int((table["place"] < k).sum()), len(table["place"])
            fields[f"top{k}_err"] = 100 * (num_samples - num_correct) / num_samples
            if self.accuracy:
                fields[f"top{k}_acc"] = 100 * num_correct / num_samples
        return fields

    def with_intervals(self, table: Table) -> dict[str, Statistic]:
        """Return a bootstrap statistic for each accuracy. The errors get no confidence interval."""
        if not self.accuracy:
            return {}
        places = table["place"].numpy()
        return {f"top{k}_acc": accuracy_of(places < k) for k in self.ks}


class BinaryAuc(WithPositiveClass):
    """Logs `auc`, the area under the ROC curve of a two-class task, from 0 to 1.

    `MODEL.POSITIVE_CLASS` names the positive class. The value is None if only one class has
    samples, or if a score is not finite.
    """

    in_iterations = "running"
    for_each_head = True

    def rows(self, out: Output, batch: Batch) -> dict[str, Tensor]:
        """Keep each sample's score for the positive class.

        Args:
            out: Holds `values["scores"]`, N x 2.
            batch: Holds `label`, N class indices.

        Returns:
            The columns `score` and `label`, each of shape N. `label` is 1 for the positive class.
        """
        score = out.values["scores"][:, self.positive].clone()
        # Labels are relative to the positive class, so that the rows in a checkpoint stay valid if
        # the resumed run names the other class as positive.
        return {"score": score, "label": (batch["label"] == self.positive).long()}

    def compute(self, table: Table) -> dict[str, float | None]:
        """Return `auc`, and log a warning if all samples have the same label."""
        if len(table["label"].unique()) < 2:
            label = self.positive if table["label"][0] else 1 - self.positive
            logger.warning(f"AUC is undefined: every sample has label {label}.")
        return self.compute_partial(table)

    def compute_partial(self, table: Table) -> dict[str, float | None]:
        """Return `auc` without the warning, since a few batches may well hold only one class."""
        from sklearn.metrics import roc_auc_score  # Slow to import.

        if len(table["label"].unique()) < 2 or not table["score"].isfinite().all():
            return {"auc": None}
        return {"auc": float(roc_auc_score(table["label"].numpy(), table["score"].numpy()))}

    def with_intervals(self, table: Table) -> dict[str, Statistic]:
        """Return the bootstrap statistic for the confidence interval of `auc`."""
        return {"auc": auc_of(table["label"].numpy() == 1, table["score"].numpy())}


class PredictionColumns(Metric):
    """Adds the labels, predictions and scores to test_predictions.csv, and logs nothing.

    Args:
        class_names: The name of each class, by label.
        pickle_name: If given, PySlowFast's pickle of `[scores, labels]` is saved under this name.
        pickle_scale: The factor by which the scores in the pickle are multiplied.
    """

    def __init__(
        self, class_names: Sequence[str], pickle_name: str = "", pickle_scale: int = 1
    ) -> None:
        self.class_names = class_names
        self.pickle_name, self.pickle_scale = pickle_name, pickle_scale

    def rows(self, out: Output, batch: Batch) -> dict[str, Tensor]:
        """Keep the `scores`, N x classes, and each sample's `label` and `prediction`."""
        scores, label = out.values["scores"], batch["label"].clone()
        prediction = self.predict(thresholded_scores(out))
        return {"scores": scores, "label": label, "prediction": prediction}

    def predict(self, scores: Tensor) -> Tensor:
        """Turn N x classes scores into the N predicted class indices."""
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
            **{f"score_{index}": column for index, column in enumerate(table["scores"].T.numpy())},
        }

    def save(self, table: Table, folder: str) -> None:
        if self.pickle_name:
            with atomic_write(os.path.join(folder, self.pickle_name)) as file:
                pickle.dump([table["scores"] * self.pickle_scale, table["label"]], file)
