"""What commit 6d8cc0c stored still opens. write_archive.py says how each part was made."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.engine.job.support import (
    TEST_ONLY,
    assert_same_scores,
    run,
    scores,
    slowvid,
    write_videos,
)
from tests.engine.runs import newest
from tests.support import records

WEIGHTS = "finished/checkpoints/checkpoint_epoch_00002.pyth"


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("format_1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def test_a_checkpoint_gives_the_same_scores():
    expected = scores("finished")
    slowvid("predict", "finished", *(f"videos/{name}" for name in expected), "--out", "again.csv")
    assert_same_scores(scores("again.csv"), expected)
    slowvid("report", "finished", "own")
    assert "finished" in Path("finished/report.html").read_text()


@pytest.mark.parametrize("folder", ["finished", "elsewhere"])
def test_its_runs_split_is_tested_whatever_was_added_or_typed(folder):
    expected = scores("finished")
    write_videos("videos", range(10, 20))
    run(folder, *TEST_ONLY, "TEST.CHECKPOINT_FILE_PATH", WEIGHTS, "DATA.SPLIT_SEED", 1)
    assert_same_scores(scores(folder), expected)


def test_fine_tuning_keeps_its_training_videos_out_of_the_test():
    [split] = Path("finished/splits").iterdir()
    run("tuned", "TRAIN.CHECKPOINT_FILE_PATH", WEIGHTS)
    assert sorted(scores("tuned")) == json.loads(split.read_text())["test"]


def test_a_stopped_run_resumes_to_the_finished_runs_weights():
    assert newest("stopped")["step"] == 1
    run("stopped", "DATA.SPLIT_SEED", 3)
    assert [record["step"] for record in records("stopped", "train_epoch")] == [2, 4]
    weights = (newest(folder)["model_state"] for folder in ("stopped", "finished"))
    torch.testing.assert_close(*weights, rtol=1e-2, atol=1e-3)  # Another CPU rounds otherwise.
    assert len(newest("stopped")["trained_on"]) == 12


def test_a_finished_run_does_not_stand_for_other_videos():
    write_videos("others", seed=1)
    with pytest.raises(SystemExit, match="PATH_TO_DATA_DIR was videos and is others"):
        run("finished", "DATA.SPLIT_SEED", 3, "DATA.PATH_TO_DATA_DIR", "others")


def test_a_users_model_keeps_the_pathways_that_it_was_trained_on():
    expected, last = scores("own"), ("TRAIN.BEST_METRIC", "")
    run("own", *TEST_ONLY, *last, config="own.yaml")
    assert_same_scores(scores("own"), expected)
    run("own", "TRAIN.BEST_METRIC", "loss", "SOLVER.MAX_EPOCH", 3, config="own.yaml")
    assert newest("own")["step"] == 6 and "ARCH: slowfast" in newest("own")["cfg"]


@pytest.mark.parametrize(("field", "name"), [("loss", "best"), ("mae", "epoch_00002")])
def test_its_best_weights_are_used_unless_their_direction_was_a_wrong_guess(field, name):
    path = "own/checkpoints/checkpoint_best.pyth"
    content = torch.load(path)
    content["cfg"] = content["cfg"].replace("BEST_METRIC: loss", f"BEST_METRIC: {field}")
    torch.save(content, path)
    run("own", *TEST_ONLY, config="own.yaml")
    assert records("own", "test_final")[-1]["checkpoint"].endswith(f"checkpoint_{name}.pyth")


def test_a_prepared_copy_trains_scores_the_same_and_can_be_prepared_again():
    slowvid("predict", WEIGHTS, "fast/videos", "--out", "again.csv")
    assert_same_scores(scores("again.csv"), scores("fast_scores.csv"))
    run("on_fast", "DATA.PATH_TO_DATA_DIR", "fast")
    assert records("on_fast", "test_final")[0]["num_videos"] == 4
    slowvid("prepare", "--cfg", "c.yaml", "--out", "fast", "--workers", 1, "OUTPUT_DIR", "again")
    assert len(Path("fast/train.csv").read_text().splitlines()) == 13


def test_a_feature_folder_is_filled_again_with_the_same_features():
    shutil.copy("features/features.npy", "expected.npy")
    slowvid("extract", "finished", "videos/red", "--out", "features", "--workers", 1)
    np.testing.assert_allclose(np.load("features/features.npy"), np.load("expected.npy"), atol=1e-4)
