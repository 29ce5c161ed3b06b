"""95% confidence intervals, by a Bayesian bootstrap over groups of videos (Rubin, 1981).

A bootstrap cannot show mistakes that the test set happens to lack, which matters for a rare class
and for a score near either end of its range. So each draw gets one more, unseen group: the worst
possible group for the lower bound, and the best possible group for the upper bound. For a
proportion of independent videos, this gives the exact binomial interval (Clopper and Pearson,
1934).
"""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np

from slowvid.meters.statistics import Score, Statistic

# With fewer groups, the draws cannot show how much another test set would differ.
_MIN_GROUPS = 5
_MIN_DRAWS, _MAX_DRAWS = 400, 2000
# Budgets for draws x samples: the total bounds the time, and the chunk bounds the memory.
_TOTAL_WEIGHTS, _WEIGHTS_PER_CHUNK = 10**7, 10**6
# The probability that lies beyond each bound.
_TAIL = 0.025
# Draws lie up to this many times as far from the truth as from the estimate, in simulation.
_BIAS_FACTOR = 4
#: Each fold's model is trained on the other folds' videos, so pooled scores vary more than a single
#: model's scores: up to about twice as much, when there is nothing to learn.
CROSS_VALIDATION_VARIANCE = 2.0


def intervals(
    statistics: Mapping[str, Statistic], groups: Sequence[str], variance_factor: float = 1.0
) -> dict[str, tuple[float, float]]:
    """Compute a 95% confidence interval for each statistic.

    Args:
        statistics: Functions of sample weights, by name. See `statistics.py`.
        groups: The name of each sample's group. Whole groups are resampled.
        variance_factor: How many times more the groups vary than independent groups would.

    Returns:
        The lower and upper bound by name. A statistic without an interval is left out.
    """
    group_names, group_indices = np.unique(np.array(groups, str), return_inverse=True)
    if len(group_names) < _MIN_GROUPS:
        return {}
    num_draws = int(np.clip(_TOTAL_WEIGHTS // len(group_indices), _MIN_DRAWS, _MAX_DRAWS))
    chunk_size, rng = max(_WEIGHTS_PER_CHUNK // len(group_indices), 1), np.random.default_rng(0)
    values: dict[str, list[np.ndarray]] = {name: [] for name in statistics}
    unseen_shares: dict[str, list[np.ndarray]] = {name: [] for name in statistics}
    counts = {
        name: _counts_by_group(score, group_indices)
        for name, score in statistics.items()
        if isinstance(score, Score)
    }
    bounds = {}
    with warnings.catch_warnings(action="ignore"):  # A score may be undefined.
        for start in range(0, num_draws, chunk_size):
            shape = min(chunk_size, num_draws - start), len(group_names)
            group_weights = rng.gamma(1 / variance_factor, variance_factor, shape)
            weights = group_weights[:, group_indices]
            for name, statistic in statistics.items():
                values[name].append(statistic(weights))
                if isinstance(statistic, Score) and counts[name].size:
                    unseen_shares[name].append(
                        _unseen_share(statistic, counts[name], group_weights, start)
                    )
        for name, statistic in statistics.items():
            draws = np.concatenate(values[name])
            if isinstance(statistic, Score) and unseen_shares[name]:
                estimate = float(statistic(np.ones((1, len(group_indices))))[0])
                shares = np.concatenate(unseen_shares[name])
                low, high = _score_bounds(statistic, estimate, draws, shares)
            else:
                low, high = _percentile_bounds(draws, len(group_names))
            if low < high:  # Leave out NaN bounds, and intervals of zero width.
                bounds[name] = low, high
    return bounds


def _counts_by_group(score: Score, group_indices: np.ndarray) -> np.ndarray:
    """Sum `score.counts` by group, to groups x parts. Parts without any sample are dropped."""
    counts = np.stack([np.bincount(group_indices, part) for part in score.counts.T], axis=1)
    return counts[:, counts.any(0)]


def _unseen_share(
    score: Score, counts: np.ndarray, group_weights: np.ndarray, seed: int
) -> np.ndarray:
    """Return the share of the score that the unseen group decides, in each draw."""
    # The unseen group has the average size, but at least one whole sample: in F1, a mistake counts
    # only half.
    size = (counts.sum(0) / np.count_nonzero(counts, axis=0)).clip(min=1)
    # A separate generator keeps an interval the same whichever other scores are logged.
    rng = np.random.default_rng([1, seed])
    unseen = size * rng.gamma(score.unseen_weight, size=(len(group_weights), len(size)))
    return score.combine_parts(unseen / (unseen + group_weights @ counts), axis=1)


def _score_bounds(
    score: Score, estimate: float, draws: np.ndarray, shares: np.ndarray
) -> tuple[float, float]:
    """Return a score's bounds: quantiles of the draws with the unseen group, widened for bias."""

    def quantile_with_unseen(limit: float, level: float) -> float:
        mixed = (1 - shares) * draws**score.power + shares * limit**score.power
        return float(np.nanquantile(mixed, level)) ** (1 / score.power)

    lowest, highest = score.limits
    low, high = quantile_with_unseen(lowest, _TAIL), quantile_with_unseen(highest, 1 - _TAIL)
    # With few positives, average precision is biased upwards, and its draws more so.
    bias = _BIAS_FACTOR * (float(np.nanmean(draws)) - estimate)
    low, high = low - max(bias, 0), high - min(bias, 0)
    return max(min(low, estimate), lowest), min(max(high, estimate), highest)


def _percentile_bounds(draws: np.ndarray, num_groups: int) -> tuple[float, float]:
    """Return bounds for a statistic of unknown range: percentiles, widened by Hesterberg (2015)."""
    from scipy import stats  # Slow to import.

    degrees_of_freedom = num_groups - 1
    t_quantile = stats.t.ppf(_TAIL, degrees_of_freedom)
    tail = stats.norm.cdf(t_quantile * np.sqrt((num_groups + 1) / degrees_of_freedom))
    low, high = np.nanquantile(draws, [tail, 1 - tail]).tolist()
    return low, high
