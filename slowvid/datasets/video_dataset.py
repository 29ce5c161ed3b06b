"""`VideoDataset`: a `Catalog` lists its videos, and a `ClipPipeline` turns them into clips."""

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
from slowvid.datasets.inputs.checking import check_inputs
from slowvid.datasets.inputs.reader import InputArrays
from slowvid.datasets.pipeline import WORKER_KEYS, ClipPipeline
from slowvid.utils.errors import UserError, some_of


def _match_classes(catalog: Catalog, model_names: Sequence[str]) -> None:
    """Number a catalog's classes as the model does, if the model has all of them.

    If the model lacks one of them, the engine raises an error later.
    """
    catalog_names = [str(name) for name in catalog.class_names]
    # A data set whose catalog has no class indices keeps its labels elsewhere, in its own order.
    has_indices = catalog.labels.ndim == 1 and (catalog.labels >= 0).any()
    if not catalog_names or not has_indices:
        return
    if catalog_names != model_names and set(catalog_names) <= set(model_names):
        catalog.renumber(model_names)


def _as_tensors(inputs: InputArrays) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(array) for name, array in inputs.items()}


class VideoDataset(Dataset):
    """A data set of labelled videos. A subclass needs to implement only `load_catalog`.

    A sample holds `label` and `frames`, which is uint8 RGB of V x T x H x W x 3 for V views.
    Training gives one random clip, in `AUG.NUM_SAMPLE` random crops. Validation gives the centre
    crop of each clip. Testing gives every crop of the first clip, then of the second, and so on.
    Each of `INPUTS.EXTRA` adds a float32 field of its name, which is V x the input's shape.

    Args:
        cfg: The config.
        split: "train", "val" or "test".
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
        other_buckets = [] if self.allow_urls else self.catalog.in_other_buckets()
        if other_buckets:
            raise UserError(
                f"The {split} set names a bucket that the config does not: "
                f"{some_of(other_buckets)}. To read from it, set DATA.ALLOW_URLS True."
            )
        self.pipeline = self.build_pipeline(cfg, split)
        check_inputs(self.pipeline.inputs, self.catalog, split, cfg.DATA.SKIP_MISSING)
        self.views = self.pipeline.views.count
        self.repeats = cfg.DATA.TRAIN_CLIPS_PER_VIDEO if split == "train" else 1
        # A user's `__getitem__` or `collate` must see samples that are already augmented.
        modules = (type(self).__getitem__.__module__, type(self).collate.__module__)
        is_built_in = all(module.startswith("slowvid.datasets.") for module in modules)
        has_transforms = bool(self.pipeline.augmentation.transforms)
        # Registered augmentations stay in the worker, whose generators are seeded for the sample.
        self.can_defer = is_built_in and has_transforms and not cfg.AUG.TRANSFORMS

    def load_catalog(self, cfg: CfgNode, split: str) -> Catalog:
        """List the videos of a split.

        Args:
            cfg: The config.
            split: "train", "val" or "test".

        Returns:
            The videos' paths and labels, and the names of the classes.
        """
        raise NotImplementedError

    @classmethod
    def build_pipeline(cls, cfg: CfgNode, split: str) -> ClipPipeline:
        """Build the preprocessing of a split. `predict` calls this too, so it must need no data.

        Args:
            cfg: The config.
            split: "train", "val" or "test".

        Returns:
            The pipeline.
        """
        return ClipPipeline.from_config(cfg, split)

    def __len__(self) -> int:
        return len(self.catalog)

    def name(self, index: int) -> str:
        """Return the catalog's name for video `index`."""
        return self.catalog.name(index)

    def media(self, index: int) -> Sequence[str]:
        """Return a list that holds the path of video `index`."""
        return [self.catalog.path(index)]

    def listed_frames(self, index: int) -> Sequence[str]:
        """Return the path of every image of video `index`, if `media` names only some of them."""
        return []

    def row(self, index: int) -> str:
        """Return the name and the label or targets of video `index`, as text."""
        if self.catalog.target_kind not in ("one label", "numbers"):
            return f"{self.name(index)} {self.catalog.classes(index)}"
        labels = self.catalog.labels if self.catalog.targets is None else self.catalog.targets
        return f"{self.name(index)} {labels[index]}"

    def group_of(self, index: int) -> str:
        """Return the name of the group, such as a recording, to which video `index` belongs."""
        return self.catalog.group(index)

    def sample_info(self, index: int) -> dict[str, Any]:
        """Describe video `index` for metrics, with the catalog's path, span and columns."""
        start, end = self.catalog.span(index) or (0.0, None)
        path, columns = self.catalog.path(index), self.catalog.columns(index)
        listed = {"path": path, "start": start, "end": end, "columns": columns}
        return super().sample_info(index) | listed

    def named_groups(self) -> NamedGroups:
        """Return the group of each video, as the catalog gives it."""
        return self.catalog.named_groups()

    def viewed_as_in_test(self, cfg: CfgNode) -> Self:
        """Return a shallow copy that gives the clips and crops of `cfg`'s test."""
        test_set = copy.copy(self)
        test_set.split, test_set.pipeline = "test", self.build_pipeline(cfg, "test")
        test_set.views, test_set.repeats, test_set.can_defer = (
            test_set.pipeline.views.count,
            1,
            False,
        )
        return test_set

    def fingerprint(self) -> str:
        """Return a hash of the catalog that is equal on every machine."""
        return self.catalog.fingerprint()

    def label_of(self, index: int) -> Any:
        """Return the label of a whole video, without decoding it.

        Args:
            index: The video.

        Returns:
            The catalog's label, or a tensor of the video's targets if the catalog has targets.
        """
        targets = self.catalog.targets
        if targets is None:
            return self.catalog.label(index)
        return torch.tensor(targets[index], dtype=torch.float32)

    def open(self, index: int) -> Video:
        """Open a video for reading.

        Args:
            index: The video.

        Returns:
            A reader of the video, or of the time range of it that the catalog gives.
        """
        path, span = self.catalog.path(index), self.catalog.span(index)
        short_side = self.pipeline.decoding_short_side
        video = open_video(
            path,
            short_side=short_side,
            allow_urls=self.allow_urls,
            as_stored=self.pipeline.as_stored,
        )
        return Span(video, *span, self.pipeline.sampler.target_fps) if span else video

    def __getitem__(self, key: SampleKey) -> dict[str, Any]:
        video, label = self.open(key.index), self.label_of(key.index)
        pipeline, path = self.pipeline, self.catalog.path(key.index)
        if self.split != "train":
            views = pipeline.views(video)
            inputs = pipeline.inputs.of_video(video, pipeline.views, views.numpy, path)
            return {"frames": views, "label": label, **_as_tensors(inputs)}
        if pipeline.inputs:
            crops, inputs = pipeline.training_crops_and_inputs(video, key.options, path)
        else:
            crops, inputs = pipeline.training_crops(video, key.options), {}
        sample, augment = {"label": label, **_as_tensors(inputs)}, pipeline.augmentation
        if key.defers:
            return {"frames": crops, **sample, "seeds": augment.draw_seeds()}
        frames = torch.stack(crops) if len(crops) > 1 else crops[0][None]
        if augment.transforms:
            frames = augment(frames, augment.draw_seeds())
        return {"frames": frames, **sample}

    def collate(self, samples: list[dict[str, Any]]) -> dict[str, Any]:
        """Merge N samples into a batch, whose `frames` are N x V x T x H x W x 3."""
        if not (self.can_defer and "seeds" in samples[0]):
            return super().collate(samples)
        # Each crop is copied once, into the batch. The seeds stay on the host.
        crops = [crop for sample in samples for crop in sample.pop("frames")]
        seeds = [seed for sample in samples for seed in sample.pop("seeds")]
        frames = default_collate(crops).unflatten(0, (len(samples), -1))
        return {"frames": frames, "seeds": seeds, **super().collate(samples)}

    def finish(self, batch: dict[str, Any]) -> dict[str, Any]:
        """Augment the `frames` of a batch on the device, in place, and return the batch."""
        self.pipeline.augmentation(batch["frames"].flatten(0, 1), batch.pop("seeds"))
        return batch
