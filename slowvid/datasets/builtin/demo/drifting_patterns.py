"""Demo videos for pre-training, whose classes survive crops, mirrors and changes of colour.

A class is a pattern and whether it drifts up or down. Colours, size and place are random, and the
colours also change during a video.
"""

import os
from collections.abc import Mapping
from functools import partial

import numpy as np

from slowvid.config import CfgNode
from slowvid.datasets.base import DATASET_REGISTRY
from slowvid.datasets.builtin.demo.files import generate_once, write_h264
from slowvid.datasets.catalog import Catalog
from slowvid.datasets.pretraining import PartlyLabelled

# Each maps phases across and down to values from -1 to 1.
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
        counts = {s: cfg.DRIFTING_PATTERNS[f"NUM_{s.upper()}"] for s in ("train", "val", "test")}
        name = "drifting_patterns_{train}_{val}_{test}".format(**counts)
        own = cfg.clone()
        own.DATA.PATH_TO_DATA_DIR = generate_once(cfg, name, partial(_write, counts=counts))
        return super().load_catalog(own, split)


def _write(folder: str, counts: Mapping[str, int]) -> None:
    for seed, (split, count) in enumerate(counts.items()):
        for number in range(count):
            pattern, direction = CLASSES[number % len(CLASSES)]
            place = os.path.join(folder, split, f"{pattern}_{direction}")
            os.makedirs(place, exist_ok=True)
            frames = _draw(np.random.default_rng([seed, number]), pattern, direction)
            write_h264(os.path.join(place, f"{number:04d}.mp4"), frames)


def _draw(rng: np.random.Generator, pattern: str, direction: str) -> np.ndarray:
    time, down, across = np.ogrid[:NUM_FRAMES, :SIZE, :SIZE]
    frequency, speed = 2 * np.pi / rng.uniform(10, 13), DIRECTIONS[direction] * rng.uniform(1.5, 2)
    x, y = across + rng.uniform(0, SIZE), down + speed * time + rng.uniform(0, SIZE)
    ink = np.tanh(3 * PATTERNS[pattern](frequency * x, frequency * y))[..., None]
    first, last = rng.uniform(95, 160, (2, 3))
    background = np.linspace(first, last, NUM_FRAMES)[:, None, None]
    contrast = rng.choice([-1, 1]) * rng.uniform(40, 90, 3)
    return (background + ink * contrast).round().astype(np.uint8)
