"""Demo frames in the formats of Charades and AVA.

Striped tiles stand in front of scikit-learn's sample photographs. Each tile has its own actions:
its stripes drift left or right, it blinks, it is red rather than blue. Only the colour can be seen
in a single frame.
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
# The height and width of the videos, which cycle through these sizes.
_SIZES = ((48, 48), (48, 64), (64, 48))
_CELL = 24
_STRIPE_PERIOD = 12
_HEADER = "original_vido_id video_id frame_id path labels\n"


@DATASET_REGISTRY.register()
class StripeVideos(Charades):
    """Writes its frames and lists under OUTPUT_DIR once, then reads them like any others."""

    def __init__(self, cfg: CfgNode, split: str) -> None:
        folder = _generate(cfg, "stripe_videos", write_labelled_frames)
        options = {"DATA.PATH_TO_DATA_DIR": folder, "DATA.CLASS_FILE": "classes.txt"}
        super().__init__(with_keys(cfg, options), split)


@DATASET_REGISTRY.register()
class StripeBoxes(Ava):
    """Writes its frames and annotations under OUTPUT_DIR once, then reads them like any others."""

    def __init__(self, cfg: CfgNode, split: str) -> None:
        folder = _generate(cfg, "stripe_boxes", write_key_frames)
        options = {
            "AVA.FRAME_DIR": folder,
            "AVA.FRAME_LIST_DIR": folder,
            "AVA.ANNOTATION_DIR": folder,
        }
        super().__init__(with_keys(cfg, options), split)


def write_labelled_frames(folder: str, counts: Mapping[str, int]) -> None:
    """Write frames and lists in Charades' format. A video has the actions of all its tiles."""
    _write_lines(folder, "classes.txt", [f"{name}\n" for name in ACTIONS])
    for split_number, (split, count) in enumerate(counts.items()):
        lines = [_HEADER]
        for video in range(count):
            rng = np.random.default_rng([split_number, video])
            frames, _, actions = _render_scene(rng, _SIZES[0], FPS + 4, max_tiles=2)
            labels = ",".join(map(str, np.flatnonzero(actions.any(0))))
            lines += _save_frames(folder, f"{split}_{video:04d}", video, frames, labels)
        _write_lines(folder, f"{split}.csv", lines)


