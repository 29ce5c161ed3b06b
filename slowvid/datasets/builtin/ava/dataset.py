"""Clips around key frames, with their boxes."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from slowvid.config import CfgNode
from slowvid.datasets.base import DATASET_REGISTRY, Dataset, SampleKey
from slowvid.datasets.builtin.ava.loading import load_split
from slowvid.datasets.builtin.ava.transforms import ColourJitter, evaluation_view, random_square
from slowvid.datasets.builtin.frame_list import ListedVideo
from slowvid.datasets.pipeline import ClipPipeline
from slowvid.utils.boxes import MATCHING_IOU, box_iou, key_frame_name
from slowvid.utils.errors import UserError


@DATASET_REGISTRY.register()
class Ava(Dataset):
    """An item is a key frame. `Detection` describes the batches.

    Evaluation also holds the key frames that have true boxes but no predicted ones. They come
    without pixels, and count as misses.
    """

    def __init__(self, cfg: CfgNode, split: str) -> None:
        if not cfg.DETECTION.ENABLE:
            raise UserError(f"{type(self).__name__} holds boxes. Set DETECTION.ENABLE True.")
        data, keys = cfg.DATA, cfg.AVA
        loaded = load_split(cfg, split)
        self.split, self.key_frames = split, loaded.key_frames()
        self.reads_validation_files = split == "test"
        self.frames, self.videos = loaded.frames, loaded.videos
        self.class_names, self.scored = loaded.class_names, loaded.scored
        self.fps, self.start_second = keys.FPS, keys.START_SECOND
        span = data.NUM_FRAMES * data.SAMPLING_RATE
        self.offsets = np.arange(0, span, data.SAMPLING_RATE) - span // 2
        self.pipeline, self.test_size = ClipPipeline.from_config(cfg, split), data.TEST_CROP_SIZE
        self.bgr, self.mirror = keys.BGR, keys.TEST_FORCE_FLIP
        self.colour_jitter = None
        if keys.TRAIN_USE_COLOR_AUGMENTATION:
            components = data.TRAIN_PCA_EIGVAL, data.TRAIN_PCA_EIGVEC
            self.colour_jitter = ColourJitter(*components, keys.TRAIN_PCA_JITTER_ONLY)
        self.repeats = data.TRAIN_CLIPS_PER_VIDEO if split == "train" else 1
        self.mean_boxes = self.key_frames.mean_boxes()

    def __len__(self) -> int:
        return len(self.key_frames)

    def name(self, index: int) -> str:
        return key_frame_name(self.key_frames.video(index), self.key_frames.second(index))

    def media(self, index: int) -> Sequence[str]:
        return self.frames.spread(self.videos[self.key_frames.video(index)])

    def row(self, index: int) -> str:
        boxes, labels = self.key_frames.boxes(index, len(self.class_names))
        return f"{self.name(index)} {boxes.tolist()} {np.argwhere(labels).tolist()}"

    def fingerprint(self) -> str:
        parts = (
            self.frames.fingerprint(),
            self.key_frames.fingerprint(),
            self.fps,
            self.start_second,
        )
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def __getitem__(self, key: SampleKey) -> dict[str, Any]:
        boxes, labels = self.key_frames.boxes(key.index, len(self.class_names))
        sample: dict[str, Any] = {}
        if self.split != "train":
            true_boxes, classes = self.key_frames.truths(key.index)
            # For the loss alone, a box takes the actions of the true boxes that it matches.
            rows, matches = np.nonzero(box_iou(boxes, true_boxes) >= MATCHING_IOU)
            labels[:] = False
            labels[rows, classes[matches]] = True
            truths = zip(true_boxes.tolist(), classes.tolist(), strict=True)
            sample["key_frame"] = {
                "video": self.key_frames.video(key.index),
                "second": self.key_frames.second(key.index),
                "boxes": boxes.tolist(),
                "truths": [[*box, label] for box, label in truths if self.scored[label]],
            }
        clip, pixel_boxes = self._view(key.index, torch.from_numpy(boxes))
        return {**sample, "frames": clip, "boxes": pixel_boxes, "labels": torch.from_numpy(labels)}

    def collate(self, samples: list[dict[str, Any]]) -> dict[str, Any]:
        column = {name: [sample[name] for sample in samples] for name in samples[0]}
        batch = {
            "frames": torch.stack(column["frames"]) if self.split == "train" else column["frames"],
            "boxes": torch.cat(column["boxes"]),
            "labels": torch.cat(column["labels"]),
            "num_boxes": [len(boxes) for boxes in column["boxes"]],
            "mean_boxes": self.mean_boxes,
            "index": torch.tensor(column["index"]),
        }
        if self.split != "train":
            batch |= {"key_frame": column["key_frame"], "scored": torch.tensor(self.scored)}
        return batch

    def _view(self, index: int, boxes: Tensor) -> tuple[Tensor, Tensor]:
        if not len(boxes):
            return torch.empty(len(self.offsets), 0, 0, 3, dtype=torch.uint8), boxes.float()
        number = self.videos[self.key_frames.video(index)]
        video = ListedVideo(self.frames, number, self.pipeline.decoding_short_side)
        middle = round((self.key_frames.second(index) - self.start_second) * self.fps)
        clip = video.read(video.timing().frames_at(middle + self.offsets))
        if self.split == "train":
            clip, boxes = random_square(clip, boxes, self.pipeline.training_crop)
            clip = self.colour_jitter(clip) if self.colour_jitter else clip
        else:
            square = self.split == "val"
            clip, boxes = evaluation_view(clip, boxes, self.test_size, square, self.mirror)
        return clip.flip(3) if self.bgr else clip, boxes
