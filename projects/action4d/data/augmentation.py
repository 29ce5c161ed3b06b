"""Augmentation of training windows: bool arrays, T x X x Y x Z, with Z the height."""

import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class VolumeAugmentation:
    """Rotates a window, drops some of its voxels, and shifts its frames down, all at random.

    It draws from NumPy's global generator, which the loader seeds for each sample.
    """

    degrees: float = 180.0
    min_keep: float = 0.7
    max_shift: int = 5

    def __call__(self, window: np.ndarray) -> np.ndarray:
        num_frames = len(window)
        window = rotate(window, np.random.uniform(-self.degrees, self.degrees))
        window = drop_voxels(window, np.random.uniform(self.min_keep, 1, num_frames))
        return shift_down(window, np.random.randint(self.max_shift + 1, size=num_frames))


def rotate(window: np.ndarray, degrees: float) -> np.ndarray:
    """Rotate about the vertical axis, with nearest-neighbour sampling and replicated edges."""
    width, depth = window.shape[1:3]
    middle_x, middle_y = (width - 1) / 2, (depth - 1) / 2
    x, y = np.arange(width)[:, None] - middle_x, np.arange(depth) - middle_y
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    from_x = np.rint(middle_x + cos * x + sin * y).clip(0, width - 1).astype(int)
    from_y = np.rint(middle_y - sin * x + cos * y).clip(0, depth - 1).astype(int)
    vertical_columns = window.reshape(len(window), width * depth, -1)
    return vertical_columns.take(from_x * depth + from_y, axis=1)


def drop_voxels(window: np.ndarray, keep: np.ndarray) -> np.ndarray:
    """Keep each occupied voxel of frame t with the probability `keep[t]`."""
    occupied = np.flatnonzero(window)
    frame_of_voxel = occupied // window[0].size
    result = np.zeros(window.size, bool)
    result[occupied] = np.random.random(len(occupied)) < keep[frame_of_voxel]
    return result.reshape(window.shape)


def shift_down(window: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Move frame t by `shifts[t]` cells towards height 0, and leave the top empty."""
    result = np.zeros_like(window)
    for target, frame, shift in zip(result, window, shifts, strict=True):
        kept = frame[..., shift:]
        target[..., : kept.shape[-1]] = kept
    return result
