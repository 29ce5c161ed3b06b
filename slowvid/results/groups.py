"""Finding the groups of videos, such as people or cameras, on which a test went worst."""

from collections.abc import Sequence

import numpy as np

_MAX_ROWS = 20

#: A group's name, its number of videos, and the mean of a metric over those videos.
GroupRow = tuple[str, int, float]


def worst_groups(
    groups: Sequence[str], values: np.ndarray, higher_is_better: bool
) -> list[GroupRow]:
    """Return the groups with the worst mean, worst first. Groups of one video are left out.

    Args:
        groups: The group of each video.
        values: The metric's value for each video.
        higher_is_better: True for a metric such as accuracy, and False for an error.
    """
    names, group_of_video, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    means = np.bincount(group_of_video, weights=values) / sizes
    worst_first = np.argsort(means if higher_is_better else -means, kind="stable")
    shown = [group for group in worst_first if sizes[group] > 1][:_MAX_ROWS]
    return [(str(names[group]), int(sizes[group]), float(means[group])) for group in shown]
