"""Demo videos in which only motion tells the classes apart.

Handwritten digits (Alpaydin and Kaynak's, as bundled with scikit-learn) slide across its two sample
photographs and wrap around. In any 16 frames every class passes through the same 16 positions, so
the classes differ in the order of their frames alone.
"""

import functools
import os
from collections.abc import Mapping

import numpy as np

from slowvid.config import CfgNode, with_keys
from slowvid.config.tasks import task_traits
from slowvid.datasets.base import DATASET_REGISTRY
from slowvid.datasets.builtin.demo.files import generate_once, write_h264
from slowvid.datasets.catalog import Catalog, load_catalog
from slowvid.datasets.video_dataset import VideoDataset

# In positions per frame. Each speed is odd, so all positions are visited before any repeats.
SPEEDS = {"left": -1, "right": 1, "fast_left": -3, "fast_right": 3}
POSITIONS = 16
SIZE = 48
NUM_FRAMES = 32
_DIGIT_SIZE = 16


@DATASET_REGISTRY.register()
class MovingDigits(VideoDataset):
    """Writes its H.264 files and lists under OUTPUT_DIR once, then reads them like any others."""

    def load_catalog(self, cfg: CfgNode, split: str) -> Catalog:
        demo = cfg.MOVING_DIGITS
        counts = {"train": demo.NUM_TRAIN, "val": demo.NUM_VAL, "test": demo.NUM_TEST}
        num_classes = 0 if task_traits(cfg).target_kind == "numbers" else demo.NUM_CLASSES
        name = f"moving_digits_{num_classes}_{demo.NUM_TRAIN}_{demo.NUM_VAL}_{demo.NUM_TEST}"
        write = functools.partial(write_videos, counts=counts, num_classes=num_classes)
        folder = generate_once(cfg, name, write)
        return load_catalog(with_keys(cfg, {"DATA.PATH_TO_DATA_DIR": folder}), split)


def write_videos(folder: str, counts: Mapping[str, int], num_classes: int) -> None:
    """Write `counts[split]` videos for each split, and their lists.

    If `num_classes` is 0, a video's label is its speed to the right, in pixels per frame.
    """
    digits, photographs = load_pictures()
    classes = list(SPEEDS)[:num_classes]
    if classes:
        with open(os.path.join(folder, "classes.txt"), "w") as file:
            file.writelines(f"{name}\n" for name in classes)
    for split_number, (split, count) in enumerate(counts.items()):
        os.makedirs(os.path.join(folder, split))
        with open(os.path.join(folder, f"{split}.csv"), "w") as listing:
            for number in range(count):
                rng = np.random.default_rng([split_number, number])
                name = f"{split}/{number:04d}.mp4"
                label: float
                speed: float
                if classes:
                    label = number % num_classes
                    speed = SPEEDS[classes[int(label)]] * (SIZE // POSITIONS)
                else:
                    label = speed = round(rng.uniform(-4, 4), 2)
                frames = render_video(rng, digits, photographs, speed)
                write_h264(os.path.join(folder, name), frames)
                listing.write(f"{name} {label}\n")


def load_pictures() -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the digits, N x 8 x 8 from 0 to 1, and the photographs for the background."""
    from sklearn.datasets import load_digits, load_sample_images

    return load_digits().images / 16, [image[::3, ::3] for image in load_sample_images().images]


def render_video(
    rng: np.random.Generator, digits: np.ndarray, photographs: list[np.ndarray], speed: float
) -> np.ndarray:
    """Return uint8 frames, T x H x W x 3, of digits that slide right by `speed` pixels a frame."""
    photograph = photographs[rng.integers(len(photographs))]
    top, left = (rng.integers(side - SIZE) for side in photograph.shape[:2])
    background = 0.5 * photograph[top : top + SIZE, left : left + SIZE]
    ink = np.zeros((SIZE, SIZE, 1))
    for row in range(0, SIZE, _DIGIT_SIZE):
        # The digits are 8 x 8 pixels, and are enlarged by repeating each pixel.
        scale = _DIGIT_SIZE // 8
        digit = np.kron(digits[rng.integers(len(digits))], np.ones((scale, scale)))
        strip = np.pad(digit, [(0, 0), (0, SIZE - _DIGIT_SIZE)])
        ink[row : row + _DIGIT_SIZE, :, 0] = np.roll(strip, rng.integers(SIZE), axis=1)
    colour = rng.uniform(180, 255, 3)
    shifts = np.round(np.arange(NUM_FRAMES) * speed).astype(int)
    masks = np.stack([np.roll(ink, shift, axis=1) for shift in shifts])
    return (background + masks * (colour - background)).round().astype(np.uint8)
