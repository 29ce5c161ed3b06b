"""The paired difference between two runs or settings that were tested on the same videos."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from slowvid.meters.intervals import CROSS_VALIDATION_VARIANCE, intervals
from slowvid.meters.statistics import Statistic, difference_of
from slowvid.results.classification import ClassificationResults
from slowvid.results.regression import RegressionResults

Results = ClassificationResults | RegressionResults


class Difference(NamedTuple):
    """The difference in one metric, with the ends of its 95% confidence interval if it has one."""

    name: str
    value: float
    low: float | None
    high: float | None


def differences(baseline: Results, other: Results) -> list[Difference]:
    """Return `other` minus `baseline` for each metric, or nothing if videos or labels differ."""
    if sorted(baseline.videos) != sorted(other.videos) or baseline.class_names != other.class_names:
        return []
    baseline_order = np.argsort(baseline.videos, kind="stable")
    other_order = np.argsort(other.videos, kind="stable")
    if not np.array_equal(baseline.truth[baseline_order], other.truth[other_order]):
        return []
    # For each row of `other`, the row of `baseline` that has the same video.
    baseline_rows = baseline_order[np.argsort(other_order)]

    baseline_metrics, other_metrics = baseline.statistics(), other.statistics()
    paired = {
        name: difference_of(other_metrics[name], baseline_metrics[name], baseline_rows)
        for name in baseline_metrics
        if name in other_metrics
    }
    is_cross_validated = baseline.is_cross_validated or other.is_cross_validated
    variance_factor = CROSS_VALIDATION_VARIANCE if is_cross_validated else 1.0
    interval_ends = intervals(paired, baseline.groups, variance_factor)

    rows = []
    for name, statistic in paired.items():
        value = _value_of(statistic, baseline)
        rows.append(Difference(name, value, *interval_ends.get(name, (None, None))))
    return rows


def differences_over_seeds(
    baseline_seeds: Sequence[Results], other_seeds: Sequence[Results]
) -> list[Difference]:
    """Return the difference of two settings' means over their seeds, for each metric.

    The interval covers two kinds of luck, whose margins are added in quadrature: which videos are
    in the test, and which seeds were drawn. With one run on each side it covers only the first.
    """
    num_pairs = max(len(baseline_seeds), len(other_seeds))
    pairs = zip(itertools.cycle(baseline_seeds), itertools.cycle(other_seeds))
    by_pair = [differences(*pair) for pair in itertools.islice(pairs, num_pairs)]
    if num_pairs == 1:
        return by_pair[0]
    rows = []
    for name in (difference.name for difference in by_pair[0]):
        of_pairs = [row for pair_rows in by_pair for row in pair_rows if row.name == name]
        if len(of_pairs) < num_pairs:  # Some runs were tested on other videos.
            continue
        baseline_values, other_values = (
            np.array([_value_of(results.statistics()[name], results) for results in seeds])
            for seeds in (baseline_seeds, other_seeds)
        )
        value = float(other_values.mean() - baseline_values.mean())
        video_margins = [
            (row.value - row.low, row.high - row.value)
            for row in of_pairs
            if row.low is not None and row.high is not None
        ]
        if len(video_margins) < num_pairs:
            rows.append(Difference(name, value, None, None))
            continue
        seed_margin = _margin_over_seeds(baseline_values, other_values)
        below, above = np.hypot(np.mean(video_margins, axis=0), seed_margin).tolist()
        rows.append(Difference(name, value, value - below, value + above))
    return rows


def _margin_over_seeds(first: np.ndarray, second: np.ndarray) -> float:
    """Return half the width of the 95% t interval for the difference of two samples' means.

    The samples share one variance, so that a side with a single seed borrows the other side's.
    """
    degrees_of_freedom = len(first) + len(second) - 2
    variance = (len(first) * first.var() + len(second) * second.var()) / degrees_of_freedom
    standard_error = math.sqrt(variance * (1 / len(first) + 1 / len(second)))
    return float(stats.t.ppf(0.975, degrees_of_freedom)) * standard_error


def _value_of(statistic: Statistic, results: Results) -> float:
    # A statistic takes bootstrap weights. A weight of 1 for every video gives its plain value.
    with np.errstate(invalid="ignore", divide="ignore"):
        return float(statistic(np.ones((1, len(results.videos))))[0])
