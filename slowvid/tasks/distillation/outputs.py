"""A teacher's outputs for whole videos, which are computed once and kept in the feature cache."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from slowvid.checkpoint.user_code import code_hashes
from slowvid.config import CfgNode
from slowvid.datasets import SampleKey, VideoDataset
from slowvid.runtime.runner import Runner
from slowvid.tasks.clips import combine_scores
from slowvid.tasks.distillation.teacher import load_teacher, named_outputs
from slowvid.tasks.probe.features import CachedFeatures
from slowvid.tasks.probe.inputs import CachedInputs
from slowvid.utils.signals import StopRequest


class TeacherOutputs(CachedFeatures):
    """Runs the teacher on the views of its test. Loader workers get no copy of its network.

    If the teacher is a head on a frozen backbone, only the head's inputs are cached. They are then
    shared with the teacher's own run, and with every other run on that backbone.

    Args:
        student_cfg: The config that names the teacher.
        split: "train", "val" or "test".
        videos: The student's data set.
    """

    def __init__(self, student_cfg: CfgNode, split: str, videos: VideoDataset) -> None:
        teacher = load_teacher(student_cfg)
        super().__init__(teacher.cfg, split, videos)
        self._student_cfg = student_cfg
        self._gives_logits, self._feature_width = teacher.gives_logits, teacher.feature_width
        self._activation = teacher.activation
        self._head = None
        self._inputs: CachedInputs | None = None
        if teacher.model.task.caches_features:
            self._head = copy.deepcopy(teacher.model.net.get_submodule("head")).cpu()
            if teacher.input_names:
                self._inputs = CachedInputs.taken_from(self)

    def fill_cache(self, device: torch.device, stop: StopRequest) -> None:
        if self._inputs is not None:
            self._inputs.fill_cache(device, stop)
        super().fill_cache(device, stop)

    def of_video(self, index: int) -> dict[str, Tensor]:
        """Return what `Teacher.outputs` does, for one video, with its views combined."""
        cached = torch.from_numpy(self.cached(index))
        if self._head is None:
            scores, features = cached.tensor_split([cached.shape[1] - self._feature_width], dim=1)
        else:
            inputs = None if self._inputs is None else self._inputs[SampleKey(index)]
            scores = self._head([cached], None, inputs) if self._gives_logits else cached[:, 0, :0]
            features = cached[:, 0, : self._feature_width]
        return named_outputs(
            combine_scores(scores[None], self.cfg)[0], features.mean(0), self._activation
        )

    def _settings(self) -> dict[str, Any]:
        if self._head is not None:
            return super()._settings()
        teacher = load_teacher(self._student_cfg)
        return super()._settings() | {
            "teacher": [teacher.revision, teacher.model.fingerprint],
            "outputs": [self._gives_logits, self._feature_width],
            "project code": code_hashes(self.cfg, ["PROJECTS"]),
        }

    def _build_encoder(self) -> tuple[Runner, Callable[..., Tensor]]:
        if self._head is not None:
            return super()._build_encoder()
        teacher = load_teacher(self._student_cfg)
        return teacher.runner(self._device, self._dtype), teacher.scores_and_features
