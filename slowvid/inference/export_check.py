"""Comparing a float16 or int8 export with the float32 export, on real videos."""

import functools
import logging
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from slowvid.config import config_for_set, label_heads, with_keys
from slowvid.datasets import Dataset, SampleKey
from slowvid.inference.inputs import list_videos
from slowvid.inference.prediction.tables import predicted_labels
from slowvid.meters.thresholds import with_thresholds
from slowvid.runs.files import CHECKPOINTS_FOLDER
from slowvid.runtime.reader import VideoReader
from slowvid.tasks.clips import combine_scores
from slowvid.tasks.loaded_model import LoadedModel, Quantity
from slowvid.utils.errors import DecodeError, UserError
from slowvid.utils.files import is_folder
from slowvid.utils.progress import with_progress
from slowvid.utils.types import Output

logger = logging.getLogger(__name__)

# A model is broken if more than this share of its predictions changes. One may always change.
_MAX_CHANGED_SHARE = 0.05
# Or if a video's outputs move by more than this on average, as a share of their scale.
_MAX_MEAN_SHIFT = 0.05
# Or if the features of some video have a lower cosine similarity with their float32 features.
_MIN_COSINE = 0.98
_VIEWS_PER_BATCH = 4

#: Takes uint8 RGB views of V x T x H x W x 3 and, by name, their extra inputs. Returns V rows.
ViewFunction = Callable[..., Tensor]


class CheckVideos(NamedTuple):
    """The videos on which a small export is checked."""

    #: What they are, such as "validation videos".
    title: str
    #: Each decodes one video into a sample: "frames" in RGB, extra inputs, and any "label".
    readers: Sequence[Callable[[], dict[str, Any]]]


def named_videos(
    trained: LoadedModel, quantity: Quantity, paths: Sequence[str], limit: int
) -> CheckVideos:
    """Return up to `limit` of the videos in files and folders, which have no labels."""
    reader = VideoReader(trained.cfg, trained.pipeline_for(quantity))

    def read(path: str) -> dict[str, Any]:
        whole_video = next(reader.read(path, None))
        arrays = {"frames": whole_video.views, **whole_video.inputs}
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    chosen = _spread(list_videos(paths), limit)
    return CheckVideos("videos", [functools.partial(read, path) for path in chosen])


def validation_videos(trained: LoadedModel, scratch_folder: str, limit: int) -> CheckVideos:
    """Return up to `limit` of the run's validation videos, with the test's clips and crops.

    Args:
        trained: The model.
        scratch_folder: Where a data set may write, if the checkpoint is not in its run's folder.
        limit: The most videos, which are then taken evenly from the list.
    """
    cfg = trained.cfg
    run, folder_name = os.path.split(os.path.dirname(trained.path))
    if folder_name == CHECKPOINTS_FOLDER:  # The run may have been moved, with its saved split.
        cfg = with_keys(cfg, {"OUTPUT_DIR": run or "."})
    else:
        earlier_run = cfg.OUTPUT_DIR if is_folder(cfg.OUTPUT_DIR) else cfg.DATA.SPLIT_RUN_DIR
        cfg = with_keys(cfg, {"OUTPUT_DIR": scratch_folder, "DATA.SPLIT_RUN_DIR": earlier_run})
    samples = []
    try:
        for name in cfg.VAL.SETS or [""]:
            set_cfg = config_for_set(cfg, name)
            videos = trained.task.build_dataset(set_cfg, "val").source_videos()
            dataset = videos.viewed_as_in_test(cfg)
            samples += [(dataset, index) for index in range(len(dataset))]
    except UserError as error:
        raise UserError(
            f"A small export is checked on the run's validation videos, which are not here: {error}"
            "\nIf the data has moved, add --opts DATA.PATH_TO_DATA_DIR FOLDER. Or name other "
            "videos with --check-videos."
        ) from None

    def reader_of(dataset: Dataset, index: int) -> Callable[[], dict[str, Any]]:
        def read() -> dict[str, Any]:
            sample = dataset[SampleKey(index)]
            frames = sample["frames"].flip(-1) if trained.views.bgr else sample["frames"]
            info = dataset.sample_info(index) | {"split": "val"}
            return {**sample, "frames": frames, "sample_info": info}

        return read

    readers = [reader_of(*sample) for sample in _spread(samples, limit)]
    return CheckVideos("validation videos", readers)


