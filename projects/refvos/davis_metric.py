"""J&F, the score of DAVIS (Perazzi et al., CVPR 2016) and of Ref-YouTube-VOS."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from scipy.spatial import KDTree

from slowvid.meters import Metric, Table
from slowvid.tasks import Batch, Output

# How far apart two boundaries may be and still match, as a fraction of the image's diagonal.
_TOLERANCE = 0.008


class JAndF(Metric):
    """Region similarity J and boundary accuracy F, and their mean.

    Both are averaged over each sentence's frames, and then over sentences.
    """

    higher_is_better = ("j_and_f", "j_mean", "f_mean")

    def rows(self, out: Output, batch: Batch) -> Mapping[str, Any]:
        """Score each of a batch's N samples.

        Args:
            out: `out.values["masks"]` lists the predicted masks, each bool H x W.
            batch: `batch["truth"]` lists the true masks. `batch["referral"]` holds N integers,
                which are equal for samples of the same sentence.

        Returns:
            `scores`, N x 2, with each sample's J and F, and the batch's `referral`.
        """
        scores = []
        for predicted, truth in zip(out.values["masks"], batch["truth"], strict=True):
            predicted, truth = predicted.cpu().numpy(), truth.cpu().numpy()
            j, f = region_similarity(predicted, truth), boundary_accuracy(predicted, truth)
            scores.append((j, f))
        return {"scores": torch.tensor(scores, dtype=torch.float64), "referral": batch["referral"]}

    def compute(self, table: Table) -> Mapping[str, Any]:
        """Return `j_and_f`, `j_mean` and `f_mean`, from 0 to 1, for the rows in `table`."""
        _, sentence_of_row, frame_counts = table["referral"].unique(
            return_inverse=True, return_counts=True
        )
        # Dividing by a sentence's number of frames makes every sentence weigh the same.
        weighted_scores = table["scores"] / frame_counts[sentence_of_row, None]
        j, f = (weighted_scores.sum(0) / len(frame_counts)).tolist()
        return {"j_and_f": (j + f) / 2, "j_mean": j, "f_mean": f}

    def columns(self, table: Table) -> Mapping[str, Sequence[Any]]:
        """Return each sample's F, as the column `boundary_f` of test_predictions.csv."""
        return {"boundary_f": table["scores"][:, 1].tolist()}


def region_similarity(predicted: np.ndarray, truth: np.ndarray) -> float:
    """J: the intersection over the union of two boolean masks. It is 1 if both are empty."""
    union = np.count_nonzero(predicted | truth)
    return float(np.count_nonzero(predicted & truth) / union) if union else 1.0


def boundary_accuracy(predicted: np.ndarray, truth: np.ndarray) -> float:
    """F: the F-measure between the boundaries of two boolean masks, with a small tolerance."""
    predicted_points, true_points = _boundary(predicted), _boundary(truth)
    if len(predicted_points) == 0 and len(true_points) == 0:
        return 1.0
    if len(predicted_points) == 0 or len(true_points) == 0:
        return 0.0
    radius = math.ceil(_TOLERANCE * math.hypot(*truth.shape))
    precision = _fraction_near(predicted_points, true_points, radius)
    recall = _fraction_near(true_points, predicted_points, radius)
    return 2 * precision * recall / (precision + recall) if precision else 0.0


def _boundary(mask: np.ndarray) -> np.ndarray:
    """Return the K x 2 pixels that differ from their right, lower or lower right neighbour."""
    padded = np.pad(mask, (0, 1), mode="edge")
    differs = (mask ^ padded[:-1, 1:]) | (mask ^ padded[1:, :-1]) | (mask ^ padded[1:, 1:])
    return np.argwhere(differs)


def _fraction_near(points: np.ndarray, others: np.ndarray, radius: int) -> float:
    """Return the fraction of `points` that lie within `radius` of any of `others`."""
    distances, _ = KDTree(others).query(points, distance_upper_bound=radius + 1)
    return float((distances <= radius).mean())
