"""Per-class metrics of single-label classification.

The metrics take no arguments, so the config option `METRICS` can name them. They read
`out.values["scores"]`, N x classes, and `batch["label"]`, N class indices. A log field that starts
with `class_` is a list indexed by label, with None where the value is undefined.
"""

import math
from typing import Any

import torch
from torch import Tensor

from slowvid.meters.metric import Metric, Table
from slowvid.meters.positive import WithPositiveClass
from slowvid.meters.statistics import Statistic, balanced_accuracy_of, ratio_of
from slowvid.meters.thresholds import thresholded_scores
from slowvid.utils.errors import UserError
from slowvid.utils.types import Batch, Output

#: With two classes, these fields describe the positive class and are not means over the classes.
POSITIVE_CLASS_FIELDS = ("precision", "recall", "f1", "ap")


class _PredictionMetric(Metric):
    """Base class of the metrics that need only each sample's label and predicted class."""

    for_each_head = True

    def rows(self, out: Output, batch: Batch) -> dict[str, Tensor]:
        """Keep each sample's label and predicted class.

        Args:
            out: Holds `values["scores"]`, N x classes.
            batch: Holds `label`, N class indices.

        Returns:
            The columns `label`, `prediction` and `classes` (the class count), each of shape N.
        """
        scores, label = _scores_and_labels(self, out, batch)
        classes = torch.full_like(label, scores.shape[1])
        return {"label": label, "prediction": thresholded_scores(out).argmax(1), "classes": classes}


class ConfusionMatrix(_PredictionMetric):
    """Logs `confusion_matrix`, for single-label classification.

    Entry [i][j] is the number of samples with the label i that were predicted as class j.
    """

    field_names = ("confusion_matrix",)

    def compute(self, table: Table) -> dict[str, Any]:
        """Return `confusion_matrix` as nested lists, classes x classes."""
        classes = int(table["classes"][0])
        cells = (table["label"] * classes + table["prediction"]).bincount(minlength=classes**2)
        return {"confusion_matrix": cells.view(classes, classes).tolist()}


class ClassAccuracy(_PredictionMetric):
    """Logs the accuracy of each class in percent, for single-label classification.

    `class_acc` lists the accuracies by label, with None for a class without samples.
    `mean_class_acc`, the balanced accuracy, is their mean over the classes that have samples.
    """

    def compute(self, table: Table) -> dict[str, Any]:
        """Return `mean_class_acc` and `class_acc`."""
        correct, present, _ = _counts_by_class(table)
        accuracy = 100 * correct / present
        return {"mean_class_acc": float(accuracy.nanmean()), "class_acc": _nan_to_none(accuracy)}

    def with_intervals(self, table: Table) -> dict[str, Statistic]:
        """Return the bootstrap statistic for the confidence interval of `mean_class_acc`."""
        labels, is_correct = table["label"].numpy(), (table["label"] == table["prediction"]).numpy()
        return {"mean_class_acc": balanced_accuracy_of(labels, is_correct)}


class PrecisionRecall(_PredictionMetric, WithPositiveClass):
    """Logs `precision`, `recall` and `f1` from 0 to 1, for single-label classification.

    With two classes, the three fields describe the class that `MODEL.POSITIVE_CLASS` names. With
    more, they are macro averages over the classes that were present or predicted. As in
    scikit-learn, an undefined value counts as 0 in these fields.

    `class_precision`, `class_recall` and `class_f1` list the values by label, with None where a
    value is undefined.
    """

    field_names = ("precision", "recall", "f1", "class_precision", "class_recall", "class_f1")

    def compute(self, table: Table) -> dict[str, Any]:
        """Return the fields above, and with two classes the name of the `positive_class`."""
        correct, present, predicted = _counts_by_class(table)
        fields: dict[str, Any] = {}
        averaged_classes: list[int] | Tensor
        if len(correct) == 2:
            averaged_classes = [self.positive]
            fields["positive_class"] = self.positive_name
        else:
            averaged_classes = present + predicted > 0
        denominators = {"precision": predicted, "recall": present, "f1": (present + predicted) / 2}
        for name, denominator in denominators.items():
            by_class = correct / denominator
            fields[name] = float(by_class[averaged_classes].nan_to_num().mean())
            fields[f"class_{name}"] = _nan_to_none(by_class)
        return fields

    def with_intervals(self, table: Table) -> dict[str, Statistic]:
        """Return bootstrap statistics for the three scores, but only if there are two classes."""
        if table["classes"][0] != 2:
            return {}
        present = (table["label"] == self.positive).double().numpy()
        predicted = (table["prediction"] == self.positive).double().numpy()
        true_positives = present * predicted
        denominators = {"precision": predicted, "recall": present, "f1": (present + predicted) / 2}
        return {name: ratio_of(true_positives, values) for name, values in denominators.items()}


class AveragePrecision(WithPositiveClass):
    """Logs the average precision from 0 to 1, for single-label classification.

    `class_ap` lists each class's one-vs-rest average precision, with None for a class without
    samples. With two classes, `ap` is the value of the class that `MODEL.POSITIVE_CLASS` names.
    With more, `ap` is the mean over the classes that have samples.
    """

    for_each_head = True

    def rows(self, out: Output, batch: Batch) -> dict[str, Tensor]:
        """Keep each sample's scores and label.

        Args:
            out: Holds `values["scores"]`, N x classes.
            batch: Holds `label`, N class indices.

        Returns:
            The columns `scores`, N x classes, and `label`, of shape N.
        """
        scores, label = _scores_and_labels(self, out, batch)
        return {"scores": scores, "label": label}

    def compute(self, table: Table) -> dict[str, Any]:
        """Return `ap` and `class_ap`, whose values are None if any score is not finite."""
        from sklearn.metrics import average_precision_score  # Slow to import.

        scores, label = table["scores"].float(), table["label"]
        values = torch.full(scores.shape[1:], math.nan, dtype=torch.float64)
        if scores.isfinite().all():
            for index in label.unique().tolist():
                is_of_class = (label == index).numpy()
                values[index] = average_precision_score(is_of_class, scores[:, index].numpy())
        fields: dict[str, Any] = {}
        if len(values) == 2:
            fields["positive_class"] = self.positive_name
            overall = float(values[self.positive])
        else:
            overall = float(values.nanmean())
        fields["ap"] = None if math.isnan(overall) else overall
        fields["class_ap"] = _nan_to_none(values)
        return fields


def _scores_and_labels(metric: Metric, out: Output, batch: Batch) -> tuple[Tensor, Tensor]:
    scores, label = out.values.get("scores"), batch.get("label")
    if not (isinstance(scores, Tensor) and isinstance(label, Tensor) and label.dim() == 1):
        raise UserError(
            f"METRICS: {type(metric).__name__} is for tasks that give each sample one label and "
            "a score for each class. Remove it."
        )
    return scores, label.clone()


def _counts_by_class(table: Table) -> list[Tensor]:
    """Return three counts per class: correct predictions, true samples, and all predictions."""
    label, prediction, classes = table["label"], table["prediction"], int(table["classes"][0])
    selections = (label[label == prediction], label, prediction)
    return [labels.bincount(minlength=classes).double() for labels in selections]


def _nan_to_none(values: Tensor) -> list[float | None]:
    return [None if math.isnan(value) else value for value in values.tolist()]
