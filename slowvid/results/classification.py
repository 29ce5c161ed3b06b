"""The results of a classification test: its labels, predictions and mistakes."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from slowvid.datasets.catalog.classes import MAX_CLASSES_FROM_DATA
from slowvid.meters.positive import positive_label
from slowvid.meters.statistics import Score, accuracy_of, auc_of, average_precision_of, mean_over
from slowvid.results.groups import GroupRow, worst_groups
from slowvid.results.runs import SavedRun
from slowvid.runs.folder import PredictionFile
from slowvid.utils.heads import LabelHead


class Mistake(NamedTuple):
    """A video with a wrong prediction. `truth` and `predicted` are lists of labels."""

    video: str
    truth: list[int]
    predicted: list[int]
    #: The class that the model was most wrong about, and the model's score for that class.
    label: int
    score: float


@dataclass
class ClassificationResults:
    """The labels and predictions of a single-label or multi-label test."""

    videos: list[str]
    class_names: list[str]
    #: Both are bool, videos x classes.
    truth: np.ndarray
    predicted: np.ndarray
    #: Videos x classes, or None if the task gives no scores.
    scores: np.ndarray | None
    multi_label: bool
    #: The label of a binary classifier's positive class, and otherwise None.
    positive: int | None = None
    #: The group of each video. A video without a group is a group by itself.
    groups: list[str] = field(default_factory=list)
    #: In a cross-validation, the fold that tested each video, by the video's name.
    folds: dict[str, str] = field(default_factory=dict)

    @property
    def is_cross_validated(self) -> bool:
        return bool(self.folds)

    @property
    def is_correct(self) -> np.ndarray:
        """For each video, whether the predicted classes are exactly the true classes."""
        return (self.truth == self.predicted).all(axis=1)

    def statistics(self) -> dict[str, Score]:
        """Return the metrics in which two runs are compared, by name."""
        statistics = {"accuracy, %": accuracy_of(self.is_correct)}
        if self.scores is not None and self.positive is not None:
            statistics["AUC"] = auc_of(self.truth[:, self.positive], self.scores[:, self.positive])
        if self.scores is not None and self.multi_label and self.truth.any():
            precisions = [
                average_precision_of(class_truth, class_scores)
                for class_truth, class_scores in zip(self.truth.T, self.scores.T, strict=True)
                if class_truth.any()
            ]
            statistics["mAP"] = mean_over(precisions)
        return statistics

    def by_group(self) -> tuple[str, list[GroupRow]]:
        """Return the name of a metric, and the groups that are worst in that metric."""
        accuracies = 100.0 * self.is_correct
        return "accuracy, %", worst_groups(self.groups, accuracies, higher_is_better=True)

    def mistakes(self) -> list[Mistake]:
        """Return the videos with a wrong prediction, the most confident first."""
        if self.scores is None:
            return []
        # Videos x classes: how sure the model was of each wrong decision, and else -inf.
        confidence = np.where(self.predicted & ~self.truth, self.scores, -np.inf)
        if self.multi_label:  # A missed class is a mistake too.
            confidence = np.where(self.truth & ~self.predicted, 1 - self.scores, confidence)
        worst_confidence = confidence.max(axis=1)
        worst_labels = confidence.argmax(axis=1).tolist()
        num_mistakes = np.isfinite(worst_confidence).sum()
        return [
            Mistake(
                video=self.videos[row],
                truth=np.flatnonzero(self.truth[row]).tolist(),
                predicted=np.flatnonzero(self.predicted[row]).tolist(),
                label=worst_labels[row],
                score=float(self.scores[row, worst_labels[row]]),
            )
            for row in np.argsort(-worst_confidence, kind="stable")[:num_mistakes]
        ]


def read_classification(
    run: SavedRun,
    set_name: str,
    table: PredictionFile,
    multi_label: bool,
    head: LabelHead | None = None,
) -> ClassificationResults | None:
    """Parse a classification test's table, or the columns of one of its heads.

    Return None if none of its videos has a label.
    """
    prefix = f"{head.name}_" if head else ""
    label_column = "labels" if multi_label else f"{prefix}label"
    prediction_column = "predictions" if multi_label else f"{prefix}prediction"
    num_scores = sum(column.startswith(f"{prefix}score_") for column in table.columns)
    score_columns = [f"{prefix}score_{label}" for label in range(num_scores)]
    label_limit = num_scores if num_scores else MAX_CLASSES_FROM_DATA

    videos, groups, true_labels, predicted_labels, scores = [], [], [], [], []
    folds: dict[str, str] = {}
    for line_number, row in table.rows():
        if not num_scores and not (row[label_column] and row[prediction_column]):
            continue  # The test of a pre-training task may have videos without labels.
        videos.append(row["video"])
        groups.append(row.get("group", row["video"]))
        try:
            if "fold" in row:
                folds[row["video"]] = str(int(row["fold"]))
            true_labels.append(_parse_labels(row[label_column], label_limit))
            predicted_labels.append(_parse_labels(row[prediction_column], label_limit))
            scores.append(np.asarray_chkfinite([float(row[column]) for column in score_columns]))
        except (ValueError, KeyError):
            raise table.error_at(line_number, "not labels and scores") from None
    if not videos:
        return None

    num_classes = num_scores
    if not num_scores:
        all_labels = [label for labels in true_labels + predicted_labels for label in labels]
        num_classes = max(len(run.configured_class_names()), 2, max(all_labels, default=0) + 1)
    class_names = list(head.class_names) if head else run.class_names(num_classes)
    is_binary = num_classes == 2 and not multi_label
    return ClassificationResults(
        videos,
        class_names,
        truth=_multi_hot(true_labels, num_classes),
        predicted=_multi_hot(predicted_labels, num_classes),
        scores=np.stack(scores) if num_scores else None,
        multi_label=multi_label,
        positive=_positive_label(run, set_name, class_names) if is_binary else None,
        groups=groups,
        folds=folds,
    )


def _parse_labels(cell: str, limit: int) -> list[int]:
    """Parse a cell such as `3` or `[1, 3]`. Raise `ValueError` unless each label is in range."""
    words = cell.strip("[]").replace(",", " ").split() if cell.startswith("[") else [cell]
    labels = [float(word) for word in words]
    if not all(label.is_integer() and 0 <= label < limit for label in labels):
        raise ValueError(cell)
    return [int(label) for label in labels]


def _multi_hot(labels_by_video: list[list[int]], num_classes: int) -> np.ndarray:
    matrix = np.zeros((len(labels_by_video), num_classes), bool)
    for row, labels in enumerate(labels_by_video):
        matrix[row, labels] = True
    return matrix


def _positive_label(run: SavedRun, set_name: str, class_names: list[str]) -> int:
    """Return the positive class that the test recorded, or else the one in the config."""
    name = run.latest("test_final").get(set_name, {}).get("positive_class")
    if name not in class_names:
        name = run.settings.get("MODEL.POSITIVE_CLASS")
    return positive_label("" if name is None else str(name), class_names)
