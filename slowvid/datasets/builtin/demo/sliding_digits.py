"""Demo videos with events: digits tremble on a photograph, and now and then slide one way.

Horizontal and vertical movements come independently, so events may overlap.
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

# For each axis of a frame, the classes of moving backwards and forwards along it.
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
    """Write `count` videos and their table of events. Every fifth video has no event."""
    from sklearn.datasets import load_digits, load_sample_images

    digits = load_digits().images / 16
    photographs = [image[::3, ::3] for image in load_sample_images().images]
    rows: list[tuple[object, ...]] = []
    for number in range(count):
        rng, name = np.random.default_rng(number), f"{number:03d}.mp4"
        # Each frame's vertical and horizontal move. Outside events, the digits only tremble.
        moves = rng.integers(-1, 2, (seconds * FPS, 2))
        events = _add_events(rng, moves) if number % 5 < 4 else []
        if events:
            rows += [(name, *event) for event in sorted(events)]
        else:
            rows.append((name, "", "", ""))
        write_h264(os.path.join(folder, name), _render_video(rng, digits, photographs, moves), FPS)
    write_csv(os.path.join(folder, "events.csv"), ("video", "start", "end", "label"), rows)


def _add_events(rng: np.random.Generator, moves: np.ndarray) -> list[tuple[float, float, str]]:
    """Overwrite parts of `moves`, T x 2, with slides. Returns each slide's start, end and label."""
    events = []
    for axis, labels in enumerate(DIRECTIONS):
        end = 0
        while True:
            start = end + round(rng.uniform(*_PAUSE_SECONDS) * FPS)
            end = start + round(rng.uniform(*_EVENT_SECONDS) * FPS)
            if end > len(moves):
                break
            direction = rng.integers(2)
            sign = 1 if direction == 1 else -1
            moves[start:end, axis] = sign * rng.integers(1, 3)
            events.append((start / FPS, end / FPS, labels[direction]))
    return events


def _render_video(
    rng: np.random.Generator, digits: np.ndarray, photographs: list[np.ndarray], moves: np.ndarray
) -> np.ndarray:
    """Return the uint8 frames, T x H x W x 3, of four digits that follow `moves`, T x 2."""
    photograph = photographs[rng.integers(len(photographs))]
    top, left = (rng.integers(side - SIZE) for side in photograph.shape[:2])
    background = 0.5 * photograph[top : top + SIZE, left : left + SIZE]
    tiles = digits[rng.integers(len(digits), size=(2, 2))]
    ink = np.kron(np.block([list(row) for row in tiles]), np.ones((2, 2)))[..., None]
    masks = np.stack([np.roll(ink, offset, (0, 1)) for offset in moves.cumsum(0)])
    colour = rng.uniform(180, 255, 3)
    return (background + masks * (colour - background)).round().astype(np.uint8)
