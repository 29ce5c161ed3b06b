"""The registry of samplers, which choose the videos of each training epoch and their order."""

from collections import defaultdict

import torch
from fvcore.common.registry import Registry
from torch import Tensor

from slowvid.config import CfgNode
from slowvid.datasets.base import Dataset
from slowvid.utils.errors import UserError

#: The functions that `TRAIN.SAMPLER` may name. Each takes the config, the training set and the
#: epoch (from 0), and returns the indices of the epoch's items, in order, as a list or a 1-D
#: tensor. Every epoch must have the same length. The global random generators are seeded for the
#: epoch, alike on all ranks.
SAMPLER_REGISTRY = Registry("SAMPLER")


@SAMPLER_REGISTRY.register()
def class_balanced(cfg: CfgNode, dataset: Dataset, epoch: int) -> Tensor:
    """Draw every class equally often, and every video of a class equally often.

    An epoch keeps its length, so it repeats the videos of rare classes, and takes a random part of
    those of common classes.
    """
    classes = _indices_by_class(dataset)
    epoch_length = len(dataset) * dataset.repeats
    per_class, remainder = divmod(epoch_length, len(classes))
    drawn = []
    for position, class_index in enumerate(torch.randperm(len(classes)).tolist()):
        members = torch.tensor(classes[class_index])
        count = per_class + (position < remainder)
        drawn.append(members[torch.randperm(len(members))][torch.arange(count) % len(members)])
    return torch.cat(drawn)[torch.randperm(epoch_length)]


def _indices_by_class(dataset: Dataset) -> list[list[int]]:
    """Group the videos by class. A video with several labels is in each of its classes.

    The videos without any label form one more group.
    """
    label_of = getattr(dataset, "label_of", None)
    indices: dict[int, list[int]] = defaultdict(list)
    for index in range(len(dataset)):
        labels = _classes_in(label_of(index)) if label_of else None
        if labels is None:
            indices.clear()
            break
        for label in labels or [-1]:
            indices[label].append(index)
    if set(indices) <= {-1}:
        raise UserError(
            "TRAIN.SAMPLER class_balanced needs a class label for each video, or a multi-hot "
            f"vector, and the data set {type(dataset).__name__} has none. Remove the option. A "
            "data set of your own gives its labels with a method `label_of(index)`."
        )
    return [indices[label] for label in sorted(indices)]


def _classes_in(label: int | Tensor) -> list[int] | None:
    """Return the classes in a class index or a multi-hot vector, or None for any other label."""
    values = torch.as_tensor(label)
    if values.dim() == 0 and not values.is_floating_point():
        return [int(values)]
    if values.dim() == 1 and ((values == 0) | (values == 1)).all():
        return values.nonzero().flatten().tolist()
    return None
