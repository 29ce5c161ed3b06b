"""Data sets for pre-training: several views of each video, and labels only if there are any."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from slowvid.config import CfgNode, with_keys
from slowvid.datasets.base import Dataset, SampleKey, dataset_class
from slowvid.datasets.builtin.kinetics import Kinetics
from slowvid.datasets.catalog import Catalog, load_catalog
from slowvid.datasets.catalog.classes import Classes, classes_in
from slowvid.datasets.catalog.layout import DatasetLayout
from slowvid.datasets.catalog.listing import Listing
from slowvid.datasets.catalog.loading import named_classes
from slowvid.datasets.pipeline import WORKER_KEYS
from slowvid.datasets.video_dataset import VideoDataset
from slowvid.datasets.wrapper import DatasetWrapper
from slowvid.utils.errors import some_of

logger = logging.getLogger(__name__)


class MultiViewDataset(DatasetWrapper):
    """Gives several random clips of each video, and several random crops of each clip.

    A sample's `frames` are uint8, (clips * crops) x T x H x W x 3: every crop of the earliest clip,
    then every crop of the next clip, and so on.
    """

    recipe_keys: Sequence[str] = ("AUG.TRANSFORMS",)

    def __init__(self, videos: VideoDataset, clips: int, crops: int) -> None:
        super().__init__(videos)
        self.clips, self.crops, self.repeats = clips, crops, videos.repeats
        self.augment = dataclasses.replace(videos.pipeline.augmentation, views=clips * crops)

    def __getitem__(self, key: SampleKey) -> dict[str, Any]:
        videos, pipeline = self.videos, self.videos.pipeline
        video = videos.open(key.index)
        timing = video.timing()
        indices = sorted(pipeline.sampler.random(timing).tolist() for _ in range(self.clips))
        clips = video.read(np.concatenate(indices)).chunk(self.clips)  # One decoding pass.
        views = [pipeline.training_crop(clip) for clip in clips for _ in range(self.crops)]
        frames = self.augment(torch.stack(views), self.augment.draw_seeds())
        return {"frames": frames, "label": videos.catalog.label(key.index)}


class AugmentedMultiViewDataset(MultiViewDataset):
    """Also supports `AUG.ENABLE`, whose `AUG.NUM_SAMPLE` multiplies the number of crops."""

    recipe_keys = WORKER_KEYS

    def __init__(self, videos: VideoDataset, clips: int, crops: int) -> None:
        super().__init__(videos, clips, crops * videos.pipeline.augmentation.views)


class Unlabelled(VideoDataset):
    """Videos whose labels are ignored. Every video gets the label -1."""

    def load_catalog(self, cfg: CfgNode, split: str) -> Catalog:
        return load_catalog(cfg, split, labelled=False)


class PartlyLabelled(VideoDataset):
    """Videos that keep their labels for the kNN monitor. A video without a label gets -1."""

    def load_catalog(self, cfg: CfgNode, split: str) -> Catalog:
        catalog = load_catalog(cfg, split, labelled=False)
        if cfg.CONTRASTIVE.KNN_ON:
            layout = DatasetLayout(cfg)
            listing = layout.require(split)
            classes = _known_classes(cfg, layout, listing)
            # Lists for PySlowFast often give every video the label 0, which tells nothing.
            if len(classes.names) > 1:
                catalog.labels = np.delete(_labels(listing, classes), listing.missing)
                catalog.class_names = classes.names
        return catalog


def build_views(cfg: CfgNode, split: str) -> Dataset:
    """Build a split for pre-training. A data set that is no `VideoDataset` makes its own views."""
    return _build(cfg, split, PartlyLabelled, MultiViewDataset)


def build_unlabelled(cfg: CfgNode, split: str) -> Dataset:
    """Like `build_views`, for a method that reads no labels and supports the `AUG` options."""
    return _build(cfg, split, Unlabelled, AugmentedMultiViewDataset)


def _build(
    cfg: CfgNode,
    split: str,
    default_class: type[VideoDataset],
    wrapper_class: type[MultiViewDataset],
) -> Dataset:
    """Build a split, with `default_class` in place of `Kinetics`, which would require labels."""
    video_class = dataset_class(cfg, split)
    if video_class is Kinetics:
        video_class = default_class
    videos = video_class(cfg, split)
    if split == "train" and isinstance(videos, VideoDataset):
        data = cfg.DATA
        return wrapper_class(videos, data.TRAIN_CROP_NUM_TEMPORAL, data.TRAIN_CROP_NUM_SPATIAL)
    return videos


def _known_classes(cfg: CfgNode, layout: DatasetLayout, listing: Listing) -> Classes:
    """Find the classes without `MODEL.NUM_CLASSES`, which PySlowFast sets to `CONTRASTIVE.DIM`."""
    named = named_classes(with_keys(cfg, {"MODEL.NUM_CLASSES": 0}), layout, listing)
    return named or classes_in(layout.find("train") or listing, count=0)


def _labels(listing: Listing, classes: Classes) -> np.ndarray:
    """Return each listed video's class index, or -1 if its label is absent or unknown."""
    by_label = {label: classes.index(label) for label in listing.label_codes}
    unknown = [label for label, index in by_label.items() if index < 0 and label not in ("", "-1")]
    if unknown:
        logger.warning(
            f"{listing.source}: the kNN monitor leaves out the videos labelled {some_of(unknown)}. "
            f"By {classes.origin}, the classes are {some_of(classes.names)}."
        )
    return np.array(list(by_label.values()), np.int64)[listing.codes]
