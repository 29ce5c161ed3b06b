"""Charades, and any data like it: listed frames that each have any number of labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from slowvid.config import CfgNode
from slowvid.config.defaults.models import class_names
from slowvid.config.tasks import task_traits
from slowvid.datasets.base import DATASET_REGISTRY, SampleKey
from slowvid.datasets.builtin.frame_list import ListedVideo
from slowvid.datasets.builtin.listed_videos import ListedVideos, data_file
from slowvid.datasets.catalog.class_files import ClassFile
from slowvid.datasets.catalog.classes import (
    MAX_CLASSES_FROM_DATA,
    Classes,
    classes_of,
    numbers_as_names,
    resolve_classes,
)
from slowvid.datasets.decoder import Timing
from slowvid.datasets.sampling.clips import ClipSampler
from slowvid.datasets.tables.table import Problems
from slowvid.utils.errors import UserError


@dataclass(frozen=True)
class StrideSampler(ClipSampler):
    """Every `sampling_rate`-th frame. A short video repeats its first or last one."""

    def random(self, timing: Timing) -> np.ndarray:
        low, high = sorted((0, self._slack(timing)))
        return self._from(timing, int(torch.randint(low, high + 1, ())))

    def centre(self, timing: Timing) -> np.ndarray:
        return self._from(timing, self._slack(timing) // 2)

    def spread(self, timing: Timing, count: int) -> np.ndarray:
        if count == 1:
            return self.centre(timing)[None]
        gap = max(self._slack(timing), 0) / (count - 1)
        return np.stack([self._from(timing, round(gap * clip)) for clip in range(count)])

    def _slack(self, timing: Timing) -> int:
        return timing.num_frames - (self.num_frames - 1) * self.sampling_rate - 1

    def _from(self, timing: Timing, start: int) -> np.ndarray:
        return timing.frames_at(start + np.arange(self.num_frames) * self.sampling_rate)


@DATASET_REGISTRY.register()
class Charades(ListedVideos):
    """`label` has a 1 for each class in the frames that a training clip spans, or in the video."""

    sampler_class = StrideSampler

    def __init__(self, cfg: CfgNode, split: str) -> None:
        if task_traits(cfg).target_kind == "one label":
            raise UserError(
                f"{type(self).__name__} has several labels to a video. Set DATA.MULTI_LABEL True."
            )
        super().__init__(cfg, split)
        self.label_sets = np.zeros((len(self.frames.label_sets), len(self.class_names)), bool)
        for row, (labels, _) in zip(self.label_sets, self.frames.label_sets, strict=True):
            row[[self._columns[label] for label in labels]] = True

    def label_videos(
        self, cfg: CfgNode, split: str, problems: Problems
    ) -> tuple[Sequence[int], Sequence[str]]:
        largest = max((max(labels, default=-1) for labels, _ in self.frames.label_sets), default=-1)
        given = class_names(cfg)
        if cfg.DATA.CLASS_FILE:
            path = data_file(cfg, cfg.DATA.CLASS_FILE)
            used = {str(label) for labels, _ in self.frames.label_sets for label in labels}
            reading = ClassFile(path).choose(lambda: used, given, cfg.MODEL.NUM_CLASSES)
            classes = resolve_classes(cfg, classes_of(reading, path))
        else:
            count = cfg.MODEL.NUM_CLASSES or min(largest + 1, MAX_CLASSES_FROM_DATA)
            origin = "MODEL.CLASS_NAMES" if given else "MODEL.NUM_CLASSES"
            classes = Classes(given or numbers_as_names(count), origin)
        #: The model's class for each label.
        self._columns = {number: classes.index(name) for number, name in classes.numbered.items()}
        first, last = min(self._columns, default=0), max(self._columns, default=0)
        advice = f"By {classes.origin}, labels run from {first} to {last}."
        for labels, where in self.frames.label_sets:
            if unknown := set(labels) - self._columns.keys():
                problems.add(where, f"there is label {max(unknown)}", advice)
        if split == "train" and largest < 0 and self.frames.label_sets:
            advice = 'Write the classes of each frame in the fifth column, as in "3,7".'
            problems.add(self.frames.label_sets[0][1], "no frame from here on has a label", advice)
        return [-1] * len(self.frames), given or classes.names

    def open(self, index: int) -> ListedVideo:
        self._opened = super().open(index)
        return self._opened

    def label_of(self, index: int) -> torch.Tensor:
        video = self.videos[index]
        return self._classes_in(video, range(self.frames.lengths[video]))

    def __getitem__(self, key: SampleKey) -> dict[str, Any]:
        sample, video = super().__getitem__(key), self._opened
        if self.split == "train":
            sample["label"] = self._classes_in(video.video, video.span_read)
        return sample

    def _classes_in(self, video: int, span: range) -> torch.Tensor:
        codes = self.frames.label_codes(video, span.start, span.stop)
        return torch.from_numpy(self.label_sets[codes].any(0)).float()
