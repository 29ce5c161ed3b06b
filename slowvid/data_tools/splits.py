"""The splits of a data set that a command works on."""

import logging
from collections.abc import Callable, Iterable

from slowvid.config import CfgNode, with_keys
from slowvid.config.defaults.models import is_self_supervised_model
from slowvid.datasets.base import Dataset, build_dataset, dataset_class
from slowvid.datasets.builtin.kinetics import Kinetics
from slowvid.datasets.catalog.splitting import ExtendedSplits
from slowvid.datasets.decoder import Span, SpanError, Timing, Video
from slowvid.datasets.pretraining import Unlabelled
from slowvid.datasets.video_dataset import VideoDataset
from slowvid.utils.errors import StoreError, UserError
from slowvid.utils.workers import WorkerFailure

logger = logging.getLogger(__name__)

#: A start and an end in seconds, as `Catalog.span` gives them.
Seconds = tuple[float, float | None]


def needed_splits(cfg: CfgNode) -> dict[str, bool]:
    return {
        "train": cfg.TRAIN.ENABLE,
        "val": cfg.TRAIN.ENABLE and cfg.TRAIN.EVAL_PERIOD > 0,
        "test": cfg.TEST.ENABLE,
    }


def load_splits(cfg: CfgNode) -> tuple[dict[str, VideoDataset], dict[str, str]]:
    """Return the splits that load, and why each of those that a run would need does not."""
    with ExtendedSplits().in_use():  # As a new run would see them.
        return _load_splits(cfg)


def _load_splits(cfg: CfgNode) -> tuple[dict[str, VideoDataset], dict[str, str]]:
    datasets, problems = _load(cfg, build_dataset)
    # Pre-training needs no labels, but a prepared copy should keep those that there are.
    if not (problems and is_self_supervised_model(cfg)):
        return datasets, problems
    unlabelled, remaining = _load(cfg, _without_labels)
    if not remaining:
        logger.warning(f"Going on without labels. To keep them: {next(iter(problems.values()))}")
    return unlabelled, remaining


def _load(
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
            if needed[split]:
                problems[split] = str(error)
            continue
        if not isinstance(dataset, VideoDataset):
            raise UserError(
                f"This command reads lists and folders of videos, and {type(dataset).__name__} is "
                "another kind of data set. Set TRAIN.DATASET and TEST.DATASET to kinetics."
            )
        datasets[split] = dataset
        if dataset.class_names and not cfg.MODEL.CLASS_NAMES:  # As a run passes them on.
            cfg = with_keys(cfg, {"MODEL.CLASS_NAMES": list(dataset.class_names)})
    if not datasets and not problems:
        raise UserError("There is no split to read. Set DATA.PATH_TO_DATA_DIR and TRAIN.ENABLE.")
    return datasets, problems


def _without_labels(cfg: CfgNode, split: str) -> Dataset:
    is_list = dataset_class(cfg, split) is Kinetics
    return Unlabelled(cfg, split) if is_list else build_dataset(cfg, split)


def paths_of(dataset: VideoDataset) -> list[str]:
    return [dataset.catalog.path(index) for index in range(len(dataset))]


def distinct_paths(datasets: Iterable[VideoDataset]) -> list[str]:
    return list(dict.fromkeys(path for dataset in datasets for path in paths_of(dataset)))


def spans_by_path(datasets: Iterable[VideoDataset]) -> dict[str, set[Seconds]]:
    spans: dict[str, set[Seconds]] = {}
    for catalog in (dataset.catalog for dataset in datasets):
        for index in range(len(catalog)):
            if span := catalog.span(index):
                spans.setdefault(catalog.path(index), set()).add(span)
    return spans


def time_spans(
    video: Video, spans: Iterable[Seconds], fps: float
) -> dict[Seconds, Timing | WorkerFailure]:
    """`fps` is the rate of a frame folder."""
    timings: dict[Seconds, Timing | WorkerFailure] = {}
    for span in spans:
        try:
            timings[span] = Span(video, *span, fps).timing()
        except SpanError as error:
            timings[span] = WorkerFailure(str(error).removeprefix(f"{video.path}: "))
    return timings
