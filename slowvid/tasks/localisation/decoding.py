"""From a network's points to a ranked list of segments."""

import heapq
from collections.abc import Sequence

import numpy as np
import torch

from slowvid.meters.localisation import temporal_iou
from slowvid.models.actionformer import Points

_LEAST_SCORE = 0.001
# In steps.
_SHORTEST = 0.05
_CANDIDATES_PER_STRETCH = 12_000


def candidates(stretches: Sequence[Points], least: float = 0.0) -> np.ndarray:
    """Return rows of start, end, label and score, in steps, for the points of one video."""
    found = []
    for points in stretches:
        classes, scores = points.logits.shape[2], points.logits[0].sigmoid().flatten()
        scores, pairs = scores.topk(min(_CANDIDATES_PER_STRETCH, len(scores)))
        place, labels = pairs // classes, pairs % classes
        before, after = (points.distances[0, place].double() * points.strides[place, None]).T
        rows = torch.stack([points.times[place] - before, points.times[place] + after], 1)
        rows = torch.column_stack([rows, labels, scores])
        is_kept = (scores > _LEAST_SCORE) & (rows[:, 3] >= least) & (before + after > _SHORTEST)
        found.append(rows[is_kept].cpu().numpy())
    return np.concatenate(found)


def soft_nms(segments: np.ndarray, spread: float, most: int) -> np.ndarray:
    """Take the best row, lower the scores of its class by their overlap with it, and repeat.

    Only the rows near it are looked at, so the cost grows in step with the video's length.
    """
    segments = segments[np.argsort(segments[:, 0], kind="stable")]
    starts, ends, labels, scores = segments.T.copy()
    furthest = np.maximum.accumulate(ends)
    queue = [(-score, row) for row, score in enumerate(scores.tolist())]
    heapq.heapify(queue)
    kept: list[int] = []
    while queue and len(kept) < most:
        queued, row = heapq.heappop(queue)
        if scores[row] < -queued:  # It has been lowered since.
            if scores[row] >= _LEAST_SCORE:
                heapq.heappush(queue, (-float(scores[row]), row))
            continue
        kept.append(row)
        segments[row, 3] = scores[row]
        near = slice(furthest.searchsorted(starts[row]), starts.searchsorted(ends[row]))
        overlaps = temporal_iou(segments[row, None], segments[near])[0]
        scores[near] *= np.exp(-((overlaps * (labels[near] == labels[row])) ** 2) / spread)
    return segments[kept]
