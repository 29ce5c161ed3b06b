"""J&F, the score of DAVIS (Perazzi et al., CVPR 2016) and of Ref-YouTube-VOS."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from scipy.spatial import KDTree

from slowvid.meters import Metric, Table
from slowvid.tasks import Batch, Output

# How far apart two boundaries may be, as a share of the picture's diagonal.
_TOLERANCE = 0.008


class JAndF(Metric):
    """Region and boundary scores, averaged over each sentence's frames and then over sentences.

    Beside what `MaskIoU` reads, it needs `batch["referral"]`: a number for each sentence.
    """

    higher_is_better = ("j_and_f", "j_mean", "f_mean")

    def rows(self, out: Output, batch: Batch) -> Mapping[str, Any]:
        masks = zip(out.values["masks"], batch["truth"], strict=True)
        pairs = [(ours.cpu().numpy(), truth.cpu().numpy()) for ours, truth in masks]
        scores = [(region_similarity(*pair), boundary_accuracy(*pair)) for pair in pairs]
        return {"scores": torch.tensor(scores, dtype=torch.float64), "referral": batch["referral"]}

    def compute(self, table: Table) -> Mapping[str, Any]:
        _, places, counts = table["referral"].unique(return_inverse=True, return_counts=True)
        j, f = ((table["scores"] / counts[places, None]).sum(0) / len(counts)).tolist()
        return {"j_and_f": (j + f) / 2, "j_mean": j, "f_mean": f}

    def columns(self, table: Table) -> Mapping[str, Sequence[Any]]:
        return {"boundary_f": table["scores"][:, 1].tolist()}


def region_similarity(predicted: np.ndarray, truth: np.ndarray) -> float:
    """J: the intersection over the union of two boolean masks. It is 1 if both are empty."""
    union = np.count_nonzero(predicted | truth)
    return float(np.count_nonzero(predicted & truth) / union) if union else 1.0


def boundary_accuracy(predicted: np.ndarray, truth: np.ndarray) -> float:
    """F: the harmonic mean of the shares of each boundary that lie near the other."""
    ours, true = _boundary(predicted), _boundary(truth)
    if not (len(ours) and len(true)):
        return float(len(ours) == len(true))
    radius = math.ceil(_TOLERANCE * math.hypot(*truth.shape))
    precision, recall = _share_near(ours, true, radius), _share_near(true, ours, radius)
    return 2 * precision * recall / (precision + recall) if precision else 0.0


def _boundary(mask: np.ndarray) -> np.ndarray:
    """Return the pixels, K x 2, that differ from the one to the right, below, or both."""
    padded = np.pad(mask, (0, 1), mode="edge")
    differs = (mask ^ padded[:-1, 1:]) | (mask ^ padded[1:, :-1]) | (mask ^ padded[1:, 1:])
    return np.argwhere(differs)


def _share_near(points: np.ndarray, others: np.ndarray, radius: int) -> float:
    distances, _ = KDTree(others).query(points, distance_upper_bound=radius + 1)
    return float((distances <= radius).mean())
