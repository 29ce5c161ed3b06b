"""The three augmentations of training windows, which are bool T x X x Y x Z."""

import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Augmentation:
    """Draws from NumPy's global generator, which the loader seeds for each sample."""

    degrees: float = 180.0
    min_keep: float = 0.7
    max_shift: int = 5

    def __call__(self, window: np.ndarray) -> np.ndarray:
        random, frames = np.random, len(window)
        window = rotate(window, random.uniform(-self.degrees, self.degrees))
        window = drop_voxels(window, random.uniform(self.min_keep, 1, frames))
        return shift_down(window, random.randint(self.max_shift + 1, size=frames))


def rotate(window: np.ndarray, degrees: float) -> np.ndarray:
    """Turn about the vertical axis: nearest neighbours, with the edges replicated."""
    width, depth = window.shape[1:3]
    middle_x, middle_y = (width - 1) / 2, (depth - 1) / 2
    x, y = np.arange(width)[:, None] - middle_x, np.arange(depth) - middle_y
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    from_x = np.rint(middle_x + cos * x + sin * y).clip(0, width - 1).astype(int)
    from_y = np.rint(middle_y - sin * x + cos * y).clip(0, depth - 1).astype(int)
    return window.reshape(len(window), width * depth, -1).take(from_x * depth + from_y, axis=1)


def drop_voxels(window: np.ndarray, keep: np.ndarray) -> np.ndarray:
    """Keep each voxel with its frame's probability. Only the occupied ones need a draw."""
    occupied = np.flatnonzero(window)
    result = np.zeros(window.size, bool)
    result[occupied] = np.random.random(len(occupied)) < keep[occupied // window[0].size]
    return result.reshape(window.shape)


def shift_down(window: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Move each frame by its own number of cells towards height 0, and leave the top empty."""
    result = np.zeros_like(window)
    for target, frame, shift in zip(result, window, shifts, strict=True):
        kept = frame[..., shift:]
        target[..., : kept.shape[-1]] = kept
    return result
