"""Demo videos with two labels each: the verb says how a pattern moves, and the noun which it is.

The lists also name a camera, of which one is noisy, so that metrics can be broken down by it.
"""

import itertools
import os
from collections.abc import Mapping
from functools import partial

import numpy as np

from slowvid.config import CfgNode, with_keys
from slowvid.datasets.base import DATASET_REGISTRY
from slowvid.datasets.builtin.demo.drifting_patterns import PATTERNS, render_video
from slowvid.datasets.builtin.demo.files import generate_once, write_h264
from slowvid.datasets.catalog import Catalog, load_catalog
from slowvid.datasets.video_dataset import VideoDataset
from slowvid.utils.files import write_csv

#: For each verb, the direction in which the pattern drifts.
VERBS = {"rise": "up", "fall": "down"}
#: For each camera, the standard deviation of its noise, in grey levels.
CAMERA_NOISE = {"clear": 0, "noisy": 60}


@DATASET_REGISTRY.register()
class PatternActions(VideoDataset):
    """Writes its H.264 files and lists under OUTPUT_DIR once, then reads them like any others."""

    def load_catalog(self, cfg: CfgNode, split: str) -> Catalog:
        demo = cfg.DRIFTING_PATTERNS
        counts = {"train": demo.NUM_TRAIN, "val": demo.NUM_VAL, "test": demo.NUM_TEST}
        name = f"pattern_actions_{demo.NUM_TRAIN}_{demo.NUM_VAL}_{demo.NUM_TEST}"
        folder = generate_once(cfg, name, partial(_write_videos, counts=counts))
        return load_catalog(with_keys(cfg, {"DATA.PATH_TO_DATA_DIR": folder}), split)


def _write_videos(folder: str, counts: Mapping[str, int]) -> None:
    """Write `counts[split]` videos and a list for each split, cycling through all combinations."""
    for seed, (split, count) in enumerate(counts.items()):
        os.makedirs(os.path.join(folder, split))
        combinations = itertools.cycle(itertools.product(CAMERA_NOISE, PATTERNS, VERBS))
        rows = []
        for number, (camera, noun, verb) in enumerate(itertools.islice(combinations, count)):
            rng = np.random.default_rng([seed, number])
            frames = render_video(rng, noun, VERBS[verb])
            noisy_frames = frames + rng.normal(0, CAMERA_NOISE[camera], (*frames.shape[:3], 1))
            path = f"{split}/{number:04d}.mp4"
            write_h264(os.path.join(folder, path), noisy_frames.clip(0, 255).astype(np.uint8))
            rows.append([path, verb, noun, camera])
        write_csv(os.path.join(folder, f"{split}.csv"), ["path", "verb", "noun", "camera"], rows)
