import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from slowvid.report.comparison import differences
from slowvid.results.classification import ClassificationResults


def predictions(labels, scores, order):
    both, names = np.stack([-scores, scores], 1)[order], [f"{n}.mp4" for n in order]
    marks = np.eye(2, dtype=bool)
    return ClassificationResults(
        names, ["a", "b"], marks[labels[order]], marks[both.argmax(1)], both, False, 1, names
    )


def test_a_difference_is_paired_by_video_whatever_the_order():
    random = np.random.default_rng(0)
    labels = np.arange(400) % 2
    scores = labels - 0.5 + random.normal(size=400)
    better = scores + 0.2 * (labels - 0.5)
    first = predictions(labels, scores, random.permutation(400))
    _, auc = differences(first, predictions(labels, better, random.permutation(400)))
    assert auc.value == pytest.approx(roc_auc_score(labels, better) - roc_auc_score(labels, scores))
    # Each run's own interval is about 0.1 wide.
    assert 0 < auc.low < auc.value < auc.high < auc.low + 0.03
    assert differences(first, predictions(labels, better, np.arange(399))) == []
    assert differences(first, predictions(1 - labels, better, np.arange(400))) == []
