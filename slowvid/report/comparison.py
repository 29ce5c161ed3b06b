"""The paired difference between two runs that were tested on the same videos."""

from typing import NamedTuple

import numpy as np

from slowvid.meters.intervals import CROSS_VALIDATION_VARIANCE, intervals
from slowvid.meters.statistics import difference_of
from slowvid.report.classification import ClassificationResults
from slowvid.report.regression import RegressionResults


class Difference(NamedTuple):
    """The difference in one metric, with the ends of its 95% confidence interval if it has one."""

    name: str
    value: float
    low: float | None
    high: float | None


def differences(
    baseline: ClassificationResults | RegressionResults,
    other: ClassificationResults | RegressionResults,
) -> list[Difference]:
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

    # A statistic takes bootstrap weights. A weight of 1 for every video gives its plain value.
    equal_weights = np.ones((1, len(baseline.videos)))
    rows = []
    for name, statistic in paired.items():
        with np.errstate(invalid="ignore", divide="ignore"):
            value = float(statistic(equal_weights)[0])
        rows.append(Difference(name, value, *interval_ends.get(name, (None, None))))
    return rows
