"""From the points that ActionFormer outputs to a ranked list of segments. Times are in steps."""

import heapq
from collections.abc import Sequence

import numpy as np
import torch

from slowvid.meters.localisation import temporal_iou
from slowvid.models.actionformer import Points

_MIN_SCORE = 0.001
_MIN_LENGTH_IN_STEPS = 0.05
_CANDIDATES_PER_STRETCH = 12_000


def candidates(stretches: Sequence[Points], min_score: float = 0.0) -> np.ndarray:
    """Return the segments that one video's points propose, as rows of start, end, label and score.

    Args:
        stretches: The network's output for consecutive parts of the video.
        min_score: Segments below this score are left out.
    """
    segments_by_stretch = []
    for points in stretches:
        num_classes = points.logits.shape[2]
        # Each pair of a point and a class proposes a segment.
        scores = points.logits[0].sigmoid().flatten()
        scores, pairs = scores.topk(min(_CANDIDATES_PER_STRETCH, len(scores)))
        point_indices, labels = pairs // num_classes, pairs % num_classes
        times, strides = points.times[point_indices], points.strides[point_indices, None]
        to_start, to_end = (points.distances[0, point_indices].double() * strides).T
        boundaries = torch.stack([times - to_start, times + to_end], 1)
        segments = torch.column_stack([boundaries, labels, scores])
        # `min_score` is compared in float64, as the events' final scores are.
        scores_enough = (scores > _MIN_SCORE) & (segments[:, 3] >= min_score)
        is_long_enough = to_start + to_end > _MIN_LENGTH_IN_STEPS
        segments_by_stretch.append(segments[scores_enough & is_long_enough].cpu().numpy())
    return np.concatenate(segments_by_stretch)


def soft_nms(segments: np.ndarray, sigma: float, max_segments: int) -> np.ndarray:
    """Gaussian soft-NMS: keep the best segment, lower the scores of its class by their IoU, repeat.

    Only a segment's neighbours are looked at, so the cost is linear in the video's length.

    Args:
        segments: Rows of start, end, label and score.
        sigma: A score is multiplied by exp(-IoU^2 / sigma).
        max_segments: The most segments to keep.

    Returns:
        The kept rows with their lowered scores, the best first.
    """
    segments = segments[np.argsort(segments[:, 0], kind="stable")]
    starts, ends, labels, scores = segments.T.copy()
    # Unlike `ends` this is sorted, so a binary search finds the first segment that can overlap.
    latest_end_so_far = np.maximum.accumulate(ends)
    # A min-heap, so the scores are negated.
    queue = [(-score, row) for row, score in enumerate(scores.tolist())]
    heapq.heapify(queue)
    kept: list[int] = []
    while queue and len(kept) < max_segments:
        negated_score, row = heapq.heappop(queue)
        if scores[row] < -negated_score:  # The score has been lowered since it was queued.
            if scores[row] >= _MIN_SCORE:
                heapq.heappush(queue, (-float(scores[row]), row))
            continue
        kept.append(row)
        segments[row, 3] = scores[row]
        near = slice(latest_end_so_far.searchsorted(starts[row]), starts.searchsorted(ends[row]))
        ious = temporal_iou(segments[row, None], segments[near])[0]
        same_class_ious = np.where(labels[near] == labels[row], ious, 0)
        scores[near] *= np.exp(-(same_class_ious**2) / sigma)
    return segments[kept]
