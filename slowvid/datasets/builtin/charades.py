"""The `Charades` data set: frame lists in which each frame has any number of labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from slowvid.config import CfgNode
from slowvid.config.defaults.models import class_names
from slowvid.config.origins import is_task_of_stored_run
from slowvid.config.tasks import task_traits
from slowvid.datasets.base import DATASET_REGISTRY, SampleKey
from slowvid.datasets.builtin.frame_list import ListedVideo
from slowvid.datasets.builtin.frame_list_dataset import FrameListDataset, data_file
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
    """Takes every `sampling_rate`-th frame. A short video repeats its first or last frame."""

    def random(self, timing: Timing) -> np.ndarray:
        low, high = sorted((0, self._last_start(timing)))
        return self._clip_from(timing, int(torch.randint(low, high + 1, ())))

    def centre(self, timing: Timing) -> np.ndarray:
        return self._clip_from(timing, self._last_start(timing) // 2)

    def spread(self, timing: Timing, count: int) -> np.ndarray:
        if count == 1:
            return self.centre(timing)[None]
        gap = max(self._last_start(timing), 0) / (count - 1)
        return np.stack([self._clip_from(timing, round(gap * clip)) for clip in range(count)])

    def _last_start(self, timing: Timing) -> int:
        """Return the last frame at which a whole clip can start, or less than 0 if none fits."""
        return timing.num_frames - (self.num_frames - 1) * self.sampling_rate - 1

    def _clip_from(self, timing: Timing, start: int) -> np.ndarray:
        return timing.frames_at(start + np.arange(self.num_frames) * self.sampling_rate)


@DATASET_REGISTRY.register()
class Charades(FrameListDataset):
    """Charades, and other multi-label data in PySlowFast's frame lists.

    Samples are as in `VideoDataset`, but `label` is a float vector of shape (classes,). It has a 1
    for each class of the frames that a training clip spans, or in evaluation, of the whole video.

    Args:
        cfg: The config.
        split: "train", "val" or "test".
    """

    sampler_class = StrideSampler

    def __init__(self, cfg: CfgNode, split: str) -> None:
        if task_traits(cfg).target_kind == "one label" and not is_task_of_stored_run(cfg):
            raise UserError(
                f"{type(self).__name__} is a multi-label data set. Set DATA.MULTI_LABEL True."
            )
        super().__init__(cfg, split)
        #: A multi-hot row for each distinct set of labels in the frame list.
        self.label_sets = np.zeros((len(self.frames.label_sets), len(self.class_names)), bool)
        for row, (labels, _) in zip(self.label_sets, self.frames.label_sets, strict=True):
            row[[self._class_of_label[label] for label in labels]] = True

    def label_videos(
        self, cfg: CfgNode, split: str, problems: Problems
    ) -> tuple[Sequence[int], Sequence[str]]:
        """Find the classes, and check the frames' labels against them.

        Args:
            cfg: The config.
            split: "train", "val" or "test".
            problems: Collects the mistakes that are found.

        Returns:
            -1 for each video, because labels belong to frames, and the names of the classes.
        """
        used_labels = {label for labels, _ in self.frames.label_sets for label in labels}
        largest_label = max(used_labels, default=-1)
        model_names = class_names(cfg)
        if cfg.DATA.CLASS_FILE:
            path = data_file(cfg, cfg.DATA.CLASS_FILE)
            used = {str(label) for label in used_labels}
            reading = ClassFile(path).choose(lambda: used, model_names, cfg.MODEL.NUM_CLASSES)
            classes = resolve_classes(cfg, classes_of(reading, path))
        else:
            count = cfg.MODEL.NUM_CLASSES or min(largest_label + 1, MAX_CLASSES_FROM_DATA)
            origin = "MODEL.CLASS_NAMES" if model_names else "MODEL.NUM_CLASSES"
            classes = Classes(model_names or numbers_as_names(count), origin)
        #: The model's class for each label.
        self._class_of_label = {
            number: classes.index(name) for number, name in classes.numbered.items()
        }
        first, last = min(self._class_of_label, default=0), max(self._class_of_label, default=0)
        advice = f"By {classes.origin}, labels run from {first} to {last}."
        for labels, where in self.frames.label_sets:
            if unknown := set(labels) - self._class_of_label.keys():
                problems.add(where, f"there is label {max(unknown)}", advice)
        if split == "train" and largest_label < 0 and self.frames.label_sets:
            advice = 'Write the classes of each frame in the fifth column, as in "3,7".'
            problems.add(self.frames.label_sets[0][1], "no frame from here on has a label", advice)
        return [-1] * len(self.frames), model_names or classes.names

    def open(self, index: int) -> ListedVideo:
        """Open video `index`, and keep the reader, which records the frames that a clip spans."""
        self._last_opened = super().open(index)
        return self._last_opened

    def label_of(self, index: int) -> torch.Tensor:
        """Return the multi-hot vector, of shape (classes,), of all frames of video `index`."""
        video = self.videos[index]
        return self._classes_in(video, range(self.frames.lengths[video]))

    def __getitem__(self, key: SampleKey) -> dict[str, Any]:
        sample, video = super().__getitem__(key), self._last_opened
        if self.split == "train":
            sample["label"] = self._classes_in(video.video, video.span_read)
        return sample

    def _classes_in(self, video: int, span: range) -> torch.Tensor:
        """Return the multi-hot vector of the classes that any frame in `span` has."""
        codes = self.frames.label_codes(video, span.start, span.stop)
        return torch.from_numpy(self.label_sets[codes].any(0)).float()
