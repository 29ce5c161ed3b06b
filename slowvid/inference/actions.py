"""Action detection on new videos: a person detector finds boxes, and the model scores each box."""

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
from slowvid.runtime.person_detector import PersonDetector
from slowvid.runtime.reader import Path, VideoReader, as_decode_error
from slowvid.runtime.runner import Item, Runner
from slowvid.tasks.loaded_model import LoadedModel
from slowvid.utils.errors import UserError
from slowvid.utils.machine import choose_device
from slowvid.utils.workers import WorkerHeartbeat, no_heartbeat

USUAL_DETECTOR = "facebook/detr-resnet-50"
# The seconds between two key frames, as in AVA.
USUAL_STRIDE = 1.0


class KeyFrame(NamedTuple):
    """The K people in one frame, from left to right, and their actions around that moment.

    Attributes:
        second: The frame's time, in seconds from the video's first frame.
        boxes: K x 4: x1, y1, x2 and y2, as fractions of the frame's width and height.
        scores: K x actions, float32 on the CPU.
    """

    second: float
    boxes: Tensor
    scores: Tensor


class KeyFrameViews(NamedTuple):
    """What is decoded for one key frame."""

    second: float
    #: For the person detector: the key frame at its full size, H x W x 3.
    frame: np.ndarray
    #: For the model: the clip around the key frame at the test's size, T x H x W x 3.
    clip: np.ndarray


class ActionFinder:
    """Finds the people in a video's key frames, and scores their actions.

    Args:
        trained: An action detection model.
        detector: The Hub name or the folder of an object detector with a class `person`.
        device: A device's name. By default it is a GPU, if there is one.
    """

    def __init__(self, trained: LoadedModel, detector: str, device: str | None) -> None:
        if trained.task.predicts != "boxes":
            raise UserError(f"{trained.path} is not an action detection model.")
        self.trained = trained
        self.cfg = trained.cfg
        self._reader = VideoReader(self.cfg, trained.pipeline)
        self._runner = Runner(trained.net, self.cfg, choose_device(device), name=trained.path)
        detector = os.path.expanduser(detector)
        self._detector = PersonDetector(detector, self.cfg, self._runner.device)

    def read(
        self, path: Path, stride: float, heartbeat: WorkerHeartbeat = no_heartbeat
    ) -> Iterator[KeyFrameViews]:
        """Decode a key frame every `stride` seconds, with the clip that the test would take.

        It needs no network, so it can run in a worker process.
        """
        if not 0 < stride < math.inf:
            raise UserError(f"The stride ({stride}) is in seconds, above 0.")
        data, training_fps = self.cfg.DATA, self.cfg.AVA.FPS
        span = data.NUM_FRAMES * data.SAMPLING_RATE
        seconds_from_key_frame = (np.arange(0, span, data.SAMPLING_RATE) - span // 2) / training_fps
        with as_decode_error(path):
            full_size = self._reader.open(path, full_size=True)
            scaled_down = self._reader.open(path)
            timing = full_size.timing(heartbeat)
            fps = timing.fps or training_fps
            for number in itertools.count():
                second = round(number * stride, 6)
                key_frame_position = round(second * fps)
                if key_frame_position >= timing.num_frames:
                    return
                heartbeat()
                [frame] = full_size.read(timing.frames_at(np.array([key_frame_position])))
                clip_positions = key_frame_position + (seconds_from_key_frame * fps).round()
                clip = scaled_down.read(timing.frames_at(clip_positions))
                clip = resize_short_side(clip, data.TEST_CROP_SIZE)
                yield KeyFrameViews(second, frame.numpy(), clip.numpy())

    def evaluate(self, path: Path, views: KeyFrameViews) -> KeyFrame:
        """Detect the people in a key frame of the video at `path`, and score their actions."""
        options = self.cfg.AVA
        boxes = self._detector(views.frame, str(path))
        clip, size = torch.from_numpy(views.clip), self.cfg.DATA.TEST_CROP_SIZE
        clip, pixel_boxes = evaluation_view(clip, boxes, size, False, options.TEST_FORCE_FLIP)
        if options.BGR:
            clip = clip.flip(3)
        item = Item(str(path), {"frames": clip[None], "boxes": pixel_boxes})
        scores = self._runner.run_unbatched(self._score_boxes, item)
        return KeyFrame(views.second, boxes, scores.float().cpu())

    def _score_boxes(self, frames: Tensor, boxes: Tensor) -> Tensor:
        """Return K x actions, for a clip of 1 x T x H x W x 3 and K x 4 boxes in pixels."""
        batch = {
            "frames": list(frames),
            "boxes": boxes,
            # The evaluation step also computes a loss, which is not used.
            "labels": torch.zeros(len(boxes), len(self.trained.class_names), device=boxes.device),
            "num_boxes": [len(boxes)],
            "mean_boxes": 1,
        }
        return self.trained.task.eval_step({"model": self.trained.net}, batch).values["scores"]
