"""Finding the square that follows a clip's motion, which is the second view of a wide frame.

An export's script holds a copy of this code, so it must not use torch.
"""

import numpy as np

from slowvid.datasets.transforms.spatial import Box, resize_array

#: The side of the square is at least the frame's short side divided by this.
MAX_ZOOM = 3
# Up to this ratio of the long side to the short one, which includes 4:3, squashing distorts little.
_MAX_SQUASHED_ASPECT = 1.4
# Motion is measured on a grid of this many cells a side. Averaging over a cell evens out noise.
_GRID_SIDE = 64
# A cell that changes by no more than this many levels between two frames has not moved.
_NOISE_LEVEL = 6
# On each side, this share of the motion may lie outside the box around it.
_OUTLIER_SHARE = 0.02
# The square is this much larger than that box, so that it shows some of the surroundings.
_MARGIN = 1.25


def is_elongated(height: int, width: int) -> bool:
    """Tell whether a frame is so wide or so tall that it gets a second view."""
    return max(height, width) > _MAX_SQUASHED_ASPECT * min(height, width)


def motion_box(clip: np.ndarray) -> Box:
    """Return the square around a clip's motion, or the whole frame if nothing moves.

    Args:
        clip: uint8 T x H x W x 3.
    """
    num_frames, height, width, _ = clip.shape
    if num_frames == 1 or not (motion := _motion_by_cell(clip)).any():
        return Box(0, 0, height, width)
    if height > width:
        left, top, side = _square_around(motion.T, width, height)
    else:
        top, left, side = _square_around(motion, height, width)
    return Box(top, left, side, side)


def _motion_by_cell(clip: np.ndarray) -> np.ndarray:
    """Return how much more each cell of the grid changes than a typical cell does."""
    cells = resize_array(clip, _GRID_SIDE, _GRID_SIDE, "bilinear_antialiased")
    changes = np.abs(np.diff(cells.astype(np.int64), axis=0)).max(axis=3)
    # The median change between two frames is that of flicker or noise, which may reach twice that.
    noise = _NOISE_LEVEL + 2 * np.median(changes, axis=(1, 2), keepdims=True).astype(np.int64)
    return (changes - noise).clip(min=0).sum(axis=0)


def _square_around(motion: np.ndarray, height: int, width: int) -> tuple[int, int, int]:
    """Return the top, left and side in pixels of the square, in a frame that is wider than tall."""
    # The motion may be too spread out for one square. Then the busiest stretch of it is taken.
    num_columns = max(round(_GRID_SIDE * height / width), 1)
    totals = np.convolve(motion.sum(axis=0), np.ones(num_columns, np.int64), mode="valid")
    first_column = int(totals.argmax())
    busiest = motion[:, first_column : first_column + num_columns]
    top, bottom = _extent(busiest.sum(axis=1)) * height / _GRID_SIDE
    left, right = (first_column + _extent(busiest.sum(axis=0))) * width / _GRID_SIDE
    wanted_side = max(_MARGIN * (bottom - top), _MARGIN * (right - left), height / MAX_ZOOM, 1)
    side = min(round(wanted_side), height)
    square_top = np.clip(round((top + bottom - side) / 2), 0, height - side)
    square_left = np.clip(round((left + right - side) / 2), 0, width - side)
    return int(square_top), int(square_left), side


def _extent(motion: np.ndarray) -> np.ndarray:
    """Return the start and the end of the cells along one axis that hold nearly all the motion."""
    shares = motion.cumsum() / motion.sum()
    first, last = np.searchsorted(shares, [_OUTLIER_SHARE, 1 - _OUTLIER_SHARE])
    return np.array([first, last + 1])
