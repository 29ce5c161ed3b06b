"""95% confidence intervals, by a Bayesian bootstrap over groups (Rubin, 1981).

A bootstrap cannot show the mistakes that a test happens to lack, which matters for a rare class and
near either end of a scale. So each draw gets one more, unseen group: the worst possible one for the
lower end, and the best possible one for the upper end. For a proportion of independent videos, that
gives the exact binomial interval (Clopper and Pearson, 1934).
"""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np

from slowvid.meters.statistics import Score, Statistic

# With fewer, the draws cannot show how much another test would differ.
_LEAST_GROUPS = 5
_MOST_DRAWS, _LEAST_DRAWS, _CELLS_IN_ALL, _CELLS_AT_ONCE = 2000, 400, 10**7, 10**6
_TAIL = 0.025
# Draws lie up to this many times as far from the truth as from the estimate, in simulation.
_BIAS_FACTOR = 4
#: Each fold's model has learnt from the other folds' videos, so pooled scores vary more than those
#: of one model: up to about twice as much, when there is nothing to learn.
CROSS_VALIDATION_VARIANCE = 2.0


def intervals(
    statistics: Mapping[str, Statistic], groups: Sequence[str], variance_factor: float = 1.0
) -> dict[str, tuple[float, float]]:
    """Return the lower and upper end for each statistic that has an interval.

    `variance_factor` is for groups that are not quite independent: by so much, they vary more.
    """
    names, codes = np.unique(np.array(groups, str), return_inverse=True)
    if len(names) < _LEAST_GROUPS:
        return {}
    num_draws = int(np.clip(_CELLS_IN_ALL // len(codes), _LEAST_DRAWS, _MOST_DRAWS))
    at_once, random = max(_CELLS_AT_ONCE // len(codes), 1), np.random.default_rng(0)
    values: dict[str, list[np.ndarray]] = {name: [] for name in statistics}
    shares: dict[str, list[np.ndarray]] = {name: [] for name in statistics}
    counts = {
        name: _counts_by_group(score, codes)
        for name, score in statistics.items()
        if isinstance(score, Score)
    }
    ends = {}
    with warnings.catch_warnings(action="ignore"):  # A score may be undefined.
        for start in range(0, num_draws, at_once):
            shape = min(at_once, num_draws - start), len(names)
            group_weights = random.gamma(1 / variance_factor, variance_factor, shape)
            weights = group_weights[:, codes]
            for name, statistic in statistics.items():
                values[name].append(statistic(weights))
                if isinstance(statistic, Score) and counts[name].size:
                    shares[name].append(
                        _unseen_share(statistic, counts[name], group_weights, start)
                    )
        for name, statistic in statistics.items():
            draws = np.concatenate(values[name])
            if isinstance(statistic, Score) and shares[name]:
                estimate = float(statistic(np.ones((1, len(codes))))[0])
                low, high = _ends(statistic, estimate, draws, np.concatenate(shares[name]))
            else:
                low, high = _plain_ends(draws, len(names))
            if low < high:  # Neither undefined, nor a claim of certainty.
                ends[name] = low, high
    return ends


def _counts_by_group(score: Score, codes: np.ndarray) -> np.ndarray:
    """Return groups x parts, without the parts in which no sample counts."""
    counts = np.stack([np.bincount(codes, part) for part in score.counts.T], axis=1)
    return counts[:, counts.any(0)]


def _unseen_share(
    score: Score, counts: np.ndarray, group_weights: np.ndarray, seed: int
) -> np.ndarray:
    """Return the share of the score that the unseen group decides, in each draw."""
    # It is an average group, but at least one whole sample: in F1, a mistake counts only half.
    size = (counts.sum(0) / np.count_nonzero(counts, axis=0)).clip(min=1)
    # A generator of its own keeps an interval the same whichever other scores are logged.
    random = np.random.default_rng([1, seed])
    unseen = size * random.gamma(score.unseen_weight, size=(len(group_weights), len(size)))
    return score.combine_parts(unseen / (unseen + group_weights @ counts), axis=1)


def _ends(
    score: Score, estimate: float, draws: np.ndarray, shares: np.ndarray
) -> tuple[float, float]:
    def quantile_with_unseen(limit: float, level: float) -> float:
        mixed = (1 - shares) * draws**score.power + shares * limit**score.power
        return float(np.nanquantile(mixed, level)) ** (1 / score.power)

    lowest, highest = score.limits
    low, high = quantile_with_unseen(lowest, _TAIL), quantile_with_unseen(highest, 1 - _TAIL)
    # The average precision of few positives is too high, and that of their draws higher still.
    bias = _BIAS_FACTOR * (float(np.nanmean(draws)) - estimate)
    low, high = low - max(bias, 0), high - min(bias, 0)
    return max(min(low, estimate), lowest), min(max(high, estimate), highest)


def _plain_ends(draws: np.ndarray, num_groups: int) -> tuple[float, float]:
    """For a user's statistic with unknown limits: percentiles, widened as by Hesterberg (2015)."""
    from scipy import stats  # Slow to import.

    degrees = num_groups - 1
    tail = stats.norm.cdf(stats.t.ppf(_TAIL, degrees) * np.sqrt((num_groups + 1) / degrees))
    low, high = np.nanquantile(draws, [tail, 1 - tail]).tolist()
    return low, high
