"""Resuming in mid-epoch when the run's list of metrics has changed.

A checkpoint holds the rows that each metric has collected in the epoch so far, as a table for each
metric. This module matches those tables to the metrics of the resumed job.
"""

import logging
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from slowvid.meters import Metric, PerHead
from slowvid.utils.errors import some_of

logger = logging.getLogger(__name__)


def match_saved_tables(
    saved_meters: Sequence[Mapping[str, Any]],
    metrics: Sequence[Metric],
    listed_then: Sequence[str],
    listed_now: Sequence[str],
    edited_modules: Collection[str],
) -> None:
    """Reorder the saved tables in place, so that there is one table for each of `metrics`.

    A new or edited metric gets None for its table, and is left out of this one epoch's record.

    Args:
        saved_meters: The state dict of each rank's meter, from the checkpoint.
        metrics: The task's metrics, followed by the metrics in `listed_now`.
        listed_then: The config option `METRICS` when the checkpoint was saved.
        listed_now: The config option `METRICS` of this job.
        edited_modules: The user's modules whose metrics may collect different rows now.
    """
    states = [meter[part] for meter in saved_meters for part in ("window", "closed")]
    states = [state for state in states if state["ids"]]
    if not states:
        return
    old_names = _metric_names(len(states[0]["tables"]), listed_then)
    new_names = _metric_names(len(metrics), listed_now)
    old_positions: list[int | None] = []
    left_out = []
    for metric, name in zip(metrics, new_names, strict=True):
        metric_class = type(metric.wrapped if isinstance(metric, PerHead) else metric)
        if name in old_names and metric_class.__module__ not in edited_modules:
            old_positions.append(old_names.index(name))
        else:
            old_positions.append(None)
            left_out.append(metric_class.__name__)
    for state in states:
        state["tables"] = [
            None if position is None else state["tables"][position] for position in old_positions
        ]
    if left_out:
        logger.info(
            "These metrics are new or edited, so the record of the current training epoch leaves "
            f"them out: {some_of(left_out)}."
        )


def _metric_names(num_metrics: int, listed: Sequence[str]) -> list[str]:
    """Return a name for each metric by which it can be recognised in another job.

    A task's metrics are named by their position, and so match only if their number is unchanged.
    A listed metric is named as in `METRICS`, without any folder.
    """
    num_of_task = num_metrics - len(listed)
    task_names = [f"{position} of {num_of_task}" for position in range(num_of_task)]
    return task_names + [name.rpartition("/")[2] for name in listed]
