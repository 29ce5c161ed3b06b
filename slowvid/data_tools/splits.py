"""Loads the splits of a dataset for `slowvid check` and `slowvid prepare`."""

import logging
from collections.abc import Callable, Iterable

from slowvid.config import CfgNode, with_keys
from slowvid.config.defaults.models import is_self_supervised_model
from slowvid.config.optional_splits import can_do_without
from slowvid.datasets.base import Dataset, build_dataset, dataset_class
from slowvid.datasets.builtin.kinetics import Kinetics
from slowvid.datasets.catalog.splitting import ExtendedSplits
from slowvid.datasets.decoder import Span, SpanError, Timing, Video
from slowvid.datasets.pretraining import Unlabelled
from slowvid.datasets.video_dataset import VideoDataset
from slowvid.utils.errors import MissingSplitError, StoreError, UserError
from slowvid.utils.workers import WorkerFailure

logger = logging.getLogger(__name__)

#: A start and an end in seconds, as `Catalog.span` gives them.
Seconds = tuple[float, float | None]


def needed_splits(cfg: CfgNode) -> dict[str, bool]:
    """Return, for each split, whether a run with this config would load it."""
    return {
        "train": cfg.TRAIN.ENABLE,
        "val": cfg.TRAIN.ENABLE and cfg.TRAIN.EVAL_PERIOD > 0,
        "test": cfg.TEST.ENABLE,
    }


def load_splits(cfg: CfgNode) -> tuple[dict[str, VideoDataset], dict[str, str]]:
    """Return the splits that load, and the error of each split that a run needs but that fails."""
    with ExtendedSplits().in_use():  # Include added videos, as a new run would.
        return _load_splits(cfg)


def _load_splits(cfg: CfgNode) -> tuple[dict[str, VideoDataset], dict[str, str]]:
    datasets, problems = _build_splits(cfg, build_dataset)
    # Pre-training needs no labels, but a prepared copy should keep any labels that exist.
    if not (problems and is_self_supervised_model(cfg)):
        return datasets, problems
    unlabelled, remaining_problems = _build_splits(cfg, _build_without_labels)
    if not remaining_problems:
        first_problem = next(iter(problems.values()))
        logger.warning(f"Going on without labels. To keep them: {first_problem}")
    return unlabelled, remaining_problems


def _build_splits(
    cfg: CfgNode, build: Callable[[CfgNode, str], Dataset]
) -> tuple[dict[str, VideoDataset], dict[str, str]]:
    needed = needed_splits(cfg)
    datasets, problems = {}, {}
    for split in needed:
        try:
            dataset = build(cfg, split)
        except StoreError:
            raise
        except UserError as error:
            is_optional = isinstance(error, MissingSplitError) and can_do_without(cfg, split)
            if needed[split] and not is_optional:
                problems[split] = str(error)
            continue
        if not isinstance(dataset, VideoDataset):
            raise UserError(
                f"This command reads lists and folders of videos, and {type(dataset).__name__} is "
                "another kind of data set. Set TRAIN.DATASET and TEST.DATASET to kinetics."
            )
        datasets[split] = dataset
        # As in a run, the first split's classes number the labels of the later splits.
        if dataset.class_names and not cfg.MODEL.CLASS_NAMES:
            cfg = with_keys(cfg, {"MODEL.CLASS_NAMES": list(dataset.class_names)})
    if not datasets and not problems:
        raise UserError("There is no split to read. Set DATA.PATH_TO_DATA_DIR and TRAIN.ENABLE.")
    return datasets, problems


def _build_without_labels(cfg: CfgNode, split: str) -> Dataset:
    if dataset_class(cfg, split) is Kinetics:  # The dataset of plain lists and class folders.
        return Unlabelled(cfg, split)
    return build_dataset(cfg, split)


def paths_of(dataset: VideoDataset) -> list[str]:
    return [dataset.catalog.path(index) for index in range(len(dataset))]


def distinct_paths(datasets: Iterable[VideoDataset]) -> list[str]:
    return list(dict.fromkeys(path for dataset in datasets for path in paths_of(dataset)))


def spans_by_path(datasets: Iterable[VideoDataset]) -> dict[str, set[Seconds]]:
    """Return the spans that the datasets use of each video. Whole videos are left out."""
    spans: dict[str, set[Seconds]] = {}
    for dataset in datasets:
        catalog = dataset.catalog
        for index in range(len(catalog)):
            if span := catalog.span(index):
                spans.setdefault(catalog.path(index), set()).add(span)
    return spans


def time_spans(
    video: Video, spans: Iterable[Seconds], fps: float
) -> dict[Seconds, Timing | WorkerFailure]:
    """Return each span's timing, or why `video` lacks it. `fps` applies to a folder of frames."""
    timings: dict[Seconds, Timing | WorkerFailure] = {}
    for span in spans:
        try:
            timings[span] = Span(video, *span, fps).timing()
        except SpanError as error:
            timings[span] = WorkerFailure(str(error).removeprefix(f"{video.path}: "))
    return timings
