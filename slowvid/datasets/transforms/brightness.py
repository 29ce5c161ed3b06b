"""Brightening dark clips. An export's script holds a copy of this code, so it uses no torch."""

import math

import numpy as np

#: A clip whose mean pixel value, from 0 to 255, is at most this is dark, and is fully brightened.
DARK_LEVEL = 32
# A clip of this mean or more is left as it is. Between the two levels the correction fades out, so
# that neighbouring windows of a video never look very different.
_WELL_LIT_LEVEL = 64
# The share of the pixel values that the stretch may clip at each end.
_CLIPPED_SHARE = 0.005
# The stretch amplifies noise too, so it starts from a range of at least this many levels.
_MIN_RANGE = 16
# The gamma brings the mean towards this share of white, but is never below `_MIN_GAMMA`.
_TARGET_MEAN = 0.45
_MIN_GAMMA = 0.4
# About this many rows and columns of each frame are measured.
_SAMPLES_PER_SIDE = 64


def brightness_table(frames: np.ndarray) -> np.ndarray | None:
    """Choose one contrast stretch and one gamma for all frames and colours of a clip.

    Args:
        frames: uint8 T x H x W x 3.

    Returns:
        The new uint8 value for each of the 256 pixel values, or None if the clip is well lit.
    """
    row_step, column_step = (max(side // _SAMPLES_PER_SIDE, 1) for side in frames.shape[1:3])
    counts = np.bincount(frames[:, ::row_step, ::column_step].ravel(), minlength=256)
    levels, shares = np.arange(256), counts / counts.sum()
    mean = float(shares @ levels)
    strength = min((_WELL_LIT_LEVEL - mean) / (_WELL_LIT_LEVEL - DARK_LEVEL), 1)
    if strength <= 0:
        return None
    darkest, brightest = np.searchsorted(shares.cumsum(), [_CLIPPED_SHARE, 1 - _CLIPPED_SHARE])
    # These limits keep a picture with almost no contrast from turning black or white.
    black = min(darkest, mean / 2)
    level_range = max(brightest - black, (mean - black) / _TARGET_MEAN, _MIN_RANGE)
    stretched = ((levels - black) / level_range).clip(0, 1)
    stretched_mean = max(float(shares @ stretched), 1 / 255)
    gamma = np.clip(math.log(_TARGET_MEAN) / math.log(stretched_mean), _MIN_GAMMA, 1)
    brightened = 255 * stretched**gamma
    return np.round(levels + strength * (brightened - levels)).astype(np.uint8)


def brightened(frames: np.ndarray) -> np.ndarray:
    """Return uint8 T x H x W x 3 with its `brightness_table` applied, or itself if well lit."""
    table = brightness_table(frames)
    return frames if table is None else table[frames]
