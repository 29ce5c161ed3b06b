"""The paired difference of two runs that were tested on the same videos."""

from typing import NamedTuple

import numpy as np

from slowvid.meters.intervals import CROSS_VALIDATION_VARIANCE, intervals
from slowvid.meters.statistics import difference_of
from slowvid.report.estimates import Estimates
from slowvid.report.predictions import PredictionTable


class Difference(NamedTuple):
    name: str
    value: float
    low: float | None
    high: float | None


def differences(
    first: PredictionTable | Estimates, other: PredictionTable | Estimates
) -> list[Difference]:
    """Return `other` less `first`, or nothing unless they have the same videos and labels."""
    ours, theirs = (np.argsort(it.videos, kind="stable") for it in (first, other))
    if sorted(first.videos) != sorted(other.videos) or first.class_names != other.class_names:
        return []
    if not np.array_equal(first.truth[ours], other.truth[theirs]):
        return []
    places = ours[np.argsort(theirs)]  # Of each of the other's rows, among the first's.
    before, after = first.statistics(), other.statistics()
    shared = [name for name in before if name in after]
    paired = {name: difference_of(after[name], before[name], places) for name in shared}
    is_pooled = first.is_cross_validated or other.is_cross_validated
    ends = intervals(paired, first.groups, CROSS_VALIDATION_VARIANCE if is_pooled else 1.0)
    whole = np.ones((1, len(ours)))
    with np.errstate(invalid="ignore", divide="ignore"):
        return [
            Difference(n, float(it(whole)[0]), *ends.get(n, (None, None)))
            for n, it in paired.items()
        ]
