"""A data set of videos: a catalog says which there are, and a pipeline makes their clips."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch.utils.data import default_collate

from slowvid.config import CfgNode
from slowvid.config.defaults.models import class_names
from slowvid.datasets.base import Dataset, NamedGroups, SampleKey
from slowvid.datasets.catalog import Catalog
from slowvid.datasets.decoder import Span, Video, open_video
from slowvid.datasets.pipeline import WORKER_KEYS, ClipPipeline
from slowvid.utils.errors import UserError, some_of


def _match_classes(catalog: Catalog, names: Sequence[str]) -> None:
    """Number a catalog's classes as the model does. The engine refuses those that it lacks."""
    own = [str(name) for name in catalog.class_names]
    # A data set whose catalog has no class indices keeps its labels elsewhere, in its own order.
    has_indices = catalog.labels.ndim == 1 and (catalog.labels >= 0).any()
    if own and own != names and set(own) <= set(names) and has_indices:
        catalog.renumber(names)


class VideoDataset(Dataset):
    """A sample is `frames`, uint8 RGB of V x T x H x W x 3, and `label`.

    Training gives one random clip, in `AUG.NUM_SAMPLE` random crops, and validation the centre crop
    of each of its clips. Testing gives every crop of the first clip, then of the second, and so on.
    """

    sample_options = ("crop_size", "num_frames", "sampling_rate", "max_sampling_rate")
    recipe_keys = WORKER_KEYS

    def __init__(self, cfg: CfgNode, split: str) -> None:
        self.split = split
        self.catalog = self.load_catalog(cfg, split)
        _match_classes(self.catalog, class_names(cfg))
        self.class_names = self.catalog.class_names
        self.catalog.grouping = self.catalog.grouping._replace(automatic=cfg.DATA.AUTO_GROUPS)
        self.allow_urls = cfg.DATA.ALLOW_URLS
        if not self.allow_urls and (others := self.catalog.in_other_buckets()):
            raise UserError(
                f"The {split} set names a bucket that the config does not: {some_of(others)}. "
                "To read from it, set DATA.ALLOW_URLS True."
            )
        self.pipeline = self.build_pipeline(cfg, split)
        self.views = self.pipeline.views.count
        self.repeats = cfg.DATA.TRAIN_CLIPS_PER_VIDEO if split == "train" else 1
        # A user's own code must see samples that are complete.
        makers = (getattr(type(self), name).__module__ for name in ("__getitem__", "collate"))
        is_ours = all(module.startswith("slowvid.datasets.") for module in makers)
        self.can_defer = is_ours and bool(self.pipeline.augmentation.transforms)

    def load_catalog(self, cfg: CfgNode, split: str) -> Catalog:
        """Return the split's videos and labels."""
        raise NotImplementedError

    @classmethod
    def build_pipeline(cls, cfg: CfgNode, split: str) -> ClipPipeline:
        """It needs no data, so that `predict` can follow it."""
        return ClipPipeline.from_config(cfg, split)

    def __len__(self) -> int:
        return len(self.catalog)

    def name(self, index: int) -> str:
        return self.catalog.name(index)

    def media(self, index: int) -> Sequence[str]:
        return [self.catalog.path(index)]

    def listed_frames(self, index: int) -> Sequence[str]:
        """Return the path of every image of a video, if `media` names only some of them."""
        return []

    def row(self, index: int) -> str:
        labels = self.catalog.labels if self.catalog.targets is None else self.catalog.targets
        return f"{self.name(index)} {labels[index]}"

    def group_of(self, index: int) -> str:
        return self.catalog.group(index)

    def named_groups(self) -> NamedGroups:
        return self.catalog.named_groups()

    def viewed_as_in_test(self, cfg: CfgNode) -> Self:
        twin = copy.copy(self)
        twin.split, twin.pipeline = "test", self.build_pipeline(cfg, "test")
        twin.views, twin.repeats, twin.can_defer = twin.pipeline.views.count, 1, False
        return twin

    def fingerprint(self) -> str:
        return self.catalog.fingerprint()

    def label_of(self, index: int) -> Any:
        """Return that of the whole video, without decoding it."""
        targets = self.catalog.targets
        return self.catalog.label(index) if targets is None else torch.tensor(targets[index])

    def open(self, index: int) -> Video:
        path, span = self.catalog.path(index), self.catalog.span(index)
        short_side = self.pipeline.decoding_short_side
        video = open_video(path, short_side=short_side, allow_urls=self.allow_urls)
        return Span(video, *span, self.pipeline.sampler.target_fps) if span else video

    def __getitem__(self, key: SampleKey) -> dict[str, Any]:
        video, label = self.open(key.index), self.label_of(key.index)
        if self.split != "train":
            return {"frames": self.pipeline.views(video), "label": label}
        crops, augment = (
            self.pipeline.training_crops(video, key.options),
            self.pipeline.augmentation,
        )
        if key.defers:
            return {"frames": crops, "label": label, "seeds": augment.draw_seeds()}
        frames = torch.stack(crops) if len(crops) > 1 else crops[0][None]
        frames = augment(frames, augment.draw_seeds()) if augment.transforms else frames
        return {"frames": frames, "label": label}

    def collate(self, samples: list[dict[str, Any]]) -> dict[str, Any]:
        if not (self.can_defer and "seeds" in samples[0]):
            return super().collate(samples)
        # Each crop is copied once, into the batch. The seeds stay on the host.
        crops = [crop for sample in samples for crop in sample.pop("frames")]
        seeds = [seed for sample in samples for seed in sample.pop("seeds")]
        frames = default_collate(crops).unflatten(0, (len(samples), -1))
        return {"frames": frames, "seeds": seeds, **super().collate(samples)}

    def finish(self, batch: dict[str, Any]) -> dict[str, Any]:
        self.pipeline.augmentation(batch["frames"].flatten(0, 1), batch.pop("seeds"))
        return batch
