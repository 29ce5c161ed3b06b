"""Which points stand for which events, and ActionFormer's loss on them. Times count steps."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from slowvid.models.actionformer import Points

# In strides: how near an event's centre a point must be.
_RADIUS = 1.5
_ALPHA, _GAMMA = 0.25, 2


def targets(
    times: Tensor, strides: Tensor, events: Tensor, classes: int, levels: int
) -> tuple[Tensor, Tensor]:
    """Return P x classes of 0 or 1, and P x 2 distances. `events` are rows of start, end, label."""
    if not len(events):
        return events.new_zeros(len(times), classes), events.new_zeros(len(times), 2)
    starts, ends, labels = events.T
    before, after, stride = times[:, None] - starts, ends - times[:, None], strides[:, None]
    is_central = ((before - after).abs() / 2 < _RADIUS * stride) & (before > 0) & (after > 0)
    # A level takes the events whose further end is 2 to 4 of its strides away.
    extent = torch.maximum(before, after) / stride
    fits = ((extent >= 2) | (stride == 1)) & ((extent <= 4) | (stride == 2 ** (levels - 1)))
    lengths = torch.where(is_central & fits, ends - starts, math.inf)
    shortest, chosen = lengths.min(1, keepdim=True)
    taken = (lengths <= shortest + 1e-3) & lengths.isfinite()
    marks = torch.zeros(len(times), classes, device=times.device)
    marks = marks.index_add(1, labels.long(), taken.float()).clamp(max=1)
    return marks, torch.cat([before.gather(1, chosen), after.gather(1, chosen)], 1) / stride


def summed_losses(points: Points, events: list[Tensor], levels: int) -> tuple[Tensor, Tensor]:
    """Return the focal loss of all points, and the distance-IoU loss of the positive ones."""
    classes = points.logits.shape[2]
    pairs = [targets(points.times, points.strides, own, classes, levels) for own in events]
    marks, distances = (torch.stack(part) for part in zip(*pairs, strict=True))
    is_positive = marks.any(2) & points.valid
    # The other points get any valid target, which the mask then drops.
    boundaries = _distance_iou(points.distances, distances.where(is_positive[..., None], 1))
    focal = _focal(points.logits, marks).sum(2)
    return (focal * points.valid).sum(), (boundaries * is_positive).sum()


def _focal(logits: Tensor, marks: Tensor) -> Tensor:
    entropy = functional.binary_cross_entropy_with_logits(logits, marks, reduction="none")
    weights = _ALPHA * marks + (1 - _ALPHA) * (1 - marks)
    return weights * (marks - logits.sigmoid()).abs() ** _GAMMA * entropy


def _distance_iou(predicted: Tensor, true: Tensor) -> Tensor:
    """Both segments hold their point, so their union is also the least that encloses them."""
    shared, union = torch.minimum(predicted, true).sum(-1), torch.maximum(predicted, true).sum(-1)
    between_centres = (predicted - true).diff()[..., 0] / 2
    return 1 - shared / union + (between_centres / union) ** 2
