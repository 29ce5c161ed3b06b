"""Fitting the metric rows that were saved in mid-epoch to the metrics of the resumed run."""

import logging
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from slowvid.meters import Metric
from slowvid.utils.errors import some_of

logger = logging.getLogger(__name__)


def fit_saved_rows(
    meter_states: Sequence[Mapping[str, Any]],
    metrics: Sequence[Metric],
    listed_then: Sequence[str],
    listed_now: Sequence[str],
    unusable_modules: Collection[str],
) -> None:
    """Give each saved tally one table for each of `metrics`, in place.

    `metrics` are the task's, followed by those that `METRICS` lists now. A metric that is new,
    or defined in `unusable_modules`, gets None and is left out of this one epoch's record.
    """
    tallies = [state[part] for state in meter_states for part in ("window", "closed")]
    tallies = [tally for tally in tallies if tally["ids"]]
    if not tallies:
        return
    old_names = _names(len(tallies[0]["tables"]), listed_then)
    new_names = _names(len(metrics), listed_now)
    is_usable = [type(metric).__module__ not in unusable_modules for metric in metrics]
    positions = [
        old_names.index(name) if usable and name in old_names else None
        for name, usable in zip(new_names, is_usable, strict=True)
    ]
    for tally in tallies:
        tally["tables"] = [
            None if position is None else tally["tables"][position] for position in positions
        ]
    pairs = zip(metrics, positions, strict=True)
    if left_out := [type(metric).__name__ for metric, position in pairs if position is None]:
        logger.info(
            "These metrics are new or edited, so the record of the current training epoch leaves "
            f"them out: {some_of(left_out)}."
        )


def _names(count: int, listed: Sequence[str]) -> list[str]:
    """A task's own metrics are known by their position, as long as their number is unchanged."""
    own = count - len(listed)
    own_names = [f"{position} of {own}" for position in range(own)]
    return own_names + [name.rpartition("/")[2] for name in listed]
