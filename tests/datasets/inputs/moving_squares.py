"""Clips whose classes differ only in the direction in which a textured square moves."""

import numpy as np

from tests.datasets.videos import write_video

DIRECTIONS = {"right": (1, 0), "down": (0, 1), "left": (-1, 0), "up": (0, -1)}


def texture(rng, height, width):
    coarse = rng.integers(0, 256, (height // 4, width // 4, 1), dtype=np.uint8)
    return coarse.repeat(4, 0).repeat(4, 1).repeat(3, 2)


def square_frames(steps, seed=0):
    """Return 60 x 80 frames, in which the square moves by each of the (x, y) `steps` in turn."""
    rng = np.random.default_rng(seed)
    background, square = texture(rng, 60, 80), texture(rng, 20, 20)
    path = np.cumsum([(0, 0), *steps], axis=0)
    path += rng.integers((26, 16), (35, 25)) - (path.min(0) + path.max(0)) // 2
    frames = np.stack([background] * len(path))
    for frame, (left, top) in zip(frames, path, strict=True):
        frame[top : top + 20, left : left + 20] = square
    return frames


def write_directions(folder, per_class):
    """Write class folders of videos that have 12 frames."""
    for label, (name, step) in enumerate(DIRECTIONS.items()):
        for number in range(per_class):
            frames = square_frames([step] * 11, seed=100 * label + number)
            write_video(folder / name / f"{name}{number:02}.mp4", frames)
    return folder
