"""What a data set is: a pure function from a key to a sample."""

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

DATASET_REGISTRY = Registry("DATASET")


class SampleKey(NamedTuple):
    """Everything that a sample may depend on. Workers outlive epochs, so nothing else may."""

    index: int  # type: ignore[assignment]
    view: int = 0  # Which of the item's `repeats` in this epoch.
    epoch: int = 0
    options: Mapping[str, int] = MappingProxyType({})  # From the task's phase.
    defers: bool = False  # Leave to `Dataset.finish` what can wait. The result is the same.


class NamedGroups(NamedTuple):
    """The groups of a data set, under names by which another data set may have them too."""

    #: For each item, the name and the kind of its group. A lone video's kind is "videos".
    groups: Sequence[tuple[str, str]]
    #: The kinds of group that were looked for, each with the column or pattern that found them.
    rules: Mapping[str, str]
    #: For each item, its path as it was listed. Empty unless the items are listed videos.
    paths: Sequence[str] = ()


class Dataset:
    """One split of a data set. A subclass is built as `cls(cfg, split)` and must pickle.

    `split` is "train", "val" or "test". The constructor checks what it can, and raises
    `UserError` before the first step.
    """

    #: Training samples drawn from each item in an epoch.
    repeats: int = 1
    #: Clips in one evaluation sample. Batch sizes count clips, so a batch has fewer such samples.
    views: int = 1
    #: By label; empty if the data has no classes. The training set's names are given to the other
    #: splits and to the model through `MODEL.CLASS_NAMES`, and are kept in checkpoints.
    class_names: Sequence[str] = ()
    #: The names that it reads from `SampleKey.options`, so that a misspelt one can be refused.
    sample_options: Sequence[str] | None = None
    #: As `Task.recipe_keys`, for those that a data set acts on, such as "AUG.ENABLE".
    recipe_keys: Sequence[str] = ()
    #: Whether it has work that `SampleKey.defers` moves from the loader's workers to the device.
    can_defer = False
    #: Whether it is a test split that has no files of its own, and reads those of validation.
    reads_validation_files = False

    def __len__(self) -> int:
        """Return the number of items, usually videos."""
        raise NotImplementedError

    def __getitem__(self, key: SampleKey) -> dict[str, Any]:
        """Return one sample, or raise `DecodeError` if its media cannot be read.

        The global generators of torch, NumPy and `random` are seeded for this sample. In
        evaluation a sample holds all the views of its item.
        """
        raise NotImplementedError

    def fill_cache(self, device: torch.device, stop: StopRequest) -> None:
        """Do any long work that its samples need. All ranks call it together.

        It should raise `Stopped` on all of them soon after one has `stop.signal`.
        """

    def name(self, index: int) -> str:
        """Return what the user calls an item, for messages and predictions."""
        return str(index)

    def media(self, index: int) -> Sequence[str]:
        """Return the file, folder or frames of an item's whole video.

        Weights remember it by their content, so that it is never scored as unseen.
        """
        return ()

    def group_of(self, index: int) -> str:
        """Return what an item shares with others that are much like it, such as its recording."""
        return self.name(index)

    def named_groups(self) -> NamedGroups:
        """Return the groups that checkpoints record, so that none is scored after training."""
        groups = []
        for index in range(len(self)):
            group = self.group_of(index)
            groups.append((group, "videos" if group == self.name(index) else "groups"))
        has_groups = any(kind == "groups" for _, kind in groups)
        return NamedGroups(groups, {"groups": type(self).__name__} if has_groups else {})

    def viewed_as_in_test(self, cfg: CfgNode) -> "Dataset":
        """Return the same items with the test's views, if it is a validation set with fewer."""
        return self

    def row(self, index: int) -> str:
        """Return an item's name and label, by which a resumed run finds it in a shorter list."""
        return self.name(index)

    def collate(self, samples: list[dict[str, Any]]) -> dict[str, Any]:
        return default_collate(samples)

    def finish(self, batch: dict[str, Any]) -> dict[str, Any]:
        """Do the deferred work of a batch that is on the device."""
        return batch

    def fingerprint(self) -> str:
        """Return a digest of the items and their labels that is equal on every machine."""
        digest = hashlib.sha256()
        for index in range(len(self)):
            digest.update(self.name(index).encode(errors="replace") + b"\n")
        return digest.hexdigest()


def summary(dataset: Dataset) -> str:
    """Return a few words that tell a set from any other."""
    return f"{len(dataset)} items, digest {dataset.fingerprint()[:12]}"


def dataset_class(cfg: CfgNode, split: str) -> Any:
    """Return the registry's entry that the config names for a split."""
    return lookup(DATASET_REGISTRY, split_option(cfg, split, "DATASET"), f"{split.upper()}.DATASET")


def build_dataset(cfg: CfgNode, split: str) -> Dataset:
    return dataset_class(cfg, split)(cfg, split)
