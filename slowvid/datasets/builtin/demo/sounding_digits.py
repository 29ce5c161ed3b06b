"""Demo videos whose class is told half by the pictures and half by the sound.

Digits slide to the left or to the right, while a low or a high tone beeps in noise. The four
classes are the combinations, so either input alone can be right only half of the time.
"""

import functools
import os
from collections.abc import Mapping

import numpy as np

from slowvid.config import CfgNode, with_keys
from slowvid.datasets.base import DATASET_REGISTRY
from slowvid.datasets.builtin.demo import moving_digits
from slowvid.datasets.builtin.demo.files import generate_once, write_h264
from slowvid.datasets.catalog import Catalog, load_catalog
from slowvid.datasets.video_dataset import VideoDataset

# In pixels per frame, and in hertz.
SPEEDS = {"left": -3, "right": 3}
PITCHES = {"low": (250, 600), "high": (900, 2000)}
CLASSES = [(direction, pitch) for direction in SPEEDS for pitch in PITCHES]
FPS = 30
SAMPLE_RATE = 22050


@DATASET_REGISTRY.register()
class SoundingDigits(VideoDataset):
    """Writes its MP4 files, which have audio, under OUTPUT_DIR once, and then reads them."""

    def load_catalog(self, cfg: CfgNode, split: str) -> Catalog:
        demo = cfg.SOUNDING_DIGITS
        counts = {"train": demo.NUM_TRAIN, "val": demo.NUM_VAL, "test": demo.NUM_TEST}
        name = f"sounding_digits_{demo.NUM_TRAIN}_{demo.NUM_VAL}_{demo.NUM_TEST}"
        folder = generate_once(cfg, name, functools.partial(write_videos, counts=counts))
        return load_catalog(with_keys(cfg, {"DATA.PATH_TO_DATA_DIR": folder}), split)


def write_videos(folder: str, counts: Mapping[str, int]) -> None:
    """Write `counts[split]` videos for each split, and their lists."""
    digits, photographs = moving_digits.load_pictures()
    with open(os.path.join(folder, "classes.txt"), "w") as file:
        file.writelines(f"{direction}_{pitch}\n" for direction, pitch in CLASSES)
    for split_number, (split, count) in enumerate(counts.items()):
        os.makedirs(os.path.join(folder, split))
        with open(os.path.join(folder, f"{split}.csv"), "w") as listing:
            for number in range(count):
                rng = np.random.default_rng([split_number, number])
                name, label = f"{split}/{number:04d}.mp4", number % len(CLASSES)
                direction, pitch = CLASSES[label]
                frames = moving_digits.render_video(rng, digits, photographs, SPEEDS[direction])
                audio = _render_beeps(rng, rng.uniform(*PITCHES[pitch]), len(frames) / FPS)
                write_h264(os.path.join(folder, name), frames, FPS, audio, SAMPLE_RATE)
                listing.write(f"{name} {label}\n")


def _render_beeps(rng: np.random.Generator, frequency: float, seconds: float) -> np.ndarray:
    """Return mono samples of a tone that beeps several times a second, in white noise."""
    times = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    loudness = np.sin(2 * np.pi * (rng.uniform(3, 6) * times + rng.random())).clip(min=0)
    tone = rng.uniform(0.1, 0.5) * loudness * np.sin(2 * np.pi * frequency * times)
    return tone + rng.normal(0, rng.uniform(0.01, 0.1), len(times))
