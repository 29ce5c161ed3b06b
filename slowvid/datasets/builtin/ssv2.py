"""Something-Something V2: listed frames, with each video's label in a JSON file."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from slowvid.config import CfgNode
from slowvid.config.defaults.models import class_names
from slowvid.datasets.base import DATASET_REGISTRY
from slowvid.datasets.builtin.frame_list_dataset import (
    SKIP_ADVICE,
    FrameListDataset,
    data_file,
)
from slowvid.datasets.catalog.classes import Classes, resolve_classes
from slowvid.datasets.decoder import Timing
from slowvid.datasets.sampling.clips import ClipSampler
from slowvid.datasets.tables.table import Problems, whole_number
from slowvid.utils.errors import UserError, some_of
from slowvid.utils.files import read_json

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SegmentSampler(ClipSampler):
    """Takes a frame from each of `num_frames` equal segments, and ignores the sampling rate."""

    def random(self, timing: Timing) -> np.ndarray:
        starts, ends = self._segments(timing)
        fractions = torch.rand(self.num_frames, dtype=torch.float64).numpy()
        return starts + (fractions * (ends - starts + 1)).astype(np.int64)

    def centre(self, timing: Timing) -> np.ndarray:
        starts, ends = self._segments(timing)
        return (starts + ends) // 2

    def spread(self, timing: Timing, count: int) -> np.ndarray:
        return np.tile(self.centre(timing), (count, 1))

    def _segments(self, timing: Timing) -> tuple[np.ndarray, np.ndarray]:
        """Return the first and the last frame of each segment."""
        length = (timing.num_frames - 1) / self.num_frames
        edges = np.round(length * np.arange(self.num_frames + 1)).astype(np.int64)
        return edges[:-1], edges[1:]


@DATASET_REGISTRY.register()
class Ssv2(FrameListDataset):
    """Something-Something V2, in PySlowFast's frame lists. Samples are as in `VideoDataset`.

    Args:
        cfg: The config, whose `DATA.PATH_TO_DATA_DIR` holds the frame lists and the JSON files.
        split: "train", "val" or "test".
    """

    sampler_class = SegmentSampler

    def label_videos(
        self, cfg: CfgNode, split: str, problems: Problems
    ) -> tuple[Sequence[int], Sequence[str]]:
        """Read the classes and each video's label from the data set's JSON files.

        Args:
            cfg: The config.
            split: "train", "val" or "test".
            problems: Collects the mistakes that are found.

        Returns:
            The class index of each listed video, and the names of the classes.
        """
        class_file = cfg.DATA.CLASS_FILE
        class_path = data_file(cfg, class_file) if class_file else _label_file(cfg, "labels")
        templates = _read_classes(class_path)
        classes = resolve_classes(cfg, Classes(templates, class_path))
        label_names = class_names(cfg) or classes.names
        class_indices = {template: classes.index(template) for template in templates}
        # The test split uses the validation labels.
        path = _label_file(cfg, "train" if split == "train" else "validation")
        labels = _read_labels(path, class_indices, problems)
        listed = self.frames.names
        for name in listed:
            if name not in labels:
                problems.add(path, f"video {name} is not in it", "Label every listed video.")
        unlisted = sorted(labels.keys() - set(listed))
        if unlisted and cfg.DATA.SKIP_MISSING:
            logger.warning(f"{path}: left out {len(unlisted)} without frames: {some_of(unlisted)}.")
        else:
            for name in unlisted:
                problems.add(path, f"video {name} has no frames", f"List them. {SKIP_ADVICE}")
        return [labels.get(name, -1) for name in listed], label_names


def _label_file(cfg: CfgNode, name: str) -> str:
    """Find a JSON file by its long name in the first release, or its name in today's download."""
    return data_file(
        cfg, f"something-something-v2-{name}.json", f"labels/{name}.json", f"{name}.json"
    )


def _read_classes(path: str) -> list[str]:
    """Return the templates in the order of their numbers."""
    content = read_json(path)
    entries = content.items() if isinstance(content, dict) else []
    names = {whole_number(str(number)): name for name, number in entries}
    if not names or names.keys() != set(range(len(entries))):
        raise UserError(
            f'{path} must give each template its own number, from 0 on: {{"Holding something": 0}}.'
        )
    return [names[number] for number in range(len(names))]


def _read_labels(path: str, classes: Mapping[str, int], problems: Problems) -> dict[str, int]:
    """Return the class index of each video id in a JSON file. `classes` maps the templates."""
    format_advice = (
        'It must hold a list of entries such as {"id": "1", "template": "Holding [something]"}.'
    )
    content = read_json(path)
    if not isinstance(content, list):
        raise UserError(f"{path} is not a list of videos. {format_advice}")
    numbers = {_without_brackets(name): number for name, number in classes.items()}
    labels: dict[str, int] = {}
    for position, entry in enumerate(content, 1):
        where = f"{path}, entry {position}"
        match entry:
            case {"id": str(video) | int(video), "template": str(template)}:
                label = numbers.get(_without_brackets(template), -1)
                if label < 0:
                    advice = "Use the templates of the labels file."
                    problems.add(where, f"{template!r} is not a class", advice)
                if labels.setdefault(str(video), label) != label:
                    problems.add(where, f"video {video} has two labels", "Give each video one.")
            case _:
                problems.add(where, "it lacks an id or a template", format_advice)
    return labels


def _without_brackets(template: str) -> str:
    """Normalise a template: the videos' files write "[something]", and the class file does not."""
    return " ".join(template.replace("[", "").replace("]", "").split())
