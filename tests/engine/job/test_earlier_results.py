"""No test replaces the results of a different one, and only slowvid's own files are moved."""

import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

from slowvid.meters import Metric
from tests.engine.job.support import TEST_ONLY, run, scores, slowvid
from tests.support import records

FIRST_EPOCH = ("TEST.CHECKPOINT_FILE_PATH", "first/checkpoints/checkpoint_epoch_00001.pyth")
AFRESH = ("TRAIN.AUTO_RESUME", False, "SOLVER.MAX_EPOCH", 1)


class SavesScores(Metric):
    def rows(self, out, batch):
        return {"scores": out.values["scores"]}

    def compute(self, table):
        return {}

    def save(self, table, folder):
        os.makedirs(f"{folder}/own", exist_ok=True)
        Path(folder, "own/scores.txt").write_text(str(table["scores"].tolist()))


WITH_FILES = ("METRICS", f"[{__name__}.SavesScores]", "TEST.SAVE_RESULTS_PATH", "scores.pkl")


@pytest.mark.parametrize(
    "different",
    [
        (*TEST_ONLY, *FIRST_EPOCH),
        (*TEST_ONLY, "TEST.NUM_ENSEMBLE_VIEWS", 2),
        ("SOLVER.MAX_EPOCH", 3),
    ],
)
def test_a_different_test_moves_all_earlier_results_aside(different):
    run("first", *TEST_ONLY, *WITH_FILES)
    assert not Path("first/earlier_test_1").exists()  # It repeated the run's own test.
    names = ("test_predictions.csv", "own/scores.txt", "scores.pkl", "resolved_test_config.yaml")
    before = {name: Path("first", name).read_bytes() for name in names}
    run("first", *different, *WITH_FILES)
    for name, content in before.items():
        assert Path("first/earlier_test_1", name).read_bytes() == content
    assert scores("first") != scores("first/earlier_test_1")
    assert [record["step"] for record in records("first/earlier_test_1")] == [2, 2]


@pytest.mark.parametrize("tests", [["[a, b]"], ["[a]", "[b]"], ["[a, b]", "[b, a]"]])
def test_named_sets_do_not_overwrite_each_others_files(tests):
    sets = ("SETS.a.DATA.TEST_CROP_SIZE", 32, "SETS.b.DATA.TEST_CROP_SIZE", 16)
    for names in tests:
        run("first", *TEST_ONLY, *WITH_FILES, *sets, "TEST.SETS", names)
    expected = {name: scores(f"first/test_predictions_{name}.csv") for name in "ab"}
    assert expected["a"] != expected["b"]
    for name, suffix in (("a", ""), ("b", "_b")):
        saved = json.loads(Path(f"first/own/scores{suffix}.txt").read_text())
        np.testing.assert_allclose(saved, list(expected[name].values()), atol=1e-6)
        pickled, _ = pickle.loads(Path(f"first/scores{suffix}.pkl").read_bytes())
        np.testing.assert_allclose(pickled / pickled.sum(1, keepdim=True), saved, atol=1e-6)
    assert not Path("first/scores_a.pkl").exists()


def test_another_model_is_not_tested_in_a_runs_folder():
    before = scores("first")
    shutil.copy(FIRST_EPOCH[1], "other.pyth")
    other = (*TEST_ONLY, "TEST.CHECKPOINT_FILE_PATH", "other.pyth")
    with pytest.raises(SystemExit, match=r"other\.pyth is not one of its checkpoints"):
        run("first", *other)
    Path("clip").mkdir()
    with pytest.raises(SystemExit, match="clip is not one of its checkpoints"):
        run("first", "MODEL.BACKBONE", "clip", config="configs/finetune/zero_shot.yaml")
    assert scores("first") == before


def test_results_without_a_manifest_are_never_overwritten():
    before = scores("first")
    os.remove("first/test_manifest.json")
    Path("first/scores.pkl").write_text("earlier")
    run("first", *TEST_ONLY, *WITH_FILES, "TEST.NUM_ENSEMBLE_VIEWS", 2)
    assert scores("first/earlier_test_1") == before
    assert Path("first/earlier_test_1/scores.pkl").read_text() == "earlier"


def test_a_pickle_beside_the_folder_is_written_there():
    run("first", *TEST_ONLY, "TEST.SAVE_RESULTS_PATH", "../beside.pkl")
    assert Path("beside.pkl").is_file()


def test_a_fresh_start_leaves_the_users_files_in_place():
    run("first", *TEST_ONLY, *WITH_FILES)
    names = ("detections/a.txt", "test_predictions_mine.csv", "report.html", "own/notes.txt")
    names += ("val_visuals/a.png", "visuals/iter_notes.txt", "metrics.jsonl.bak")
    for path in (Path("first", name) for name in names):
        path.parent.mkdir(exist_ok=True)
        path.write_text("the user's")
    run("first", *AFRESH)
    assert all(Path("first", name).read_text() == "the user's" for name in names)
    assert Path("first/earlier_run_1/own/scores.txt").is_file()


@pytest.mark.slow
def test_a_report_moves_with_the_test_that_it_shows():
    slowvid("report", "first", "--mistakes", 0)
    run("first", *TEST_ONLY, *FIRST_EPOCH)
    assert Path("first/earlier_test_1/report.html").is_file()


def test_another_programs_log_is_not_taken_over():
    Path("out").mkdir()
    Path("out/metrics.jsonl").write_text('{"loss": 1}\n')
    with pytest.raises(SystemExit, match="another program's log"):
        run("out")
    assert Path("out/metrics.jsonl").read_text() == '{"loss": 1}\n'
