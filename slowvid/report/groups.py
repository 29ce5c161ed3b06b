"""A test's results by group."""

from collections.abc import Sequence

import numpy as np

_MOST_ROWS = 20


def worst_groups(
    groups: Sequence[str], values: np.ndarray, sign: int
) -> list[tuple[str, int, float]]:
    """Return names, sizes and means. `sign` is 1 if higher is better. A lone video is none."""
    names, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    means = np.bincount(codes, values) / sizes
    order = [n for n in np.argsort(sign * means, kind="stable") if sizes[n] > 1][:_MOST_ROWS]
    return [(str(names[n]), int(sizes[n]), float(means[n])) for n in order]
