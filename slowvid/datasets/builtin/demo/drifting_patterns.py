"""Demo videos for pre-training, whose classes survive crops, mirrors and changes of colour.

A class is a pattern and whether it drifts up or down. Colours, size and position are random, and
the colours also change during a video.
"""

import os
from collections.abc import Mapping
from functools import partial

import numpy as np

from slowvid.config import CfgNode, with_keys
from slowvid.datasets.base import DATASET_REGISTRY
from slowvid.datasets.builtin.demo.files import generate_once, write_h264
from slowvid.datasets.catalog import Catalog
from slowvid.datasets.pretraining import PartlyLabelled

# Each pattern maps horizontal and vertical phases to values from -1 to 1.
PATTERNS = {
    "stripes": lambda x, y: np.cos(y + 0 * x),
    "checks": lambda x, y: np.cos(x) * np.cos(y),
    "dots": lambda x, y: (np.cos(x) + np.cos(y)) / 2,
}
DIRECTIONS = {"up": 1, "down": -1}
CLASSES = [(pattern, direction) for pattern in PATTERNS for direction in DIRECTIONS]
SIZE = 32
NUM_FRAMES = 10


@DATASET_REGISTRY.register()
class DriftingPatterns(PartlyLabelled):
    """Writes its H.264 files into class folders under OUTPUT_DIR once, then reads them."""

    def load_catalog(self, cfg: CfgNode, split: str) -> Catalog:
        demo = cfg.DRIFTING_PATTERNS
        counts = {"train": demo.NUM_TRAIN, "val": demo.NUM_VAL, "test": demo.NUM_TEST}
        name = f"drifting_patterns_{demo.NUM_TRAIN}_{demo.NUM_VAL}_{demo.NUM_TEST}"
        folder = generate_once(cfg, name, partial(_write_videos, counts=counts))
        return super().load_catalog(with_keys(cfg, {"DATA.PATH_TO_DATA_DIR": folder}), split)


def _write_videos(folder: str, counts: Mapping[str, int]) -> None:
    """Write `counts[split]` videos for each split, cycling through the classes."""
    for seed, (split, count) in enumerate(counts.items()):
        for number in range(count):
            pattern, direction = CLASSES[number % len(CLASSES)]
            class_folder = os.path.join(folder, split, f"{pattern}_{direction}")
            os.makedirs(class_folder, exist_ok=True)
            frames = render_video(np.random.default_rng([seed, number]), pattern, direction)
            write_h264(os.path.join(class_folder, f"{number:04d}.mp4"), frames)


def render_video(rng: np.random.Generator, pattern: str, direction: str) -> np.ndarray:
    """Return the uint8 frames, T x H x W x 3, of a pattern that drifts in a direction."""
    time, down, across = np.ogrid[:NUM_FRAMES, :SIZE, :SIZE]
    frequency = 2 * np.pi / rng.uniform(10, 13)
    speed = DIRECTIONS[direction] * rng.uniform(1.5, 2)
    x = across + rng.uniform(0, SIZE)
    y = down + speed * time + rng.uniform(0, SIZE)
    ink = np.tanh(3 * PATTERNS[pattern](frequency * x, frequency * y))[..., None]
    first_colour, last_colour = rng.uniform(95, 160, (2, 3))
    background = np.linspace(first_colour, last_colour, NUM_FRAMES)[:, None, None]
    contrast = rng.choice([-1, 1]) * rng.uniform(40, 90, 3)
    return (background + ink * contrast).round().astype(np.uint8)