def write_key_frames(folder: str, counts: Mapping[str, int]) -> None:
    """Write frames and annotations in the format of AVA, with `counts[split]` key frames.

    Videos differ in size and length, and have a new scene around each whole second from 1. The
    predicted boxes are a little off. A few tiles are missed, and a few boxes are on nothing.
    """
    label_map = [
        f'item {{\n  name: "{name}"\n  id: {action_id}\n}}\n'
        for action_id, name in enumerate(ACTIONS, 1)
    ]
    _write_lines(folder, "actions.pbtxt", label_map)
    for split_number, (split, count) in enumerate(counts.items()):
        frame_lines, truth_lines, predicted_lines = [_HEADER], [], []
        video, remaining = 0, count
        while remaining > 0:
            rng = np.random.default_rng([split_number, video])
            name, seconds = f"{split}_{video:04d}", min(remaining, 4 + video % 5)
            size = _SIZES[video % len(_SIZES)]
            scenes = [_render_scene(rng, size, FPS, max_tiles=3) for _ in range(seconds)]
            clips = [clip for clip, _, _ in scenes]
            # Half a second comes first, so that each whole second is the middle of a scene.
            frames = np.concatenate([clips[0][: FPS // 2], *clips])
            frame_lines += _save_frames(folder, name, video, frames)
            for second, (_, boxes, actions) in enumerate(scenes, 1):
                for tile, box in enumerate(boxes):
                    action_ids = [str(action + 1) for action in np.flatnonzero(actions[tile])]
                    # A tile that does nothing gets one line with an empty action.
                    for action_id in action_ids or [""]:
                        truth_lines.append(_box_line(name, second, box, action_id, tile))
                    score = 0.3 if rng.random() < 0.03 else 0.99
                    predicted_box = (box + rng.uniform(-0.02, 0.02, 4)).clip(0, 1)
                    predicted_lines.append(_box_line(name, second, predicted_box, "", score))
                if rng.random() < 0.1:
                    false_box = np.array([0, 0, 0.1, 0.1])
                    predicted_lines.append(_box_line(name, second, false_box, "", 0.95))
            video += 1
            remaining -= seconds
        _write_lines(folder, f"{split}.csv", frame_lines)
        _write_lines(folder, f"{split}_boxes.csv", truth_lines)
        _write_lines(folder, f"{split}_predicted_boxes.csv", predicted_lines)


def _generate(cfg: CfgNode, name: str, write: Callable[..., None]) -> str:
    counts = {"train": cfg.MOVING_STRIPES.NUM_TRAIN, "val": cfg.MOVING_STRIPES.NUM_TEST}
    folder = f"{name}_{counts['train']}_{counts['val']}"
    return generate_once(cfg, folder, functools.partial(write, counts=counts))


def _render_scene(
    rng: np.random.Generator, size: tuple[int, int], num_frames: int, max_tiles: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Render K tiles, each in its own quarter of the frame.

    Returns the frames, T x H x W x 3, the boxes as fractions of the frame, K x 4, and whether each
    tile has each action, K x 4.
    """
    height, width = size
    photograph = _photographs()[rng.integers(2)]
    top, left = (rng.integers(side - max(size)) for side in photograph.shape[:2])
    frames = np.tile(
        0.3 * photograph[top : top + height, left : left + width], (num_frames, 1, 1, 1)
    )
    times = np.arange(num_frames)[:, None]
    boxes, actions = [], []
    for cell in rng.permutation(4)[: rng.integers(1, max_tiles + 1)]:
        side = rng.integers(16, _CELL - 2)
        y = cell // 2 * height // 2 + rng.integers(height // 2 - side)
        x = cell % 2 * width // 2 + rng.integers(width // 2 - side)
        drift, blinks, is_red = rng.integers(-1, 2), rng.random() < 0.3, rng.random() < 0.4
        phase = (np.arange(side) - 2 * drift * times) / _STRIPE_PERIOD + rng.random()
        stripes = 0.6 + 0.4 * np.sin(2 * np.pi * phase)
        # This is drawn for every tile, whether or not the tile blinks.
        is_dimmed = (times + rng.integers(2)) % 2
        if blinks:
            stripes *= 1 - 0.6 * is_dimmed
        colour = np.array([255, 150, 90] if is_red else [90, 150, 255])
        frames[:, y : y + side, x : x + side] = stripes[:, None, :, None] * colour
        boxes.append([x / width, y / height, (x + side) / width, (y + side) / height])
        actions.append([drift < 0, drift > 0, blinks, is_red])
    return frames.round().astype(np.uint8), np.array(boxes), np.array(actions)


@functools.cache
def _photographs() -> list[np.ndarray]:
    from sklearn.datasets import load_sample_images

    return [image[::3, ::3] for image in load_sample_images().images]


def _save_frames(
    folder: str, name: str, video: int, frames: np.ndarray, labels: str = ""
) -> list[str]:
    """Save a video's frames as JPEG files, and return their lines for the frame list."""
    os.makedirs(os.path.join(folder, name))
    paths = [f"{name}/{number:06d}.jpg" for number in range(len(frames))]
    for path, frame in zip(paths, frames, strict=True):
        Image.fromarray(frame).save(os.path.join(folder, path), quality=92)
    return [f'{name} {video} {number} {path} "{labels}"\n' for number, path in enumerate(paths)]


def _box_line(video: str, second: int, box: np.ndarray, action: str, id_or_score: float) -> str:
    """Return a line of an AVA box file. Its last column is a person id or a detection score."""
    corners = ",".join(f"{value:.3f}" for value in box)
    return f"{video},{second:04d},{corners},{action},{id_or_score}\n"


def _write_lines(folder: str, name: str, lines: list[str]) -> None:
    with open(os.path.join(folder, name), "w") as file:
        file.writelines(lines)
