"""`predict --least-sure`: choosing the videos or windows that are most worth labelling next."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from slowvid.datasets.sampling.windows import WindowViews
from slowvid.inference.prediction.tables import Results, ScoreTable
from slowvid.inference.prediction.uncertainty import margin
from slowvid.inference.windows import Window, WindowPredictor
from slowvid.runtime.reader import Path
from slowvid.tasks.loaded_model import Quantity
from slowvid.utils.errors import DecodeError

# Two results are near-duplicates if their features are closer than this fraction of the root mean
# square distance between all results. A few very different scenes inflate that distance, so the
# next fraction is tried while too few results are left.
_NEAR_DUPLICATE_FRACTIONS = (0.3, 0.15, 0.08, 0.04, 0.02)


class PredictorWithFeatures(WindowPredictor):
    """Appends each window's features to its scores, from one pass over the video."""

    def predict_batch(
        self, quantity: Quantity, windows: Sequence[tuple[Path, WindowViews]]
    ) -> list[Window | DecodeError]:
        frames_only = [(path, window._replace(inputs={})) for path, window in windows]
        all_scores = super().predict_batch("scores", windows)
        all_features = super().predict_batch("features", frames_only)
        results: list[Window | DecodeError] = []
        for scores, features in zip(all_scores, all_features, strict=True):
            if isinstance(scores, Window) and isinstance(features, Window):
                results.append(scores._replace(values=torch.cat([scores.values, features.values])))
            else:
                results.append(scores if isinstance(scores, DecodeError) else features)
        return results


def least_sure(results: Results, table: ScoreTable, count: int) -> Iterator[tuple[str, Window]]:
    """Yield up to `count` results, the least sure first, and none that nearly repeats another.

    Args:
        results: All results of a `PredictorWithFeatures`.
        table: Describes the model's scores.
        count: The most results to yield. They have their scores, and no features.
    """
    candidates = list(results)
    if not candidates:
        return
    values = torch.stack([window.values for _, window in candidates])
    scores, features = values.tensor_split([len(table.class_names)], dim=1)
    margins = [
        margin(row, table.thresholds, table.multi_label, table.heads) for row in scores.numpy()
    ]
    for index in _distinct(np.argsort(margins, kind="stable").tolist(), features, count):
        video, window = candidates[index]
        yield video, window._replace(values=scores[index])


def _distinct(order: Sequence[int], features: Tensor, count: int) -> list[int]:
    """Return the first `count` indices in `order` whose features are not near an earlier one's."""
    usual_distance = (2 * features.var(0, correction=0).sum()).sqrt()
    for fraction in _NEAR_DUPLICATE_FRACTIONS:
        chosen: list[int] = []
        for index in order:
            distances = (features[chosen] - features[index]).norm(dim=1)
            if (distances > fraction * usual_distance).all():
                chosen.append(index)
            if len(chosen) == count:
                return chosen
    return chosen
