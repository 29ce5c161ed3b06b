import signal

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from slowvid.engine import Hook
from slowvid.inference import Predictor
from slowvid.tasks.loaded_model import load_trained
from slowvid.utils.errors import UserError
from tests.engine.pixel_runs import PIXELS, TRUSTED, write_list
from tests.engine.runs import table
from tests.inference.support import slowvid
from tests.support import records

CHOOSING = ("TRAIN.THRESHOLD_BY", "f1", "MODEL.POSITIVE_CLASS", "b", "SOLVER.MAX_EPOCH", 2)


def crossval(data, folder, *words):
    keys = ["DATA.PATH_TO_DATA_DIR", data, "OUTPUT_DIR", folder]
    slowvid("crossval", "--cfg", PIXELS, "--folds", 3, *keys, *words)
    return table(folder / "test_predictions.csv")


@pytest.fixture(scope="module")
def done(recordings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("crossval")
    crossval(recordings, folder, *CHOOSING)
    return folder


def test_pooled_metrics_are_scikit_learns_on_each_video_once(recordings, done):
    rows, [record] = table(done / "test_predictions.csv"), records(done)
    names = sorted(str(path.relative_to(recordings)) for path in recordings.rglob("*.mp4"))
    assert [row["video"] for row in rows] == names
    assert len({(row["group"], row["fold"]) for row in rows}) == record["num_groups"] == 40
    labels, predictions, scores = (
        [float(row[it]) for row in rows] for it in ("label", "prediction", "score_1")
    )
    assert record["auc"] == pytest.approx(metrics.roc_auc_score(labels, scores))
    assert record["f1"] == pytest.approx(metrics.f1_score(labels, predictions))
    assert record["top1_acc"] == pytest.approx(100 * metrics.accuracy_score(labels, predictions))
    assert record["loss"] == pytest.approx(metrics.log_loss(labels, scores), rel=1e-4)
    assert record["auc_low"] < 0.5 < record["auc_high"]
    for fold in "123":
        lists = [table(done / f"fold_{fold}/lists/{it}.csv") for it in ("train", "val", "test")]
        assert sum(len({row["group"] for row in rows}) for rows in lists) == 40


class StopInFoldTwo(Hook):
    has_stopped = False

    def after_step(self, run, clock, batch, out):
        if self.cfg.OUTPUT_DIR.endswith("fold_2") and clock.step == 2 and not self.has_stopped:
            StopInFoldTwo.has_stopped = True
            signal.raise_signal(signal.SIGTERM)


def test_a_stopped_one_ends_with_the_same_file(recordings, done, tmp_path):
    words = [*CHOOSING, "HOOKS", f"[{__name__}.StopInFoldTwo]"]
    with pytest.raises(SystemExit, match="143"):
        crossval(recordings, tmp_path, *words)
    assert crossval(recordings, tmp_path, *words) == table(done / "test_predictions.csv")
    with pytest.raises(SystemExit, match="other videos, groups or folds"):
        crossval(recordings, tmp_path, *words, "--folds", 4)
    with pytest.raises(SystemExit, match="holds a cross-validation"):
        slowvid("run", "--cfg", PIXELS, "OUTPUT_DIR", tmp_path)


@pytest.mark.slow
def test_two_ranks_agree_with_one(recordings, done, tmp_path):
    ours, theirs = (
        crossval(recordings, tmp_path, *CHOOSING, "NUM_PROCS", 2),
        table(done / "test_predictions.csv"),
    )
    scores = ([float(row["score_1"]) for row in rows] for rows in (ours, theirs))
    np.testing.assert_allclose(*scores, atol=1e-3)


def test_the_report_shows_each_folds_own_mistakes(done):
    slowvid("report", done, *TRUSTED)
    page = (done / "report.html").read_text()
    assert page.count("video/mp4") == 6
    for part in ("auc, 95% interval", "The worst groups", "Cross-validation over", "ROC"):
        assert part in page


def test_regression_with_a_final_model(recordings, tmp_path):
    data = write_list(
        tmp_path / "data", recordings, "label,group", lambda c, r, n: f"{r / 2 - 9},{r}"
    )
    keys = ["TASK_NAME", "regression", "SOLVER.MAX_EPOCH", 1, "--final"]
    rows, [record] = crossval(data, tmp_path / "run", *keys), records(tmp_path / "run")
    labels, scores = ([float(row[it]) for row in rows] for it in ("label_0", "score_0"))
    assert record["mae"] == pytest.approx(metrics.mean_absolute_error(labels, scores))
    assert record["rmse"] == pytest.approx(metrics.root_mean_squared_error(labels, scores))
    assert record["spearman"] == pytest.approx(stats.spearmanr(labels, scores).statistic)
    assert len(table(tmp_path / "run/final/lists/train.csv")) == 160
    with pytest.raises(UserError, match=f"Name {tmp_path}/run/final, which"):
        load_trained(str(tmp_path / "run"))
    assert load_trained(f"{tmp_path}/run/final").task.target_kind == "numbers"
    assert Predictor(tmp_path / "run/final", overrides=TRUSTED[1:]).class_names == ["label"]


def test_too_many_folds(recordings, tmp_path):
    with pytest.raises(SystemExit, match=r"41 folds need as many groups.*There are 40"):
        crossval(recordings, tmp_path, "--folds", 41)
