"""Data sets that give the student's clips together with what the teacher needs, or has said."""

import dataclasses
from typing import Any

import numpy as np
import torch
from torch import Tensor

from slowvid.config import CfgNode
from slowvid.config.defaults.models import class_names
from slowvid.datasets import Dataset, Kinetics, SampleKey, VideoDataset, dataset_class
from slowvid.datasets.inputs.base import ExtraInput
from slowvid.datasets.inputs.building import build_inputs
from slowvid.datasets.inputs.clip import Clip
from slowvid.datasets.inputs.reader import InputReader
from slowvid.datasets.pretraining import Unlabelled
from slowvid.datasets.transforms.brightness import brightened
from slowvid.datasets.transforms.spatial import Box, crop, flip, resize
from slowvid.datasets.wrapper import DatasetWrapper
from slowvid.tasks.distillation.outputs import TeacherOutputs
from slowvid.tasks.distillation.teacher import load_teacher
from slowvid.utils.errors import UserError
from slowvid.utils.signals import StopRequest


def build_dataset_with_teacher(cfg: CfgNode, split: str, labelled: bool) -> Dataset:
    """Build a split for distillation.

    A sample holds the student's `frames`, uint8 V x T x H x W x 3, and `label` only if `labelled`.
    In training with `DISTILL.TEACHER_INPUT clip`, it also holds `teacher_frames`: the same V views,
    with the teacher's number of frames and crop size. If the teacher reads the input `motion`, that
    is in `teacher_motion`, V x 36. With `video`, and in evaluation without labels, the sample holds
    the teacher's outputs for the whole video instead: `teacher_logits`, of the shape (classes,),
    and `teacher_features`, of the shape (D,).

    Args:
        cfg: The config, whose `DISTILL.TEACHER` names the teacher.
        split: "train", "val" or "test".
        labelled: Whether to read the videos' labels. Evaluation with labels needs no teacher.

    Returns:
        The data set.
    """
    video_class = dataset_class(cfg, split)
    if video_class is Kinetics and not labelled:
        video_class = Unlabelled
    videos = video_class(cfg, split)
    needs_teacher = cfg.TRAIN.ENABLE if split == "train" else not labelled
    if not needs_teacher:
        return videos
    if not isinstance(videos, VideoDataset):
        raise UserError(f"Distillation needs a VideoDataset, and {type(videos).__name__} is none.")
    if split == "train" and cfg.DISTILL.TEACHER_INPUT == "clip":
        return _WithTeacherFrames(cfg, split, videos, labelled)
    return _WithTeacherOutputs(cfg, split, videos, labelled)


class _StudentVideos(DatasetWrapper):
    """Passes the student's samples through. Without labels, the classes are the teacher's."""

    def __init__(self, cfg: CfgNode, split: str, videos: VideoDataset, labelled: bool) -> None:
        super().__init__(videos)
        self.cfg, self.split, self.labelled = cfg, split, labelled
        self.repeats, self.views, self.can_defer = videos.repeats, videos.views, videos.can_defer
        self.sample_options, self.recipe_keys = videos.sample_options, videos.recipe_keys
        if not labelled:
            self.class_names = class_names(cfg)
            if cfg.DISTILL.LOGIT_WEIGHT and not cfg.MODEL.CLASS_NAMES:
                self.class_names = load_teacher(cfg).class_names

    def __getitem__(self, key: SampleKey) -> dict[str, Any]:
        sample = self.videos[key]
        if not self.labelled:
            sample.pop("label", None)
        return sample

    def collate(self, samples: list[dict[str, Any]]) -> dict[str, Any]:
        return self.videos.collate(samples)

    def finish(self, batch: dict[str, Any]) -> dict[str, Any]:
        return self.videos.finish(batch)

    def source_videos(self) -> Dataset:
        return self.videos


class _WithTeacherOutputs(_StudentVideos):
    _outputs: TeacherOutputs

    def fill_cache(self, device: torch.device, stop: StopRequest) -> None:
        self.videos.fill_cache(device, stop)
        self._outputs = TeacherOutputs(self.cfg, self.split, self.videos)
        self._outputs.fill_cache(device, stop)

    def __getitem__(self, key: SampleKey) -> dict[str, Any]:
        return super().__getitem__(key) | self._outputs.of_video(key.index)


class _WithTeacherFrames(_StudentVideos):
    def __init__(self, cfg: CfgNode, split: str, videos: VideoDataset, labelled: bool) -> None:
        super().__init__(cfg, split, videos, labelled)
        teacher_cfg, pipeline = load_teacher(cfg).cfg, videos.pipeline
        short_side = pipeline.decoding_short_side
        if short_side:  # Frames must not be shrunk below the size that the teacher needs.
            short_side = max(short_side, *teacher_cfg.DATA.TRAIN_JITTER_SCALES)
        inputs = {**pipeline.inputs.inputs, "teacher_frames": _TeacherFrames(teacher_cfg)}
        for name, extra in build_inputs(teacher_cfg).inputs.items():
            inputs[f"teacher_{name}"] = extra
        videos.pipeline = dataclasses.replace(
            pipeline, decoding_short_side=short_side, inputs=InputReader(inputs)
        )

    def fill_cache(self, device: torch.device, stop: StopRequest) -> None:
        self.videos.fill_cache(device, stop)
        load_teacher(self.cfg).runner(device)  # Moves the teacher before the first step.

    def __getitem__(self, key: SampleKey) -> dict[str, Any]:
        sample = super().__getitem__(key)
        if "teacher_frames" not in sample:
            raise UserError(
                f"{type(self.videos).__name__} samples its clips in its own way, so the teacher "
                "cannot be given the same clip. Set DISTILL.TEACHER_INPUT video."
            )
        return sample | {"teacher_frames": sample["teacher_frames"].to(torch.uint8)}


class _TeacherFrames(ExtraInput):
    """The student's time range, crop and flip, cut from the video at the teacher's input size."""

    def __init__(self, teacher_cfg: CfgNode) -> None:
        super().__init__(teacher_cfg)
        size = teacher_cfg.DATA.TRAIN_CROP_SIZE
        self.shape = (teacher_cfg.DATA.NUM_FRAMES, size, size, 3)

    def read(self, clip: Clip) -> Tensor:
        num_frames, size = self.shape[:2]
        student_indices, region = clip.frame_indices, clip.crop
        # Interpolating the student's indices follows its times at a variable frame rate too.
        positions = np.linspace(0, len(student_indices) - 1, num_frames)
        indices = np.interp(positions, np.arange(len(student_indices)), student_indices).round()

        def box(height: int, width: int) -> Box:
            top, left = region.top * height, region.left * width
            return Box(*map(round, (top, left, region.height * height, region.width * width)))

        if self.cfg.DATA.BRIGHTEN:  # The whole picture decides whether a clip is dark.
            whole_frames = brightened(clip.whole_video.read(indices.astype(int)).numpy())
            frames = torch.from_numpy(crop(whole_frames, box(*whole_frames.shape[1:3])))
        else:
            frames = clip.whole_video.read(indices.astype(int), box)
        frames = resize(frames, size, size, self.cfg.DATA.INTERPOLATION)
        return flip(frames) if clip.flipped else frames
