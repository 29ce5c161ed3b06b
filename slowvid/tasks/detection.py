"""Action detection: scoring the actions of each person in a key frame, given their boxes."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from slowvid.config.tasks import TargetKind
from slowvid.meters.detection import FrameMap
from slowvid.meters.metric import Metric
from slowvid.tasks.base import TASK_REGISTRY, Nets, Step
from slowvid.tasks.clip_task import ClipTask
from slowvid.tasks.losses import BceLogit, Loss, build_loss
from slowvid.tasks.multi_label import to_logits
from slowvid.tasks.probabilities import checked_scores
from slowvid.utils.errors import UserError
from slowvid.utils.types import Batch, Output


@TASK_REGISTRY.register()
class Detection(ClipTask):
    """Trains a model with an RoI head to score the actions in each box, as on AVA.

    A batch of N key frames, with K boxes in all, holds:

    - `frames`: N uint8 clips of T x H x W x 3. In evaluation it is a list, as sizes may differ.
    - `boxes`: K x 4, in pixels. `num_boxes` is a list of each key frame's number of boxes.
    - `labels`: K x classes, 0 or 1.
    - `mean_boxes`: the data set's mean number of boxes in a key frame.
    - `scored`, in evaluation: for each class, whether it counts in the mAP.
    - `key_frame`, in evaluation: N dicts of `video`, `second`, `boxes` as fractions of the frame,
      and `truths`, each of which is a box followed by a class number from 0.

    A step's output holds `scores`, K x classes.

    Args:
        cfg: The run's config.
    """

    recipe_keys = (*ClipTask.recipe_keys, "MODEL.LOSS_FUNC")
    unused_keys: Sequence[str] = ("TOP_K",)
    predicts = "boxes"
    target_kind: TargetKind = "several labels"

    def train_step(self, nets: Nets, batch: Batch, step: Step) -> Output:
        boxes = _boxes_by_clip(batch)
        clips = self.pipeline.on_device(batch["frames"])
        logits = self._classify(nets["model"], clips, boxes)
        loss = _mean_box_loss(self._named_loss, logits, batch)
        step.backward(loss)
        pictures = self._pictures(list(clips.byte()), boxes) if self.cfg.TRAIN.VISUAL_PERIOD else {}
        return Output({"loss": loss}, {"scores": logits.detach().sigmoid()}, pictures)

    def eval_step(self, nets: Nets, batch: Batch) -> Output:
        clips, boxes = batch["frames"], _boxes_by_clip(batch)
        no_scores = batch["labels"][:0].float()  # 0 x classes, for a clip without boxes.
        scores_by_clip = [no_scores for _ in clips]
        # Padding clips to one size would make a score depend on the rest of its batch.
        by_size = defaultdict(list)
        for index, clip in enumerate(clips):
            if len(boxes[index]):
                by_size[clip.shape].append(index)
        for indices in by_size.values():
            group_clips = torch.stack([clips[index] for index in indices])
            group_boxes = [boxes[index] for index in indices]
            group_scores = self._classify(nets["model"], group_clips, group_boxes)
            box_counts = [len(clip_boxes) for clip_boxes in group_boxes]
            for index, clip_scores in zip(indices, group_scores.split(box_counts), strict=True):
                scores_by_clip[index] = clip_scores
        scores = checked_scores(torch.cat(scores_by_clip), nets["model"], self.cfg)
        pictures = self._pictures(clips, boxes) if self.cfg.VAL.NUM_VISUALS else {}
        loss = _mean_box_loss(BceLogit(self.cfg, self.target_kind), to_logits(scores), batch)
        return Output({"loss": loss}, {"scores": scores}, pictures)

    def metrics(self, split: str) -> list[Metric]:
        if split == "train":
            return []
        return [FrameMap(self.cfg.MODEL.CLASS_NAMES, self.cfg.AVA.DETECTIONS_FILE)]

    def example_inputs(self, clip: Tensor) -> tuple[Any, ...]:
        return self.pathways(clip), clip.new_zeros(1, 5).float()

    def example_batch(self, clips: Tensor) -> Batch:
        count, _, height, width, _ = clips.shape
        boxes = torch.tensor([[0.0, 0.0, width - 1, height - 1]] * count, device=clips.device)
        counts = {"num_boxes": [1] * count, "mean_boxes": 1}
        labels = boxes.new_zeros(count, self.cfg.MODEL.NUM_CLASSES)
        return {"frames": clips, "boxes": boxes, "labels": labels, **counts}

    @functools.cached_property
    def _named_loss(self) -> Loss:
        return build_loss(self.cfg, self.target_kind)

    def _classify(self, net: nn.Module, clips: Tensor, boxes: Sequence[Tensor]) -> Tensor:
        """Return K x classes for N clips, given each clip's boxes."""
        # RoIAlign takes K x 5: the index of the box's clip, and then its corners.
        rois = [functional.pad(corners, (1, 0), value=index) for index, corners in enumerate(boxes)]
        return net(self.pathways(clips), torch.cat(rois)).float()

    def _pictures(self, clips: Sequence[Tensor], boxes: Sequence[Tensor]) -> dict[str, Tensor]:
        """Return each key frame as a square image with its boxes drawn, or black without boxes."""
        size = self.cfg.DATA.TRAIN_CROP_SIZE
        pictures = clips[0].new_zeros(len(clips), 3, size, size)
        for picture, clip, clip_boxes in zip(pictures, clips, boxes, strict=True):
            if len(clip_boxes):
                frame = _outlined(clip[len(clip) // 2].permute(2, 0, 1), clip_boxes)
                picture.copy_(functional.interpolate(frame[None].float(), (size, size))[0])
        return {"key_frame": pictures}


def _boxes_by_clip(batch: Batch) -> Sequence[Tensor]:
    if "boxes" not in batch:
        raise UserError(
            "DETECTION.ENABLE is set, but this data set has no boxes. Set TRAIN.DATASET ava."
        )
    return batch["boxes"].split(batch["num_boxes"])


def _mean_box_loss(loss: Loss, logits: Tensor, batch: Batch) -> Tensor:
    """Sum the boxes' losses, and divide by the average number of boxes in a batch of this size.

    Every box then weighs the same, however a batch is split over ranks or micro-batches.
    """
    losses = loss(logits, batch["labels"].float())
    return losses.sum() / (len(batch["num_boxes"]) * (batch["mean_boxes"] or 1))


def _outlined(frame: Tensor, boxes: Tensor) -> Tensor:
    """Paint the edges of K x 4 boxes white on an image of 3 x H x W."""
    x1, y1, x2, y2 = boxes.round().T[..., None, None]
    y, x = (torch.arange(size, device=frame.device) for size in frame.shape[1:])
    # Each pixel's distance to a box's nearest edge, which is negative outside the box.
    depth = torch.minimum(
        torch.minimum(x - x1, x2 - x), torch.minimum(y[:, None] - y1, y2 - y[:, None])
    )
    return frame.masked_fill((depth == 0).any(0), 255)
