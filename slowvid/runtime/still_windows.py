"""Finding the windows that show what an earlier window showed, so that its result can be reused."""

import numbers
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from slowvid.datasets.sampling.windows import WindowViews
from slowvid.utils.errors import DecodeError, UserError

# Changes are averaged over squares of this side in pixels. That evens out a sensor's noise, while a
# small object that moves still stands out.
_BLOCK_SIDE = 16
# The most windows in one `UnchangedWindows`, so that results keep coming during a long pause.
_MAX_UNCHANGED_TOGETHER = 64


class UnchangedWindows(NamedTuple):
    """Windows in a row that have the same result as the window before them."""

    #: The start and the end of each, in seconds.
    times: list[tuple[float, float]]


def check_tolerance(tolerance: float) -> float:
    """Return a value of `skip_still` that a user gave, or raise an error if it is out of range."""
    is_number = isinstance(tolerance, numbers.Real) and not isinstance(tolerance, bool)
    if not (is_number and 0 <= tolerance < 255):
        raise UserError(
            f"skip_still is {tolerance!r}. It is a change of pixel values, from 0 to below 255. "
            "Try 4."
        )
    return tolerance


class ChangeDetector:
    """Compares each window of one video with the latest window that the network has to run on.

    Comparing with that window, and not with the neighbour, lets a slow change add up.

    Args:
        tolerance: With 0, only a window with exactly the same pixels is unchanged. Otherwise, the
            pixel values in each block of each frame may differ by this much on average.
    """

    def __init__(self, tolerance: float = 0) -> None:
        self._tolerance = tolerance
        self._reference: WindowViews | None = None
        self._known_alike: np.ndarray | None = None

    def has_changed(self, window: WindowViews) -> bool:
        """Take the next window, and tell whether it needs a result of its own."""
        if self._reference is not None and self._are_alike(window, self._reference):
            # The cutter gives a long pause one array, which from now on needs no comparing.
            self._known_alike = window.views
            return False
        self._reference, self._known_alike = window, window.views
        return True

    def forget(self) -> None:
        """Let the next window count as changed, as when the latest one has got no result."""
        self._reference = None

    def _are_alike(self, window: WindowViews, reference: WindowViews) -> bool:
        if window.order != reference.order or window.views.shape != reference.views.shape:
            return False
        # The sound, for one, may change while the picture stays the same.
        for name, rows in window.inputs.items():
            if self._tolerance and name in window.picture_inputs:
                continue  # The tolerance covers the noise in the pictures, and so in their motion.
            if not np.array_equal(rows, reference.inputs[name]):
                return False
        if window.views is self._known_alike:
            return True
        if not self._tolerance:
            return np.array_equal(window.views, reference.views)
        pairs = zip(window.views, reference.views, strict=True)
        return all(_largest_change(view, earlier) <= self._tolerance for view, earlier in pairs)


def without_repeats(
    windows: Iterable[WindowViews], tolerance: float
) -> Iterator[WindowViews | UnchangedWindows]:
    """Replace a video's unchanged windows by their times. `tolerance` is `ChangeDetector`'s."""
    detector = ChangeDetector(tolerance)
    times: list[tuple[float, float]] = []
    try:
        for window in windows:
            has_changed = detector.has_changed(window)
            if not has_changed:
                times.append((window.start, window.end))
            if times and (has_changed or len(times) == _MAX_UNCHANGED_TOGETHER):
                yield UnchangedWindows(times)
                times = []
            if has_changed:
                yield window
    except DecodeError:
        if times:  # A damaged video keeps its windows before the damage.
            yield UnchangedWindows(times)
        raise
    if times:
        yield UnchangedWindows(times)


def _largest_change(view: np.ndarray, earlier: np.ndarray) -> float:
    """Return the largest mean absolute difference in any block of two T x H x W x 3 views."""
    difference = torch.from_numpy(np.maximum(view, earlier) - np.minimum(view, earlier))
    # A row of W x 3 values holds a block's pixels with their colours side by side.
    rows = difference.flatten(2).float()
    block = (min(_BLOCK_SIDE, rows.shape[1]), min(3 * _BLOCK_SIDE, rows.shape[2]))
    return float(functional.avg_pool2d(rows, block, ceil_mode=True).max())
