import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score

from slowvid.meters.detection import FrameMap
from slowvid.meters.multi_label import MultiLabelMap
from tests.meters.reference_map import slow_map


def table_of(frames, scores):
    return {"key_frame": frames, "scores": [torch.as_tensor(s).float() for s in scores]}


@pytest.mark.parametrize("seed", range(20))
def test_frame_map_follows_the_pascal_rule(seed):
    rng = np.random.default_rng(seed)

    def boxes():  # They overlap, so that several claim one true box.
        return (
            np.array([0.2, 0.2, 0.6, 0.6]) + rng.uniform(-0.1, 0.1, (rng.integers(5), 4))
        ).tolist()

    frames = [
        {"boxes": boxes(), "truths": [[*box, int(rng.integers(3))] for box in boxes()]}
        for _ in range(12)
    ]
    scores = [rng.random((len(frame["boxes"]), 4)) for frame in frames]
    detections = [
        (n, frame["boxes"][k], c, score)
        for n, frame in enumerate(frames)
        for (k, c), score in np.ndenumerate(scores[n])
    ]
    truths = [(n, t[:4], t[4]) for n, frame in enumerate(frames) for t in frame["truths"]]
    assert FrameMap().compute(table_of(frames, scores))["map"] == pytest.approx(
        slow_map(detections, truths)
    )


def test_frame_map_counts_misses_and_boxes_on_empty_frames():
    box, half = [0, 0, 1, 1], [0, 0, 1, 0.5]
    frames = [
        {"boxes": [box], "truths": []},
        {"boxes": [half], "truths": [[*box, 0]]},
        {"boxes": [], "truths": [[*box, 0]]},
    ]
    scores = [[[0.9]], [[0.8]], np.zeros((0, 1))]
    assert FrameMap().compute(table_of(frames, scores)) == {"map": 0.25}
    assert FrameMap().compute(table_of(frames[2:], scores[2:])) == {"map": 0}
    assert FrameMap().compute(table_of(frames[:1], scores[:1])) == {"map": None}


def test_multi_label_map_is_scikit_learns_over_the_classes_present():
    rng = np.random.default_rng(0)
    labels, scores = rng.random((40, 6)) < 0.3, rng.random((40, 6)).round(1)
    labels[:, 0] = False
    table = {"label": torch.tensor(labels), "scores": torch.tensor(scores)}
    expected = average_precision_score(labels[:, 1:], scores[:, 1:])
    assert MultiLabelMap().compute(table)["map"] == pytest.approx(expected)
