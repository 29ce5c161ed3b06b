"""ActionFormer's loss, and its assignment of points to events.

Times are positions in the video's sequence of features, and not seconds.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from slowvid.models.actionformer import Points

# How near an event's centre a point must be, in strides of the point's level.
_CENTRE_RADIUS = 1.5
_FOCAL_ALPHA, _FOCAL_GAMMA = 0.25, 2


def assign_targets(
    times: Tensor, strides: Tensor, events: Tensor, num_classes: int, levels: int
) -> tuple[Tensor, Tensor]:
    """Assign each of the P points of a feature pyramid to the shortest event that it fits.

    Args:
        times: P: where each point lies.
        strides: P: the stride of each point's level.
        events: E x 3: start, end and label.
        num_classes: The number of classes.
        levels: The number of levels in the pyramid.

    Returns:
        The class targets, P x classes of 0 or 1, and the distances to the event's start and end in
        strides, P x 2. A point without a class has meaningless distances.
    """
    if not len(events):
        return events.new_zeros(len(times), num_classes), events.new_zeros(len(times), 2)
    starts, ends, labels = events.T
    stride = strides[:, None]
    # These and the masks below are P x E.
    to_start, to_end = times[:, None] - starts, ends - times[:, None]
    is_inside = (to_start > 0) & (to_end > 0)
    to_centre = (to_start - to_end).abs() / 2
    is_central = to_centre < _CENTRE_RADIUS * stride
    # A level takes the events whose further end is 2 to 4 of its strides away. The lowest level
    # also takes shorter events, and the highest level longer events.
    extent = torch.maximum(to_start, to_end) / stride
    is_lowest_level, is_highest_level = stride == 1, stride == 2 ** (levels - 1)
    fits_level = ((extent >= 2) | is_lowest_level) & ((extent <= 4) | is_highest_level)
    lengths = torch.where(is_inside & is_central & fits_level, ends - starts, math.inf)
    shortest_length, shortest_event = lengths.min(1, keepdim=True)
    # Events of the same length all give the point their class.
    is_assigned = (lengths <= shortest_length + 1e-3) & lengths.isfinite()
    class_targets = torch.zeros(len(times), num_classes, device=times.device)
    class_targets = class_targets.index_add(1, labels.long(), is_assigned.float()).clamp(max=1)
    distances = torch.cat([to_start.gather(1, shortest_event), to_end.gather(1, shortest_event)], 1)
    return class_targets, distances / stride


def summed_losses(points: Points, events: list[Tensor], levels: int) -> tuple[Tensor, Tensor]:
    """Return the summed focal loss of all points, and distance-IoU loss of the positive points.

    Args:
        points: The network's output for N crops.
        events: For each crop, rows of start, end and label.
        levels: The number of levels in the feature pyramid.
    """
    num_classes = points.logits.shape[2]
    targets_by_crop = [
        assign_targets(points.times, points.strides, crop_events, num_classes, levels)
        for crop_events in events
    ]
    class_targets = torch.stack([classes for classes, _ in targets_by_crop])
    distances = torch.stack([crop_distances for _, crop_distances in targets_by_crop])
    is_positive = class_targets.any(2) & points.valid
    # Negative points get a target that gives a finite loss, which the mask then drops.
    distances = distances.where(is_positive[..., None], 1)
    boundary_losses = _distance_iou_loss(points.distances, distances)
    class_losses = _focal(points.logits, class_targets).sum(2)
    return (class_losses * points.valid).sum(), (boundary_losses * is_positive).sum()


def _focal(logits: Tensor, labels: Tensor) -> Tensor:
    cross_entropy = functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")
    weights = _FOCAL_ALPHA * labels + (1 - _FOCAL_ALPHA) * (1 - labels)
    return weights * (labels - logits.sigmoid()).abs() ** _FOCAL_GAMMA * cross_entropy


def _distance_iou_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """Both are ... x 2: the distances from a point to a segment's start and end."""
    intersection = torch.minimum(predicted, target).sum(-1)
    # Both segments contain the point, so their union is also their smallest enclosing segment.
    union = torch.maximum(predicted, target).sum(-1)
    centre_distance = (predicted - target).diff()[..., 0] / 2
    return 1 - intersection / union + (centre_distance / union) ** 2
