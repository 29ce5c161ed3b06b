"""A classification test's confusion matrix, its metrics by class, and the points of its curves."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from sklearn import metrics
from sklearn.calibration import calibration_curve

from slowvid.results.classification import ClassificationResults

# More curves or rows than these would be unreadable on the page.
_MAX_CURVES = 8
_MAX_CLASSES_IN_MATRIX = 20
_MAX_CONFUSED_PAIRS = 15

#: A curve's title, its x values and its y values.
Curve = tuple[str, np.ndarray, np.ndarray]


class ClassRow(NamedTuple):
    """The metrics of one class. A metric that is undefined is NaN."""

    name: str
    videos: int
    precision: float
    recall: float
    f1: float
    auc: float


def class_rows(results: ClassificationResults) -> list[ClassRow]:
    """Return the metrics of each class."""
    precision, recall, f1, support = metrics.precision_recall_fscore_support(
        results.truth, results.predicted, zero_division=np.nan
    )
    return [
        ClassRow(
            name,
            int(support[label]),
            precision[label],
            recall[label],
            f1[label],
            _auc(results, label),
        )
        for label, name in enumerate(results.class_names)
    ]


def confusion_matrix(results: ClassificationResults) -> np.ndarray | None:
    """Return the confusion matrix, with a row for each label, or None if none can be shown."""
    if results.multi_label or len(results.class_names) > _MAX_CLASSES_IN_MATRIX:
        return None
    return results.truth.T.astype(int) @ results.predicted


def commonest_confusions(results: ClassificationResults) -> list[tuple[str, str, int]]:
    """Return (label, prediction, count) rows, if the confusion matrix is too large to show."""
    if results.multi_label or len(results.class_names) <= _MAX_CLASSES_IN_MATRIX:
        return []
    pairs = zip(results.truth.argmax(1).tolist(), results.predicted.argmax(1).tolist(), strict=True)
    wrong_pairs = sorted((label, guess) for label, guess in pairs if label != guess)
    return [
        (results.class_names[label], results.class_names[guess], count)
        for (label, guess), count in Counter(wrong_pairs).most_common(_MAX_CONFUSED_PAIRS)
    ]


def roc_curves(results: ClassificationResults) -> Iterator[Curve]:
    """Yield curves of the true positive rate against the false positive rate."""
    for name, truth, scores in _binary_problems(results):
        false_rates, true_rates, _ = metrics.roc_curve(truth, scores)
        yield f"{name}: AUC {metrics.auc(false_rates, true_rates):.3f}", false_rates, true_rates


def precision_curves(results: ClassificationResults) -> Iterator[Curve]:
    """Yield curves of precision against recall."""
    for name, truth, scores in _binary_problems(results):
        precision, recall, _ = metrics.precision_recall_curve(truth, scores)
        average_precision = metrics.average_precision_score(truth, scores)
        yield f"{name}: AP {average_precision:.3f}", recall, precision


def calibration_curves(results: ClassificationResults) -> Iterator[Curve]:
    """Yield curves of the share of positives against the mean score, for probabilities."""
    for name, truth, scores in _binary_problems(results):
        if scores.min() >= 0 and scores.max() <= 1:
            num_bins = 5 if len(truth) < 500 else 10
            positive_shares, mean_scores = calibration_curve(truth, scores, n_bins=num_bins)
            yield name, mean_scores, positive_shares


def _binary_problems(
    results: ClassificationResults,
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield the name, truth and scores of each one-against-the-rest problem that gets a curve.

    A binary classifier has one, for its positive class. Many classes are pooled into one.
    """
    if results.scores is None:
        return
    labels = range(len(results.class_names)) if results.positive is None else [results.positive]
    problems = {
        results.class_names[label]: (results.truth[:, label], results.scores[:, label])
        for label in labels
    }
    if len(problems) > _MAX_CURVES:
        problems = {"all classes pooled": (results.truth.ravel(), results.scores.ravel())}
    for name, (truth, scores) in problems.items():
        if truth.any() and not truth.all():
            yield name, truth, scores


def _auc(results: ClassificationResults, label: int) -> float:
    truth = results.truth[:, label]
    if results.scores is None or truth.all() or not truth.any():
        return np.nan
    return float(metrics.roc_auc_score(truth, results.scores[:, label]))