def _spread(items: Sequence[Any], limit: int) -> list[Any]:
    """Take up to `limit` items evenly, because a list is often sorted by class."""
    count = min(len(items), limit)
    return [items[number * len(items) // count] for number in range(count)]


class Comparison(NamedTuple):
    """How a small export differs from the float32 export."""

    #: Sentences for the user.
    lines: list[str]
    is_broken: bool


def compare_exports(
    trained: LoadedModel,
    quantity: Quantity,
    videos: CheckVideos,
    exact: ViewFunction,
    small: ViewFunction,
) -> Comparison:
    """Run both exports over the videos, and describe what has changed.

    Args:
        trained: The model.
        quantity: What the exports give.
        videos: The videos. Unreadable ones are left out, with a warning.
        exact: Runs the float32 export.
        small: Runs the float16 or int8 export.
    """

    def of_video(run: ViewFunction, views: Tensor, inputs: dict[str, Tensor]) -> Tensor:
        outputs = []
        for start in range(0, len(views), _VIEWS_PER_BATCH):
            batch = slice(start, start + _VIEWS_PER_BATCH)
            outputs.append(run(views[batch], **{name: inputs[name][batch] for name in inputs}))
        rows = torch.cat(outputs)
        return combine_scores(rows[None], trained.cfg)[0] if quantity == "scores" else rows.mean(0)

    samples, exact_rows, small_rows = [], [], []
    for read in with_progress(videos.readers, "Checking the export", len(videos.readers)):
        try:
            sample = read()
        except DecodeError as error:
            logger.warning(f"The check leaves out {error}")
            continue
        views = sample.pop("frames")
        inputs = {name: sample.pop(name) for name in trained.pipeline_for(quantity).inputs.shapes}
        samples.append(sample)
        exact_rows.append(of_video(exact, views, inputs))
        small_rows.append(of_video(small, views, inputs))
    if not samples:
        raise UserError(f"None of the {videos.title} can be read. Name others with --check-videos.")

    before, after = torch.stack(exact_rows), torch.stack(small_rows)
    heading = f"On {len(samples)} {videos.title}, against float32:"
    if not after.isfinite().all():
        return Comparison([heading, "  Some outputs are not finite."], is_broken=True)
    if quantity == "features":
        cosine = float(torch.cosine_similarity(before, after).min())
        line = f"  The lowest cosine similarity of a video's features is {cosine:.5f}."
        return Comparison([heading, line], is_broken=cosine < _MIN_COSINE)
    lines, is_broken = _compare_scores(trained, before, after)
    if "label" in samples[0]:
        old_metrics, new_metrics = (_metrics(trained, rows, samples) for rows in (before, after))
        for name, old in old_metrics.items():
            new = new_metrics.get(name, np.nan)
            lines.append(f"{name} goes from {old:.4g} to {new:.4g} ({new - old:+.2g}).")
    return Comparison([heading, *(f"  {line}" for line in lines)], is_broken)


def _compare_scores(trained: LoadedModel, before: Tensor, after: Tensor) -> Comparison:
    """Compare two tensors of videos x classes, or of videos x regression targets."""
    shifts = (after - before).abs()
    is_regression = trained.task.target_kind == "numbers"
    scale = torch.tensor(1.0)  # That of probabilities.
    heads = label_heads(trained.cfg)  # Each has a softmax, although MODEL.HEAD_ACT is "none".
    if is_regression or (trained.cfg.MODEL.HEAD_ACT == "none" and not heads):
        # How much each output varies among the videos, or its size if there is only one video.
        scale = before.std(0) if len(before) > 1 else before[0].abs()
    is_broken = bool((shifts / scale.clamp_min(1e-12)).amax(1).mean() > _MAX_MEAN_SHIFT)
    lines = [
        f"The output that moves most in each video moves by {shifts.amax(1).mean():.2g} on "
        f"average, and {shifts.max():.2g} at most."
    ]
    if not is_regression:
        multi_label = trained.task.target_kind == "several labels"
        changed = total = 0
        for old, new in zip(before.numpy(), after.numpy(), strict=True):
            old_labels = set(predicted_labels(old, trained.thresholds, multi_label, heads))
            new_labels = set(predicted_labels(new, trained.thresholds, multi_label, heads))
            # Of a multi-label model, each label that either export gives a video is a prediction.
            total += max(len(old_labels | new_labels), 1) if multi_label else 1
            changed += len(old_labels ^ new_labels) if multi_label else old_labels != new_labels
        lines.insert(0, f"{changed} of {total} predictions changed.")
        is_broken |= changed > max(_MAX_CHANGED_SHARE * total, 1)
    return Comparison(lines, is_broken)


def _metrics(trained: LoadedModel, scores: Tensor, samples: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the task's validation metrics that are single numbers, for videos x classes."""
    batch = {
        name: default_collate([sample[name] for sample in samples])
        for name in samples[0].keys() - {"sample_info"}
    }
    batch["sample_info"] = [sample["sample_info"] for sample in samples]
    output = with_thresholds(Output({}, {"scores": scores}), trained.thresholds)
    fields: dict[str, Any] = {}
    for metric in trained.task.metrics("val"):
        metric.configure(trained.cfg)
        try:
            table = dict(metric.rows(output, batch))
        except KeyError as error:  # A user's metric may read more of a step than its scores.
            logger.warning(f"The check leaves out {type(metric).__name__}, which needs {error}.")
            continue
        fields.update(metric.compute_partial(table))
    numbers = {name: value for name, value in fields.items() if value is not None}
    return {name: float(value) for name, value in numbers.items() if np.ndim(value) == 0}
