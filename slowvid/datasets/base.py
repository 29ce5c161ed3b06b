"""`Dataset`, the base class of all data sets: a pure function from a `SampleKey` to a sample."""

import hashlib
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import torch
from fvcore.common.registry import Registry
from torch.utils.data import default_collate

from slowvid.config import CfgNode
from slowvid.config.defaults.loader import split_option
from slowvid.utils.plugins import lookup
from slowvid.utils.signals import StopRequest

#: The data sets that `TRAIN.DATASET` may name. Add yours with `@DATASET_REGISTRY.register()`.
DATASET_REGISTRY = Registry("DATASET")


class SampleKey(NamedTuple):
    """What `Dataset.__getitem__` takes in place of an integer index.

    Loader workers outlive epochs, so a sample must not depend on any state outside its key.

    Attributes:
        index: The item, from 0 to `len(dataset) - 1`.
        view: Which of the item's `Dataset.repeats` samples in this epoch it is.
        epoch: The pass over the data set, from 0.
        options: Settings from the task's current phase, such as "crop_size" in multigrid training.
        defers: Whether to leave augmentation to `Dataset.finish`, which runs on the device. The
            result is the same either way.
    """

    index: int  # type: ignore[assignment]
    view: int = 0
    epoch: int = 0
    options: Mapping[str, int] = MappingProxyType({})
    defers: bool = False


class NamedGroups(NamedTuple):
    """A data set's groups of similar items, named so that they can be compared across data sets."""

    #: For each item, the name and the kind of its group. A lone video's kind is "videos".
    groups: Sequence[tuple[str, str]]
    #: The kinds of group that were looked for, each with the column or pattern that found them.
    rules: Mapping[str, str]
    #: For each item, its path as it was listed. Empty unless the items are listed videos.
    paths: Sequence[str] = ()


