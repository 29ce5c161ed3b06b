"""Videos with one label each: Kinetics, and any data set like it."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from slowvid.config import CfgNode
from slowvid.datasets.base import DATASET_REGISTRY, Dataset, SampleKey
from slowvid.datasets.catalog import Catalog, load_catalog
from slowvid.datasets.decoder import Video, open_video
from slowvid.datasets.sampling.clips import ClipSampler
from slowvid.datasets.sampling.view_rule import ViewRule
from slowvid.datasets.transforms.augmentation import Augmentation, build_augmentation
from slowvid.datasets.transforms.spatial import TrainingCrop


def build_training_crop(cfg: CfgNode) -> TrainingCrop:
    data = cfg.DATA
    return TrainingCrop(
        data.TRAIN_CROP_SIZE,
        tuple(data.TRAIN_JITTER_SCALES),
        inverse_uniform=data.INV_UNIFORM_SAMPLE,
        area=tuple(data.TRAIN_JITTER_SCALES_RELATIVE),
        aspect=tuple(data.TRAIN_JITTER_ASPECT_RELATIVE),
        motion_shift=data.TRAIN_JITTER_MOTION_SHIFT,
        random_flip=data.RANDOM_FLIP,
    )


def largest_short_side(cfg: CfgNode) -> int:
    """Return the most that any split scales a frame's short side to."""
    return max(*cfg.DATA.TRAIN_JITTER_SCALES, cfg.DATA.TRAIN_CROP_SIZE, cfg.DATA.TEST_CROP_SIZE)


def decoding_short_side(cfg: CfgNode) -> int:
    """Return `open_video`'s `short_side`. It is the same in all splits, so that they look alike."""
    least = cfg.DATA.DECODING_SHORT_SIZE
    return max(least, largest_short_side(cfg)) if least else 0


def _match_classes(catalog: Catalog, names: Sequence[str]) -> None:
    """Number a catalog's classes as the model does. The engine refuses those that it lacks."""
    own = [str(name) for name in catalog.class_names]
    # A data set whose catalog has no class indices keeps its labels elsewhere, in its own order.
    has_indices = catalog.labels.ndim == 1 and (catalog.labels >= 0).any()
    if own and own != names and set(own) <= set(names) and has_indices:
        catalog.renumber(names)


@DATASET_REGISTRY.register()
class Kinetics(Dataset):
    """A sample is `frames`, uint8 RGB of V x T x H x W x 3, and `label`.

    Training gives one random clip, in `AUG.NUM_SAMPLE` random crops, and validation the centre clip
    and crop. Testing gives every crop of the first clip, then every crop of the second, and so on.
    """

    sample_options = ("crop_size", "num_frames", "sampling_rate", "max_sampling_rate")
    recipe_keys = ("AUG.ENABLE",)

    def __init__(self, cfg: CfgNode, split: str) -> None:
        self.split = split
        self.catalog = self.load_catalog(cfg, split)
        _match_classes(self.catalog, [str(name) for name in cfg.MODEL.CLASS_NAMES])
        self.class_names = self.catalog.class_names
        self.allow_urls = cfg.DATA.ALLOW_URLS
        self.decoding_short_side = decoding_short_side(cfg)
        self.sampler = self.build_sampler(cfg)
        self.training_crop = build_training_crop(cfg)
        self.view_rule = self.build_view_rule(cfg, split)
        self.views = self.view_rule.count
        if split == "train":
            self.repeats = cfg.DATA.TRAIN_CLIPS_PER_VIDEO
            self.augmentation = build_augmentation(cfg)

    @staticmethod
    def build_sampler(cfg: CfgNode) -> ClipSampler:
        data = cfg.DATA
        return ClipSampler(
            data.NUM_FRAMES,
            data.SAMPLING_RATE,
            target_fps=data.TARGET_FPS,
            jitter_fps=data.TRAIN_JITTER_FPS,
            cover_both_ends=data.USE_OFFSET_SAMPLING,
        )

    @classmethod
    def build_view_rule(cls, cfg: CfgNode, split: str) -> ViewRule:
        """Return how videos are evaluated. It needs no data, so that predictions can follow it."""
        sampler, short_side = cls.build_sampler(cfg), cfg.DATA.TRAIN_JITTER_SCALES[0]
        if split != "test":
            return ViewRule(sampler, short_side, cfg.DATA.TRAIN_CROP_SIZE)
        size, crops = cfg.DATA.TEST_CROP_SIZE, cfg.TEST.NUM_SPATIAL_CROPS
        short_side = size if crops > 1 else short_side
        return ViewRule(sampler, short_side, size, cfg.TEST.NUM_ENSEMBLE_VIEWS, crops)

    def load_catalog(self, cfg: CfgNode, split: str) -> Catalog:
        """Return the split's videos and labels. Override this to find them in another way."""
        return load_catalog(cfg, split)

    def __len__(self) -> int:
        return len(self.catalog)

    def name(self, index: int) -> str:
        return self.catalog.name(index)

    def media(self, index: int) -> Sequence[str]:
        return [self.catalog.path(index)]

    def row(self, index: int) -> str:
        return f"{self.name(index)} {self.catalog.labels[index]}"

    def fingerprint(self) -> str:
        return self.catalog.fingerprint()

    def open(self, index: int) -> Video:
        path, span = self.catalog.path(index), self.catalog.span(index)
        video = open_video(path, short_side=self.decoding_short_side, allow_urls=self.allow_urls)
        return video.span(*span, self.sampler.target_fps) if span else video

    def __getitem__(self, key: SampleKey) -> dict[str, Any]:
        video = self.open(key.index)
        training = self.split == "train"
        frames = self.training_views(video, key.options) if training else self.view_rule(video)
        return {"frames": frames, "label": int(self.catalog.label(key.index))}

    def training_views(self, video: Video, options: Mapping[str, int]) -> torch.Tensor:
        """Return V x T x H x W x 3, of one random clip."""
        crop = self.training_crop
        if (size := options.get("crop_size", crop.size)) != crop.size:
            # Multigrid lowers only the least scale, so a small crop can still span the picture.
            least = round(crop.scales[0] * size / crop.size)
            crop = dataclasses.replace(crop, size=size, scales=(least, max(least, crop.scales[1])))
        sampler = dataclasses.replace(
            self.sampler,
            num_frames=options.get("num_frames", self.sampler.num_frames),
            sampling_rate=options.get("sampling_rate", self.sampler.sampling_rate),
        )
        if (widest := options.get("max_sampling_rate", 0)) > sampler.sampling_rate:
            rate = int(torch.randint(sampler.sampling_rate, widest + 1, ()))
            sampler = dataclasses.replace(sampler, sampling_rate=rate)
        indices = sampler.random(video.timing())
        if self.augmentation == Augmentation() and not crop.glides:
            # Nothing needs the pixels outside the box, so they are never copied.
            return crop.finish(video.read(indices, crop.box))[None]
        return self.augmentation(video.read(indices), crop)
