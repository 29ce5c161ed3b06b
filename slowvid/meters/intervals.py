"""95% intervals by a bootstrap over groups.

A statistic takes draws x samples weights, which count how often each draw has each sample. So a
table is sorted once, and not once for each draw.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

import numpy as np

Statistic = Callable[[np.ndarray], np.ndarray]

# With fewer, the draws cannot show how much another test would differ.
_LEAST_GROUPS = 5
_MOST_DRAWS, _LEAST_DRAWS, _CELLS_IN_ALL, _CELLS_AT_ONCE = 2000, 400, 10**7, 10**6
_SIDES: tuple[Literal["left", "right"], ...] = ("left", "right")


def intervals(
    statistics: Mapping[str, Statistic], groups: Sequence[str], ceilings: Mapping[str, float] = {}
) -> dict[str, tuple[float, float]]:
    """Return the ends for each statistic that has any. `ceilings` are perfect scores."""
    from scipy import stats  # Slow to import.

    names, codes = np.unique(np.array(groups, str), return_inverse=True)
    if (count := len(names)) < _LEAST_GROUPS:
        return {}
    total = int(np.clip(_CELLS_IN_ALL // len(codes), _LEAST_DRAWS, _MOST_DRAWS))
    at_once, random = max(_CELLS_AT_ONCE // len(codes), 1), np.random.default_rng(0)
    draws: dict[str, list[np.ndarray]] = {name: [] for name in statistics}
    with warnings.catch_warnings(action="ignore"):  # A draw may lack a class.
        for start in range(0, total, at_once):
            picks = random.integers(count, size=(min(at_once, total - start), count))
            weights = np.stack([np.bincount(row, minlength=count) for row in picks])[:, codes]
            for name, statistic in statistics.items():
                draws[name].append(statistic(weights.astype(float)))
    # Plain percentiles are too narrow for few groups (Hesterberg, 2015).
    tail = stats.norm.cdf(stats.t.ppf(0.025, count - 1) * np.sqrt(count / (count - 1)))
    ends = {}
    for name, parts in draws.items():
        values = np.concatenate(parts)
        if len(values := values[np.isfinite(values)]) >= total / 2:
            low, high = np.quantile(values, [tail, 1 - tail]).tolist()
            if top := ceilings.get(name):
                low = min(low, top * _least_near_the_top(values / top, count))
            ends[name] = low, high
    return ends


def _least_near_the_top(shares: np.ndarray, groups: int) -> float:
    """Draws cannot show mistakes that the test happens to lack, so they reach too little down."""
    from scipy import special, stats

    if (mean := shares.mean()) >= 1:
        return 0.025 ** (1 / groups)  # The exact binomial bound.
    if mean <= 0.5:
        return 1.0
    reach = stats.t.ppf(0.975, groups - 1) * shares.std() / (mean * (1 - mean))
    return float(special.expit(special.logit(mean) - reach))


def mean_of(values: np.ndarray) -> Statistic:
    return ratio_of(values, np.ones(len(values)))


def ratio_of(above: np.ndarray, below: np.ndarray) -> Statistic:
    return lambda weights: (weights @ above) / (weights @ below)


def mean_over(statistics: Sequence[Statistic]) -> Statistic:
    return lambda weights: np.nanmean([statistic(weights) for statistic in statistics], axis=0)


def auc_of(truth: np.ndarray, scores: np.ndarray) -> Statistic:
    """Mann and Whitney's form, from the ranks of the positives."""
    ranks = _ranks_of(scores)

    def auc(weights: np.ndarray) -> np.ndarray:
        positives, negatives = weights @ truth, weights @ ~truth
        return ((weights * ranks(weights)) @ truth - positives**2 / 2) / (positives * negatives)

    return auc


def average_precision_of(truth: np.ndarray, scores: np.ndarray) -> Statistic:
    order = np.argsort(-scores)
    hits = order[truth[order]]
    # For each positive, how many samples and how many positives score as high.
    seen, found = (np.searchsorted(-scores[it], -scores[hits], "right") - 1 for it in (order, hits))

    def average_precision(weights: np.ndarray) -> np.ndarray:
        own = weights[:, hits]
        precisions = own.cumsum(1)[:, found] / weights[:, order].cumsum(1)[:, seen].clip(min=1)
        return (own * precisions).sum(1) / own.sum(1)

    return average_precision


def spearman_of(first: np.ndarray, second: np.ndarray) -> Statistic:
    ranks = _ranks_of(first), _ranks_of(second)

    def spearman(weights: np.ndarray) -> np.ndarray:
        x, y = (rank(weights) - weights.sum(1, keepdims=True) / 2 for rank in ranks)
        xy, xx, yy = ((weights * a * b).sum(1) for a, b in ((x, y), (x, x), (y, y)))
        return xy / np.sqrt(xx * yy)

    return spearman


def _ranks_of(values: np.ndarray) -> Statistic:
    """Give each sample the weight below it, and half of that which ties with it."""
    order = np.argsort(values)
    starts, ends = (np.searchsorted(values[order], values, side) for side in _SIDES)

    def ranks(weights: np.ndarray) -> np.ndarray:
        below = np.pad(weights[:, order].cumsum(1), ((0, 0), (1, 0)))
        return (below[:, starts] + below[:, ends]) / 2

    return ranks
