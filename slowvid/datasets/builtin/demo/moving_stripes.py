"""Demo frames in the formats of Charades and AVA.

Striped tiles stand in front of scikit-learn's sample photographs. Each tile has its own actions:
its stripes drift left or right, it blinks, it is red rather than blue. Only the last of these can
be seen in one frame.
"""

import functools
import os
from collections.abc import Callable, Mapping

import numpy as np
from PIL import Image

from slowvid.config import CfgNode, with_keys
from slowvid.datasets.base import DATASET_REGISTRY
from slowvid.datasets.builtin.ava import Ava
from slowvid.datasets.builtin.charades import Charades
from slowvid.datasets.builtin.demo.files import generate_once

ACTIONS = ("drift left", "drift right", "blink", "be red")
FPS = 8
# The height and width of the videos, which take turns.
_SIZES = ((48, 48), (48, 64), (64, 48))
_CELL = 24
_STRIPE_PERIOD = 12
_HEADER = "original_vido_id video_id frame_id path labels\n"


@DATASET_REGISTRY.register()
class StripeVideos(Charades):
    """Writes its frames and lists under OUTPUT_DIR once, then reads them like any others."""

    def __init__(self, cfg: CfgNode, split: str) -> None:
        folder = _generate(cfg, "stripe_videos", write_labelled_frames)
        places = {"DATA.PATH_TO_DATA_DIR": folder, "DATA.CLASS_FILE": "classes.txt"}
        super().__init__(with_keys(cfg, places), split)


@DATASET_REGISTRY.register()
class StripeBoxes(Ava):
    """Writes its frames and annotations under OUTPUT_DIR once, then reads them like any others."""

    def __init__(self, cfg: CfgNode, split: str) -> None:
        folder = _generate(cfg, "stripe_boxes", write_key_frames)
        keys = ("AVA.FRAME_DIR", "AVA.FRAME_LIST_DIR", "AVA.ANNOTATION_DIR")
        super().__init__(with_keys(cfg, dict.fromkeys(keys, folder)), split)


def write_labelled_frames(folder: str, counts: Mapping[str, int]) -> None:
    """A video has the actions of all its tiles."""
    _write(folder, "classes.txt", [f"{name}\n" for name in ACTIONS])
    for split_number, (split, count) in enumerate(counts.items()):
        lines = [_HEADER]
        for video in range(count):
            rng = np.random.default_rng([split_number, video])
            frames, _, actions = _draw(rng, _SIZES[0], FPS + 4, most_tiles=2)
            labels = ",".join(map(str, np.flatnonzero(actions.any(0))))
            lines += _save_frames(folder, f"{split}_{video:04d}", video, frames, labels)
        _write(folder, f"{split}.csv", lines)


def write_key_frames(folder: str, counts: Mapping[str, int]) -> None:
    """Videos differ in size and length, and have a new scene around each whole second from 1.

    The predicted boxes are a little off. A few tiles are missed, and a few boxes are on nothing.
    """
    items = [f'item {{\n  name: "{name}"\n  id: {n}\n}}\n' for n, name in enumerate(ACTIONS, 1)]
    _write(folder, "actions.pbtxt", items)
    for split_number, (split, count) in enumerate(counts.items()):
        lines, true, predicted = [_HEADER], [], []
        video = 0
        while count > 0:
            rng = np.random.default_rng([split_number, video])
            name, seconds = f"{split}_{video:04d}", min(count, 4 + video % 5)
            scenes = [_draw(rng, _SIZES[video % len(_SIZES)], FPS, 3) for _ in range(seconds)]
            frames = np.concatenate([scenes[0][0][: FPS // 2], *(scene[0] for scene in scenes)])
            lines += _save_frames(folder, name, video, frames)
            for second, (_, boxes, actions) in enumerate(scenes, 1):
                for tile, box in enumerate(boxes):
                    own = [str(action + 1) for action in np.flatnonzero(actions[tile])] or [""]
                    true += [_box_line(name, second, box, action, tile) for action in own]
                    score = 0.3 if rng.random() < 0.03 else 0.99
                    guess = (box + rng.uniform(-0.02, 0.02, 4)).clip(0, 1)
                    predicted.append(_box_line(name, second, guess, "", score))
                if rng.random() < 0.1:
                    predicted.append(_box_line(name, second, np.array([0, 0, 0.1, 0.1]), "", 0.95))
            video, count = video + 1, count - seconds
        _write(folder, f"{split}.csv", lines)
        _write(folder, f"{split}_boxes.csv", true)
        _write(folder, f"{split}_predicted_boxes.csv", predicted)


def _generate(cfg: CfgNode, name: str, write: Callable[..., None]) -> str:
    counts = {"train": cfg.MOVING_STRIPES.NUM_TRAIN, "val": cfg.MOVING_STRIPES.NUM_TEST}
    folder = "_".join(map(str, [name, *counts.values()]))
    return generate_once(cfg, folder, functools.partial(write, counts=counts))


def _draw(
    rng: np.random.Generator, size: tuple[int, int], num_frames: int, most_tiles: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return frames, T x H x W x 3, boxes as shares of them, K x 4, and actions, K x 4."""
    height, width = size
    photograph = _photographs()[rng.integers(2)]
    top, left = (rng.integers(side - max(size)) for side in photograph.shape[:2])
    frames = np.tile(
        0.3 * photograph[top : top + height, left : left + width], (num_frames, 1, 1, 1)
    )
    times = np.arange(num_frames)[:, None]
    boxes, actions = [], []
    for cell in rng.permutation(4)[: rng.integers(1, most_tiles + 1)]:
        side = rng.integers(16, _CELL - 2)
        y = cell // 2 * height // 2 + rng.integers(height // 2 - side)
        x = cell % 2 * width // 2 + rng.integers(width // 2 - side)
        drift, blinks, is_red = rng.integers(-1, 2), rng.random() < 0.3, rng.random() < 0.4
        phase = (np.arange(side) - 2 * drift * times) / _STRIPE_PERIOD + rng.random()
        stripes = 0.6 + 0.4 * np.sin(2 * np.pi * phase)
        stripes *= 1 - 0.6 * blinks * ((times + rng.integers(2)) % 2)
        colour = np.array([255, 150, 90])[:: 1 if is_red else -1]
        frames[:, y : y + side, x : x + side] = stripes[:, None, :, None] * colour
        boxes.append([x / width, y / height, (x + side) / width, (y + side) / height])
        actions.append([drift < 0, drift > 0, blinks, is_red])
    return frames.round().astype(np.uint8), np.array(boxes), np.array(actions)


@functools.cache
def _photographs() -> list[np.ndarray]:
    from sklearn.datasets import load_sample_images

    return [picture[::3, ::3] for picture in load_sample_images().images]


def _save_frames(
    folder: str, name: str, video: int, frames: np.ndarray, labels: str = ""
) -> list[str]:
    """Return their lines in the frame list."""
    os.makedirs(os.path.join(folder, name))
    paths = [f"{name}/{number:06d}.jpg" for number in range(len(frames))]
    for path, frame in zip(paths, frames, strict=True):
        Image.fromarray(frame).save(os.path.join(folder, path), quality=92)
    return [f'{name} {video} {number} {path} "{labels}"\n' for number, path in enumerate(paths)]


def _box_line(video: str, second: int, box: np.ndarray, action: str, last: float) -> str:
    return f"{video},{second:04d},{','.join(f'{value:.3f}' for value in box)},{action},{last}\n"


def _write(folder: str, name: str, lines: list[str]) -> None:
    with open(os.path.join(folder, name), "w") as file:
        file.writelines(lines)
