"""A slow, plain mean average precision to compare with."""

import numpy as np


def iou(a, b):
    common = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    return common / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - common)


def slow_map(detections, truths):
    """PASCAL VOC's rule, on (frame, box, class, score) and (frame, box, class)."""
    precisions = []
    for label in {truth[2] for truth in truths}:
        own, found, curve = [truth for truth in truths if truth[2] == label], set(), []
        ranked = sorted((d for d in detections if d[2] == label), key=lambda d: -d[3])
        for rank, (frame, box, _, _) in enumerate(ranked, 1):
            overlaps = [iou(box, truth[1]) if truth[0] == frame else 0 for truth in own]
            if max(overlaps) >= 0.5:
                found.add(overlaps.index(max(overlaps)))
            curve.append((len(found), len(found) / rank))
        levels = range(1, len(own) + 1)
        precisions.append(np.mean([max([0] + [p for n, p in curve if n >= k]) for k in levels]))
    return np.mean(precisions)
