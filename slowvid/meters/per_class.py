"""Metrics by class, for one label to a sample. They take no arguments, so `METRICS` can name them.

A field that starts with `class_` is a list by label, with None where the value is undefined.
"""

import math
from typing import Any

import torch
from torch import Tensor

from slowvid.meters.metric import Metric, Table
from slowvid.meters.positive import WithPositiveClass
from slowvid.meters.statistics import Statistic, ratio_of
from slowvid.meters.thresholds import deciding
from slowvid.utils.errors import UserError
from slowvid.utils.types import Batch, Output

#: The fields that, of two classes, are the positive one's alone.
OF_ONE_CLASS = ("precision", "recall", "f1", "ap")


class _OfPredictions(Metric):
    def rows(self, out: Output, batch: Batch) -> dict[str, Tensor]:
        scores, label = _scores_and_labels(self, out, batch)
        classes = torch.full_like(label, scores.shape[1])
        return {"label": label, "prediction": deciding(out).argmax(1), "classes": classes}


class ConfusionMatrix(_OfPredictions):
    """`confusion_matrix`: counts, with a row for each label and a column for each prediction."""

    field_names = ("confusion_matrix",)

    def compute(self, table: Table) -> dict[str, Any]:
        classes = int(table["classes"][0])
        cells = (table["label"] * classes + table["prediction"]).bincount(minlength=classes**2)
        return {"confusion_matrix": cells.view(classes, classes).tolist()}


class ClassAccuracy(_OfPredictions):
    """`class_acc`, and `mean_class_acc` over the classes that have samples. In percent."""

    def compute(self, table: Table) -> dict[str, Any]:
        right, present, _ = _counts_by_class(table)
        accuracy = 100 * right / present
        return {"mean_class_acc": float(accuracy.nanmean()), "class_acc": _listed(accuracy)}


class PrecisionRecall(_OfPredictions, WithPositiveClass):
    """`precision`, `recall` and `f1` from 0 to 1, and each of them by class.

    With two classes they are those of `positive_class`. Otherwise they are means over the classes
    that were either present or predicted. As in scikit-learn, an undefined value counts as 0 there.
    """

    field_names = ("precision", "recall", "f1", "class_precision", "class_recall", "class_f1")

    def compute(self, table: Table) -> dict[str, Any]:
        right, present, predicted = _counts_by_class(table)
        counted = [self.positive] if len(right) == 2 else present + predicted > 0
        totals = {"precision": predicted, "recall": present, "f1": (present + predicted) / 2}
        fields: dict[str, Any] = {"positive_class": self.positive_name} if len(right) == 2 else {}
        for name, total in totals.items():
            fields[name] = float((right / total)[counted].nan_to_num().mean())
            fields[f"class_{name}"] = _listed(right / total)
        return fields

    def with_intervals(self, table: Table) -> dict[str, Statistic]:
        present, predicted = (
            1.0 * (table[it] == self.positive).numpy() for it in ("label", "prediction")
        )
        totals = {"precision": predicted, "recall": present, "f1": (present + predicted) / 2}
        of_two = totals if table["classes"][0] == 2 else {}
        return {name: ratio_of(present * predicted, total) for name, total in of_two.items()}


class AveragePrecision(WithPositiveClass):
    """`class_ap`, each class against the rest, from 0 to 1.

    `ap` is that of `positive_class` if there are two, or else the mean over those with samples.
    """

    def rows(self, out: Output, batch: Batch) -> dict[str, Tensor]:
        scores, label = _scores_and_labels(self, out, batch)
        return {"scores": scores, "label": label}

    def compute(self, table: Table) -> dict[str, Any]:
        from sklearn.metrics import average_precision_score  # Slow to import.

        scores, label = table["scores"].float(), table["label"]
        values = torch.full(scores.shape[1:], math.nan, dtype=torch.float64)
        for c in label.unique().tolist() if scores.isfinite().all() else []:
            values[c] = average_precision_score((label == c).numpy(), scores[:, c].numpy())
        overall = values[self.positive] if len(values) == 2 else values.nanmean()
        named = {"positive_class": self.positive_name} if len(values) == 2 else {}
        return {**named, "ap": _listed(overall[None])[0], "class_ap": _listed(values)}


def _scores_and_labels(metric: Metric, out: Output, batch: Batch) -> tuple[Tensor, Tensor]:
    scores, label = out.values.get("scores"), batch.get("label")
    if not (isinstance(scores, Tensor) and isinstance(label, Tensor) and label.dim() == 1):
        raise UserError(
            f"METRICS: {type(metric).__name__} is for tasks that give each sample one label and "
            "a score for each class. Remove it."
        )
    return scores, label.clone()


def _counts_by_class(table: Table) -> list[Tensor]:
    """Return how often each class was rightly predicted, present, and predicted."""
    label, prediction, classes = table["label"], table["prediction"], int(table["classes"][0])
    chosen = (label[label == prediction], label, prediction)
    return [labels.bincount(minlength=classes).double() for labels in chosen]


def _listed(values: Tensor) -> list[float | None]:
    return [None if math.isnan(value) else value for value in values.tolist()]
