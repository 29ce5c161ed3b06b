"""Who does what: an action detection model, on the boxes of a person detector."""

import itertools
import math
import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from slowvid.datasets.builtin.ava.transforms import evaluation_view
from slowvid.datasets.transforms.spatial import resize_short_side
from slowvid.inference.viewer import Path, Viewer, as_decode_error
from slowvid.models.pretrained.people import PersonDetector
from slowvid.tasks.detection import Detection
from slowvid.utils.errors import DecodeError, UserError

USUAL_DETECTOR = "facebook/detr-resnet-50"
# In seconds, as in AVA.
USUAL_STRIDE = 1.0


class KeyFrame(NamedTuple):
    """The people in one frame, from left to right, and what they do around that moment."""

    #: From the video's first frame.
    second: float
    #: K x 4: x1, y1, x2 and y2, as shares of the frame's width and height.
    boxes: Tensor
    #: K x actions.
    scores: Tensor


class KeyFrameViews(NamedTuple):
    second: float
    #: At its full size, H x W x 3.
    frame: np.ndarray
    #: At the test's size, T x H x W x 3.
    clip: np.ndarray


class ActionFinder:
    """`read` needs no network. Its clips are those of a test on the same frames."""

    def __init__(self, viewer: Viewer, detector: str) -> None:
        if not isinstance(viewer.trained.task, Detection):
            raise UserError(f"{viewer.trained.path} is not an action detection model.")
        self.viewer, self.cfg = viewer, viewer.cfg
        least = self.cfg.AVA.DETECTION_SCORE_THRESH
        self._detector = PersonDetector(os.path.expanduser(detector), least, viewer.device)

    def read(self, path: Path, stride: float) -> Iterator[KeyFrameViews]:
        if not 0 < stride < math.inf:
            raise UserError(f"The stride ({stride}) is in seconds, above 0.")
        data, listed_fps = self.cfg.DATA, self.cfg.AVA.FPS
        span = data.NUM_FRAMES * data.SAMPLING_RATE
        offsets = (np.arange(0, span, data.SAMPLING_RATE) - span // 2) / listed_fps
        with as_decode_error(path):
            whole = self.viewer.open(path)
            shrunk = self.viewer.open(path, self.viewer.trained.pipeline.decoding_short_side)
            timing = whole.timing(self.viewer.heartbeat)
            fps = timing.fps or listed_fps
            for number in itertools.count():
                second = round(number * stride, 6)
                if (middle := round(second * fps)) >= timing.num_frames:
                    return
                self.viewer.heartbeat()
                [frame] = whole.read(timing.frames_at(np.array([middle])))
                clip = shrunk.read(timing.frames_at(middle + (offsets * fps).round()))
                clip = resize_short_side(clip, data.TEST_CROP_SIZE)
                yield KeyFrameViews(second, frame.numpy(), clip.numpy())

    @torch.no_grad()
    def evaluate(self, path: Path, views: KeyFrameViews) -> KeyFrame:
        trained, keys, device = self.viewer.trained, self.cfg.AVA, self.viewer.device
        boxes, size = self._detector(views.frame), self.cfg.DATA.TEST_CROP_SIZE
        clip = torch.from_numpy(views.clip)
        clip, pixel_boxes = evaluation_view(clip, boxes, size, False, keys.TEST_FORCE_FLIP)
        batch = {
            "frames": [(clip.flip(3) if keys.BGR else clip).to(device)],
            "boxes": pixel_boxes.to(device),
            "labels": torch.zeros(len(boxes), len(trained.class_names), device=device),
            "num_boxes": [len(boxes)],
            "mean_boxes": 1,
        }
        with self.viewer.precision.autocast():
            scores = trained.task.eval_step({"model": trained.net}, batch).values["scores"]
        if not scores.isfinite().all():
            raise DecodeError(f"{path}: its scores from {trained.path} are not finite.")
        return KeyFrame(views.second, boxes, scores.float().cpu())
