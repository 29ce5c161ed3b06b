import json

import numpy as np
import pytest
import torch
from sklearn import metrics

from slowvid.meters.thresholds import choose_threshold
from slowvid.utils.errors import UserError
from tests.engine.pixel_runs import TRUSTED, run
from tests.engine.runs import table
from tests.inference.support import slowvid
from tests.support import ROOT, run_here


@pytest.mark.parametrize("seed", range(5))
def test_no_other_threshold_is_better(seed):
    random = np.random.default_rng(seed)
    truth = random.random(80) < 0.3
    scores = (2 * truth + random.normal(size=80)).round(1)

    def figures(cut):
        precision, recall, f1, _ = metrics.precision_recall_fscore_support(
            truth, scores >= cut, average="binary"
        )
        return {
            "precision": precision,
            "recall": recall,
            "f1": f1,
            "alarms": np.mean(scores[~truth] >= cut),
        }

    every = [figures(cut) for cut in np.unique(scores)]
    for rule, target, merit in [
        ("f1", 0, lambda it: it["f1"]),
        ("precision", 0.7, lambda it: (it["precision"] >= 0.7, it["recall"])),
        ("recall", 0.9, lambda it: (it["recall"] >= 0.9, -it["alarms"])),
        ("false_alarms", 0.1, lambda it: (it["alarms"] <= 0.1, it["recall"])),
    ]:
        assert merit(figures(choose_threshold(truth, scores, rule, target, "a"))) == pytest.approx(
            max(map(merit, every))
        )
    with pytest.raises(UserError, match="No threshold gives a a precision of 1"):
        choose_threshold(truth, -1.0 * truth, "precision", 1, "a")


def test_the_test_predict_and_export_use_the_stored_one(recordings, tmp_path):
    keys = [
        "TRAIN.THRESHOLD_BY",
        "recall",
        "TRAIN.THRESHOLD_TARGET",
        1.0,
        "MODEL.POSITIVE_CLASS",
        "a",
    ]
    result, rows = (
        run(recordings, tmp_path, *keys)["test"],
        table(tmp_path / "test_predictions.csv"),
    )
    slowvid("export", tmp_path, "--out", tmp_path / "model.pt2", *TRUSTED)
    torch.export.load(tmp_path / "model.pt2", extra_files=(extra := {"slowvid.json": ""}))
    threshold = json.loads(extra["slowvid.json"])["thresholds"][0]
    expected = [int(float(row["score_0"]) < threshold) for row in rows]
    assert [int(row["prediction"]) for row in rows] == expected
    assert expected != [int(float(row["score_0"]) < 0.5) for row in rows]
    labels = [int(row["label"]) for row in rows]
    assert result["top1_acc"] == pytest.approx(100 * metrics.accuracy_score(labels, expected))
    assert result["recall"] == pytest.approx(metrics.recall_score(labels, expected, pos_label=0))
    assert run(recordings, tmp_path, "TRAIN.ENABLE", False)["test"]["recall"] == result["recall"]
    for _ in range(2):  # It knows its own file again.
        videos = [recordings / row["video"] for row in rows]
        slowvid("predict", tmp_path, *videos, "--out", tmp_path / "out.csv", *TRUSTED)
    assert [int(row["prediction"]) for row in table(tmp_path / "out.csv")] == expected

    # On validation, it keeps its promise.
    split = json.loads(next(tmp_path.glob("splits/*")).read_text())["val"]
    videos = [recordings / name for name in split if name.startswith("a")]
    slowvid("predict", tmp_path, *videos, "--out", tmp_path / "out.csv", *TRUSTED)
    assert {row["prediction_name"] for row in table(tmp_path / "out.csv")} == {"a"}


def test_each_of_several_labels_gets_its_own(tmp_path):
    keys = ["TRAIN.THRESHOLD_BY", "f1", "SOLVER.MAX_EPOCH", 1]
    run_here(ROOT / "tests/tasks/tiny_multilabel.yaml", tmp_path, *keys)
    [path] = tmp_path.glob("checkpoints/*epoch*")
    cuts = np.array([value for _, value in torch.load(path)["thresholds"]])
    # This data set tests on its validation videos.
    for row in table(tmp_path / "test_predictions.csv"):
        scores = np.array([float(row[f"score_{c}"]) for c in range(len(cuts))])
        clear = np.abs(scores - cuts) > 1e-6
        chosen = np.isin(range(len(cuts)), json.loads(row["predictions"]))
        assert (chosen == (scores >= cuts))[clear].all()
    assert len(set(cuts)) == 4


def test_many_classes_are_refused_before_training(tmp_path):
    keys = ["MOVING_DIGITS.NUM_CLASSES", 3, "TRAIN.THRESHOLD_BY", "f1"]
    with pytest.raises(UserError, match="are for two classes"):
        run_here(ROOT / "tests/engine/tiny.yaml", tmp_path, *keys)
    assert not (tmp_path / "checkpoints").exists()
