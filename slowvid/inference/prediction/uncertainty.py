"""How sure a classifier is of a prediction, for choosing what a person should label next."""

from collections.abc import Sequence

import numpy as np

from slowvid.inference.prediction.tables import thresholded_scores
from slowvid.meters.thresholds import DEFAULT_THRESHOLD
from slowvid.utils.heads import LabelHead


def margin(
    scores: np.ndarray,
    thresholds: tuple[float, ...] = (),
    multi_label: bool = False,
    heads: Sequence[LabelHead] = (),
) -> float:
    """Return how far the scores of one video are from giving another prediction.

    Args:
        scores: A score for each class.
        thresholds: Each class's decision threshold, if the model has thresholds.
        multi_label: Whether each class is decided by itself. The closest decision then counts.
        heads: The model's heads, if it has several. The least sure head counts.

    Returns:
        The lead of the best class over the second best. It is 0 for the least sure prediction.
    """
    shifted = thresholded_scores(np.asarray(scores), thresholds)
    if multi_label:
        return float(2 * np.abs(shifted - DEFAULT_THRESHOLD).min())
    ranked = [np.sort(shifted[head.outputs]) for head in heads] or [np.sort(shifted)]
    return min(float(values[-1] - values[-2]) for values in ranked)
