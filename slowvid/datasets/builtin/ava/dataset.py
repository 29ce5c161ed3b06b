"""The `Ava` data set for action detection: clips around key frames, with their boxes."""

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
    """AVA, and other action detection data in its format. An item is a key frame.

    A sample holds `frames` (uint8, T x H x W x 3), `boxes` (K x 4, as x1, y1, x2, y2 in pixels of
    `frames`) and `labels` (bool, K x classes). The task `Detection` describes the batches.

    Evaluation also includes the key frames that have ground-truth boxes but no predicted boxes.
    They come without pixels, and count as misses.

    Args:
        cfg: The config, whose `AVA` options name the files.
        split: "train", "val" or "test". Validation and the test read the same files.
    """

    #: The config option with which the frames are read as BGR.
    bgr_option = "AVA.BGR"

    def __init__(self, cfg: CfgNode, split: str) -> None:
        if not cfg.DETECTION.ENABLE:
            raise UserError(f"{type(self).__name__} holds boxes. Set DETECTION.ENABLE True.")
        data, ava = cfg.DATA, cfg.AVA
        loaded = load_split(cfg, split)
        self.split, self.key_frames = split, loaded.key_frames()
        self.reads_validation_files = split == "test"
        self.frames, self.videos = loaded.frames, loaded.videos
        self.class_names, self.scored = loaded.class_names, loaded.scored
        self.fps, self.start_second = ava.FPS, ava.START_SECOND
        clip_length = data.NUM_FRAMES * data.SAMPLING_RATE
        #: The position of each of a clip's frames, relative to the key frame.
        self.offsets = np.arange(0, clip_length, data.SAMPLING_RATE) - clip_length // 2
        self.pipeline, self.test_size = ClipPipeline.from_config(cfg, split), data.TEST_CROP_SIZE
        self.bgr, self.mirror = ava.BGR, ava.TEST_FORCE_FLIP
        self.colour_jitter = None
        if ava.TRAIN_USE_COLOR_AUGMENTATION:
            self.colour_jitter = ColourJitter(
                data.TRAIN_PCA_EIGVAL, data.TRAIN_PCA_EIGVEC, ava.TRAIN_PCA_JITTER_ONLY
            )
        self.repeats = data.TRAIN_CLIPS_PER_VIDEO if split == "train" else 1
        self.mean_boxes = self.key_frames.mean_boxes()

    def __len__(self) -> int:
        return len(self.key_frames)

    def name(self, index: int) -> str:
        """Return the video and second of key frame `index`, such as `abc,0902`."""
        return key_frame_name(self.key_frames.video(index), self.key_frames.second(index))

    def media(self, index: int) -> Sequence[str]:
        """Return the first, middle and last image of the video that key frame `index` is in."""
        return self.frames.identifying_images(self.videos[self.key_frames.video(index)])

    def row(self, index: int) -> str:
        """Return the name, boxes and labels of key frame `index`, as text."""
        boxes, labels = self.key_frames.boxes(index, len(self.class_names))
        return f"{self.name(index)} {boxes.tolist()} {np.argwhere(labels).tolist()}"

    def fingerprint(self) -> str:
        """Return a hash of the frame lists and annotations that is equal on every machine."""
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
            # For the loss alone, a box takes the actions of the ground-truth boxes it matches.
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
        clip, pixel_boxes = self._load_clip(key.index, torch.from_numpy(boxes))
        return {**sample, "frames": clip, "boxes": pixel_boxes, "labels": torch.from_numpy(labels)}

    def collate(self, samples: list[dict[str, Any]]) -> dict[str, Any]:
        """Merge samples into a batch.

        Args:
            samples: N samples, with K boxes among them.

        Returns:
            The batch. `boxes` (K x 4) and `labels` (K x classes) are concatenated, and `num_boxes`
            gives each sample's count. `frames` is N x T x H x W x 3 in training, and a list of
            clips in evaluation, where sizes may differ.
        """
        columns = {name: [sample[name] for sample in samples] for name in samples[0]}
        frames = torch.stack(columns["frames"]) if self.split == "train" else columns["frames"]
        batch = {
            "frames": frames,
            "boxes": torch.cat(columns["boxes"]),
            "labels": torch.cat(columns["labels"]),
            "num_boxes": [len(boxes) for boxes in columns["boxes"]],
            "mean_boxes": self.mean_boxes,
            "index": torch.tensor(columns["index"]),
        }
        if self.split != "train":
            batch |= {"key_frame": columns["key_frame"], "scored": torch.tensor(self.scored)}
        return batch

    def _load_clip(self, index: int, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the transformed clip around a key frame, and its boxes in that clip's pixels."""
        if not len(boxes):
            return torch.empty(len(self.offsets), 0, 0, 3, dtype=torch.uint8), boxes.float()
        video_index = self.videos[self.key_frames.video(index)]
        video = ListedVideo(self.frames, video_index, self.pipeline.decoding_short_side)
        middle = round((self.key_frames.second(index) - self.start_second) * self.fps)
        clip = video.read(video.timing().frames_at(middle + self.offsets))
        if self.split == "train":
            clip, boxes = random_square(clip, boxes, self.pipeline.training_crop)
            if self.colour_jitter:
                clip = self.colour_jitter(clip)
        else:
            square = self.split == "val"
            clip, boxes = evaluation_view(clip, boxes, self.test_size, square, self.mirror)
        if self.bgr:
            clip = clip.flip(3)
        return clip, boxes
