"""Metrics as functions of sample weights, for the bootstrap in `intervals.py`.

A `Statistic` takes weights of draws x samples, and returns the metric's value for each draw.
Compared with resampling the rows, this sorts the scores once rather than once per draw.
"""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

Statistic = Callable[[np.ndarray], np.ndarray]


# A regression error has no upper limit. An unseen error is assumed to reach this many RMSEs.
_UNSEEN_ERROR_FACTOR = 5


@dataclasses.dataclass(frozen=True)
class Score:
    """A statistic, with a description of how far one more group of videos could move its value.

    `intervals.py` adds such an "unseen group" to each bootstrap draw.
    """

    statistic: Statistic
    #: The value of the worst and of the best possible group, in ascending order.
    limits: tuple[float, float]
    #: Samples x parts: how much each sample counts in each part of the score. Recall has one part,
    #: in which only the positives count. mAP has one for each class.
    counts: np.ndarray
    #: Turns the unseen group's share of each part into its share of the score.
    combine_parts: Callable[..., np.ndarray] = np.mean
    #: The unseen group's weight, relative to a weight of 1 for a group of the test set.
    unseen_weight: float = 1.0
    #: The score is this root of a mean: 2 for the RMSE, and otherwise 1.
    power: int = 1
    #: Each sample's error, if the score is their mean.
    errors: np.ndarray | None = None

    def __call__(self, weights: np.ndarray) -> np.ndarray:
        return self.statistic(weights)


def ratio_of(numerators: np.ndarray, denominators: np.ndarray, top: float = 1.0) -> Score:
    """Return the statistic sum(numerators) / sum(denominators), which lies from 0 to `top`."""
    return Score(
        lambda weights: (weights @ numerators) / (weights @ denominators),
        (0.0, top),
        denominators[:, None],
    )


def accuracy_of(is_correct: np.ndarray) -> Score:
    """Return the accuracy in percent, given a boolean for each sample."""
    return ratio_of(100.0 * is_correct, np.ones(len(is_correct)), top=100.0)


def balanced_accuracy_of(labels: np.ndarray, is_correct: np.ndarray) -> Score:
    """Return the mean of the classes' accuracies in percent, over the classes that have samples."""
    by_class = np.argsort(labels, kind="stable")
    classes, starts = np.unique(labels[by_class], return_index=True)

    def class_sums(weights: np.ndarray) -> np.ndarray:
        return np.add.reduceat(weights[:, by_class], starts, axis=1)

    def balanced_accuracy(weights: np.ndarray) -> np.ndarray:
        return (100 * class_sums(weights * is_correct) / class_sums(weights)).mean(1)

    return Score(balanced_accuracy, (0.0, 100.0), labels[:, None] == classes)


def mean_error_of(errors: np.ndarray) -> Score:
    """Return the mean of `errors`, which holds each sample's absolute error."""
    limits = 0.0, _largest_unseen(errors)
    mean = ratio_of(errors, np.ones(len(errors)))
    return dataclasses.replace(mean, limits=limits, unseen_weight=0.5, errors=errors)


def root_mean_square_of(errors: np.ndarray) -> Score:
    """Return the root mean square of the samples' errors."""
    mean_square = mean_error_of(errors**2)
    return dataclasses.replace(
        mean_square,
        statistic=lambda weights: np.sqrt(mean_square(weights)),
        limits=(0.0, _largest_unseen(errors)),
        power=2,
        errors=None,
    )


def auc_of(truth: np.ndarray, scores: np.ndarray) -> Score:
    """Return the ROC AUC for boolean `truth`, from the ranks of the positives (Mann-Whitney)."""
    ranks = _ranks_of(scores)

    def auc(weights: np.ndarray) -> np.ndarray:
        positives, negatives = weights @ truth, weights @ ~truth
        return ((weights * ranks(weights)) @ truth - positives**2 / 2) / (positives * negatives)

    # The rarer class decides how much one more group could change.
    return Score(auc, (0.0, 1.0), np.stack([truth, ~truth], 1), np.max, unseen_weight=0.5)


def average_precision_of(truth: np.ndarray, scores: np.ndarray) -> Score:
    """Return the average precision of one class, for boolean `truth`."""
    order = np.argsort(-scores)
    positives = order[truth[order]]
    # For each positive, the rank of the last sample, and of the last positive, that scores as high.
    last_sample = np.searchsorted(-scores[order], -scores[positives], "right") - 1
    last_positive = np.searchsorted(-scores[positives], -scores[positives], "right") - 1

    def average_precision(weights: np.ndarray) -> np.ndarray:
        positive_weights = weights[:, positives]
        predicted = weights[:, order].cumsum(1)[:, last_sample].clip(min=1e-30)
        true_positives = positive_weights.cumsum(1)[:, last_positive]
        return (positive_weights * true_positives / predicted).sum(1) / positive_weights.sum(1)

    return Score(average_precision, (0.0, 1.0), truth[:, None], unseen_weight=0.5)


def spearman_of(first: np.ndarray, second: np.ndarray) -> Score:
    """Return Spearman's rank correlation of two arrays with a value per sample."""
    first_ranks, second_ranks = _ranks_of(first), _ranks_of(second)

    def spearman(weights: np.ndarray) -> np.ndarray:
        mean_rank = weights.sum(1, keepdims=True) / 2
        x, y = first_ranks(weights) - mean_rank, second_ranks(weights) - mean_rank
        covariance = (weights * x * y).sum(1)
        return covariance / np.sqrt((weights * x * x).sum(1) * (weights * y * y).sum(1))

    return Score(spearman, (-1.0, 1.0), np.ones((len(first), 1)))


def mean_over(scores: Sequence[Score]) -> Score:
    """Return the mean of several scores of one kind, such as one per class or per target."""
    low, high = np.mean([score.limits for score in scores], axis=0).tolist()
    return dataclasses.replace(
        scores[0],
        statistic=lambda weights: np.nanmean([score(weights) for score in scores], axis=0),
        limits=(low, high),
        counts=np.concatenate([score.counts for score in scores], axis=1),
        errors=None,
    )


def difference_of(after: Score, before: Score, places: np.ndarray) -> Score:
    """Return the paired difference of two runs' scores, `after` minus `before`.

    `places` holds, for each sample of `after`, its index among the samples of `before`.
    """
    largest = before.limits[1] - before.limits[0]
    if after.errors is not None and before.errors is not None:
        largest = _largest_unseen(after.errors - before.errors[places])
    return dataclasses.replace(
        before,
        statistic=lambda weights: after(weights[:, places]) - before(weights),
        limits=(-largest, largest),
        # A group on which one run is perfect and the other hopeless is rarer than a group on which
        # a single run is perfect or hopeless.
        unseen_weight=before.unseen_weight / 2,
        errors=None,
    )


def _largest_unseen(errors: np.ndarray) -> float:
    """Return the largest error that a sample outside the test set is assumed to have."""
    return float(max(abs(errors).max(), _UNSEEN_ERROR_FACTOR * np.sqrt(np.mean(errors**2))))


def _ranks_of(values: np.ndarray) -> Statistic:
    """Return a function from sample weights to weighted ranks, both draws x samples.

    A sample's rank is the total weight of the lower values, plus half the weight of equal values.
    """
    order = np.argsort(values)
    starts = np.searchsorted(values[order], values, "left")
    ends = np.searchsorted(values[order], values, "right")

    def ranks(weights: np.ndarray) -> np.ndarray:
        below = np.pad(weights[:, order].cumsum(1), ((0, 0), (1, 0)))
        return (below[:, starts] + below[:, ends]) / 2

    return ranks