class Dataset:
    """One split of a data set.

    A subclass must be picklable, and implement `__len__` and `__getitem__`. It is built as
    `cls(cfg, split)`, where `split` is "train", "val" or "test". The constructor should check what
    it can and raise `UserError`, so that mistakes are found before the first step.
    """

    #: Training samples drawn from each item in an epoch.
    repeats: int = 1
    #: Clips in one evaluation sample. Batch sizes count clips, so a batch has fewer such samples.
    views: int = 1
    #: The name of each label, or empty if the data has no classes. The training set's names are
    #: given to the other splits and the model through `MODEL.CLASS_NAMES`, and kept in checkpoints.
    class_names: Sequence[str] = ()
    #: The names that the data set reads from `SampleKey.options`, so that a typo raises an error.
    sample_options: Sequence[str] | None = None
    #: The config options, such as "AUG.ENABLE", that the data set supports. See `Task.recipe_keys`.
    recipe_keys: Sequence[str] = ()
    #: Whether the data set honours `SampleKey.defers`, and can finish its batches on the device.
    can_defer = False
    #: Whether this is a test split without files of its own, which reads the validation files.
    reads_validation_files = False

    def __len__(self) -> int:
        """Return the number of items, usually videos."""
        raise NotImplementedError

    def __getitem__(self, key: SampleKey) -> dict[str, Any]:
        """Load one sample.

        The global generators of torch, NumPy and `random` are already seeded for this sample.

        Args:
            key: Which item to load, and how.

        Returns:
            A dict of the sample's tensors. In evaluation it holds all the views of its item.

        Raises:
            DecodeError: If the item's media cannot be read.
        """
        raise NotImplementedError

    def fill_cache(self, device: torch.device, stop: StopRequest) -> None:
        """Do any long precomputation that the samples need. All ranks call this together.

        Args:
            device: The device to compute on.
            stop: Says whether the job was asked to stop. Soon after `stop.signal` is set on any
                rank, this method should raise `Stopped` on all ranks.
        """

    def name(self, index: int) -> str:
        """Return what the user calls item `index`, for messages and predictions."""
        return str(index)

    def media(self, index: int) -> Sequence[str]:
        """Return the paths of an item's whole video.

        Checkpoints record a hash of this content, so a training video is never scored as unseen.

        Args:
            index: The item.

        Returns:
            A video file, a folder of frames, or some of the frames. Empty if there are no files.
        """
        return ()

    def group_of(self, index: int) -> str:
        """Return the name of the group of similar items, such as a recording, of item `index`."""
        return self.name(index)

    def sample_info(self, index: int) -> dict[str, Any]:
        """Describe an item for metrics, without decoding it.

        Args:
            index: The item.

        Returns:
            A dict of plain Python values. "video" is the item's name, and "path" its file, or ""
            if unknown. "start" and "end" are the span in seconds, where an end of None is the
            video's end. "group" is the group's name. "columns" maps each further column of the
            item's row in a list to its text.
        """
        return {
            "video": self.name(index),
            "path": "",
            "start": 0.0,
            "end": None,
            "group": self.group_of(index),
            "columns": {},
        }

    def named_groups(self) -> NamedGroups:
        """Return each item's group. Checkpoints record these, to detect leakage into evaluation."""
        groups = []
        for index in range(len(self)):
            group = self.group_of(index)
            groups.append((group, "videos" if group == self.name(index) else "groups"))
        has_groups = any(kind == "groups" for _, kind in groups)
        return NamedGroups(groups, {"groups": type(self).__name__} if has_groups else {})

    def source_videos(self) -> "Dataset":
        """Return the data set that holds the frames of these items, such as for Grad-CAM.

        Returns:
            This data set or, if it holds cached features, the videos that they were computed from.
        """
        return self

    def viewed_as_in_test(self, cfg: CfgNode) -> "Dataset":
        """Return this validation set with the test's clips and crops.

        Args:
            cfg: The config, whose `TEST` options give the views.

        Returns:
            A data set of the same items. By default it is this data set itself.
        """
        return self

    def row(self, index: int) -> str:
        """Return item `index`'s name and label as text, by which a resumed run recognises it."""
        return self.name(index)

    def collate(self, samples: list[dict[str, Any]]) -> dict[str, Any]:
        """Merge samples into a batch, in a loader worker.

        Args:
            samples: Results of `__getitem__`, to each of which the loader has added "index".

        Returns:
            The batch. By default each tensor is stacked along a new first dimension.
        """
        return default_collate(samples)

    def finish(self, batch: dict[str, Any]) -> dict[str, Any]:
        """Do the work that `__getitem__` skipped because of `SampleKey.defers`.

        Args:
            batch: A result of `collate`, already on the device.

        Returns:
            The batch as it would have been without deferring.
        """
        return batch

    def fingerprint(self) -> str:
        """Return a hash of the items and their labels that is equal on every machine."""
        hasher = hashlib.sha256()
        for index in range(len(self)):
            hasher.update(self.name(index).encode(errors="replace") + b"\n")
        return hasher.hexdigest()


def summary(dataset: Dataset) -> str:
    """Return a data set's size and hash as text, for comparing it between ranks."""
    # Checkpoints store this text and resuming compares it, so its wording must not change.
    return f"{len(dataset)} items, digest {dataset.fingerprint()[:12]}"


def dataset_class(cfg: CfgNode, split: str) -> Any:
    """Look up the data set class that the config names for a split.

    Args:
        cfg: The config.
        split: "train", "val" or "test".

    Returns:
        The entry of `DATASET_REGISTRY`, which is usually a subclass of `Dataset`.
    """
    return lookup(DATASET_REGISTRY, split_option(cfg, split, "DATASET"), f"{split.upper()}.DATASET")


def build_dataset(cfg: CfgNode, split: str) -> Dataset:
    """Build the data set that the config names for a split.

    Args:
        cfg: The config.
        split: "train", "val" or "test".

    Returns:
        The data set.
    """
    return dataset_class(cfg, split)(cfg, split)
