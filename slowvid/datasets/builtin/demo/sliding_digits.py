"""Demo videos with events: digits tremble on a photograph, and now and then slide one way.

Sideways and upright movements come independently, so events may overlap.
"""

import functools
import os

import numpy as np

from slowvid.config import CfgNode, with_keys
from slowvid.datasets.base import DATASET_REGISTRY
from slowvid.datasets.builtin.demo.files import generate_once, write_h264
from slowvid.datasets.catalog import Catalog
from slowvid.datasets.events import Events
from slowvid.utils.files import write_csv

# For each axis of a picture, the classes of moving backwards and forwards along it.
DIRECTIONS = (("up", "down"), ("left", "right"))
FPS, SIZE = 10, 32
_EVENT_SECONDS, _PAUSE_SECONDS = (1.5, 9), (2, 16)


@DATASET_REGISTRY.register()
class SlidingDigits(Events):
    """Writes its H.264 files and one table under OUTPUT_DIR once, then reads them like others."""

    def load_catalog(self, cfg: CfgNode, split: str) -> Catalog:
        count, seconds = cfg.SLIDING_DIGITS.NUM_VIDEOS, cfg.SLIDING_DIGITS.SECONDS
        write = functools.partial(write_videos, count=count, seconds=seconds)
        folder = generate_once(cfg, f"sliding_digits_{count}_{seconds}", write)
        self.cache_dir = f"{folder}_features"
        return super().load_catalog(with_keys(cfg, {"DATA.PATH_TO_DATA_DIR": folder}), split)


def write_videos(folder: str, count: int, seconds: int) -> None:
    """Every fifth has no event."""
    from sklearn.datasets import load_digits, load_sample_images

    digits = load_digits().images / 16
    photographs = [picture[::3, ::3] for picture in load_sample_images().images]
    rows: list[tuple[object, ...]] = []
    for number in range(count):
        rng, name = np.random.default_rng(number), f"{number:03d}.mp4"
        moves, events = rng.integers(-1, 2, (seconds * FPS, 2)), []
        for axis, labels in enumerate(DIRECTIONS if number % 5 < 4 else ()):
            end = 0
            while True:
                start = end + round(rng.uniform(*_PAUSE_SECONDS) * FPS)
                if (end := start + round(rng.uniform(*_EVENT_SECONDS) * FPS)) > len(moves):
                    break
                way = rng.integers(2)
                moves[start:end, axis] = (2 * way - 1) * rng.integers(1, 3)
                events.append((name, start / FPS, end / FPS, labels[way]))
        rows += sorted(events) or [(name, "", "", "")]
        photograph = photographs[rng.integers(len(photographs))]
        top, left = (rng.integers(side - SIZE) for side in photograph.shape[:2])
        background = 0.5 * photograph[top : top + SIZE, left : left + SIZE]
        tiles = digits[rng.integers(len(digits), size=(2, 2))]
        ink = np.kron(np.block([list(row) for row in tiles]), np.ones((2, 2)))[..., None]
        masks = np.stack([np.roll(ink, place, (0, 1)) for place in moves.cumsum(0)])
        frames = background + masks * (rng.uniform(180, 255, 3) - background)
        write_h264(os.path.join(folder, name), frames.round().astype(np.uint8), FPS)
    write_csv(os.path.join(folder, "events.csv"), ("video", "start", "end", "label"), rows)
