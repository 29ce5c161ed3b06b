"""Scores as functions of sample weights, which is the form that `intervals.py` needs.

A statistic takes draws x samples weights and returns a value for each draw. So a table is sorted
once, and not once for each draw.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

Statistic = Callable[[np.ndarray], np.ndarray]

_SIDES: tuple[Literal["left", "right"], ...] = ("left", "right")
# An error has no upper limit. An unseen one is taken to reach this many times the RMSE.
_UNSEEN_ERROR_FACTOR = 5


@dataclasses.dataclass(frozen=True)
class Score:
    """A statistic, and what a group of videos that the test happens to lack could do to it."""

    statistic: Statistic
    #: The value of the worst and of the best possible group, in ascending order.
    limits: tuple[float, float]
    #: Samples x parts: how much each sample counts in each part of the score. Recall has one part,
    #: in which only the positives count. mAP has one for each class.
    counts: np.ndarray
    #: Turns the unseen group's share of each part into its share of the score.
    combine_parts: Callable[..., np.ndarray] = np.mean
    #: The unseen group's weight, where a group of the test has 1.
    unseen_weight: float = 1.0
    #: 2 for the root of a mean of squares.
    power: int = 1
    #: Each sample's error, if the score is their mean.
    errors: np.ndarray | None = None

    def __call__(self, weights: np.ndarray) -> np.ndarray:
        return self.statistic(weights)


def ratio_of(above: np.ndarray, below: np.ndarray, top: float = 1.0) -> Score:
    """Return sum(above) / sum(below), which lies between 0 and `top`."""
    return Score(lambda weights: (weights @ above) / (weights @ below), (0.0, top), below[:, None])


def accuracy_of(is_right: np.ndarray) -> Score:
    """In percent."""
    return ratio_of(100.0 * is_right, np.ones(len(is_right)), top=100.0)


def mean_error_of(errors: np.ndarray) -> Score:
    """`errors` are absolute errors."""
    limits = 0.0, _largest_unseen(errors)
    mean = ratio_of(errors, np.ones(len(errors)))
    return dataclasses.replace(mean, limits=limits, unseen_weight=0.5, errors=errors)


def root_mean_square_of(errors: np.ndarray) -> Score:
    mean_square = mean_error_of(errors**2)
    return dataclasses.replace(
        mean_square,
        statistic=lambda weights: np.sqrt(mean_square(weights)),
        limits=(0.0, _largest_unseen(errors)),
        power=2,
        errors=None,
    )


def auc_of(truth: np.ndarray, scores: np.ndarray) -> Score:
    """Mann and Whitney's form, from the ranks of the positives."""
    ranks = _ranks_of(scores)

    def auc(weights: np.ndarray) -> np.ndarray:
        positives, negatives = weights @ truth, weights @ ~truth
        return ((weights * ranks(weights)) @ truth - positives**2 / 2) / (positives * negatives)

    # The rarer class decides how much one more group could change.
    return Score(auc, (0.0, 1.0), np.stack([truth, ~truth], 1), np.max, unseen_weight=0.5)


def average_precision_of(truth: np.ndarray, scores: np.ndarray) -> Score:
    order = np.argsort(-scores)
    hits = order[truth[order]]
    # For each positive, how many samples and how many positives score as high.
    seen, found = (
        np.searchsorted(-scores[rows], -scores[hits], "right") - 1 for rows in (order, hits)
    )

    def average_precision(weights: np.ndarray) -> np.ndarray:
        own = weights[:, hits]
        seen_weight = weights[:, order].cumsum(1)[:, seen].clip(min=1e-30)
        return (own * own.cumsum(1)[:, found] / seen_weight).sum(1) / own.sum(1)

    return Score(average_precision, (0.0, 1.0), truth[:, None], unseen_weight=0.5)


def spearman_of(first: np.ndarray, second: np.ndarray) -> Score:
    ranks = _ranks_of(first), _ranks_of(second)

    def spearman(weights: np.ndarray) -> np.ndarray:
        x, y = (rank(weights) - weights.sum(1, keepdims=True) / 2 for rank in ranks)
        xy, xx, yy = ((weights * a * b).sum(1) for a, b in ((x, y), (x, x), (y, y)))
        return xy / np.sqrt(xx * yy)

    return Score(spearman, (-1.0, 1.0), np.ones((len(first), 1)))


def mean_over(scores: Sequence[Score]) -> Score:
    """Return the mean of scores of one kind, such as those of all classes or of all targets."""
    low, high = np.mean([score.limits for score in scores], axis=0).tolist()
    return dataclasses.replace(
        scores[0],
        statistic=lambda weights: np.nanmean([score(weights) for score in scores], axis=0),
        limits=(low, high),
        counts=np.concatenate([score.counts for score in scores], axis=1),
        errors=None,
    )


def difference_of(after: Score, before: Score, places: np.ndarray) -> Score:
    """Return `after` minus `before`. `places` are those of `after`'s samples among `before`'s."""
    largest = before.limits[1] - before.limits[0]
    if after.errors is not None and before.errors is not None:
        largest = _largest_unseen(after.errors - before.errors[places])
    return dataclasses.replace(
        before,
        statistic=lambda weights: after(weights[:, places]) - before(weights),
        limits=(-largest, largest),
        # A group on which one run is perfect and the other hopeless is rarer than either.
        unseen_weight=before.unseen_weight / 2,
        errors=None,
    )


def _largest_unseen(errors: np.ndarray) -> float:
    return float(max(abs(errors).max(), _UNSEEN_ERROR_FACTOR * np.sqrt(np.mean(errors**2))))


def _ranks_of(values: np.ndarray) -> Statistic:
    """Give each sample the weight below it, and half of that which ties with it."""
    order = np.argsort(values)
    starts, ends = (np.searchsorted(values[order], values, side) for side in _SIDES)

    def ranks(weights: np.ndarray) -> np.ndarray:
        below = np.pad(weights[:, order].cumsum(1), ((0, 0), (1, 0)))
        return (below[:, starts] + below[:, ends]) / 2

    return ranks
