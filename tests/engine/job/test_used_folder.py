"""A used OUTPUT_DIR never passes old weights, or old results, off as new ones."""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch

from slowvid.engine import Hook
from slowvid.inference import Predictor
from slowvid.utils.errors import UserError
from tests.engine.job.support import TEST_ONLY, run, scores, write_videos
from tests.engine.runs import assert_same_state, newest
from tests.support import records

LAST = "first/checkpoints/checkpoint_epoch_00002.pyth"
LONGER = ("SOLVER.MAX_EPOCH", 3)


def training_videos():
    [path] = Path("first/splits").iterdir()
    return [f"videos/{name}" for name in json.loads(path.read_text())["train"]]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (("DATA.PATH_TO_DATA_DIR", "others", *LONGER), "other videos under the same names"),
        (("TRAIN.CHECKPOINT_FILE_PATH", "no.pyth", *LONGER), "was empty and is no.pyth"),
        (("DATA.SPLIT_SEED", 1, *LONGER), "a folder holds one split"),
        (("DATA.MEAN", "[0.1]", *LONGER), "DATA.MEAN was"),
        (("SOLVER.BASE_LR", 0.5), "these changes have no effect: SOLVER.BASE_LR"),
        (("DATA.RANDOM_FLIP", False, *LONGER), "Cannot resume .* DATA.RANDOM_FLIP was"),
        (("DATA.NUM_FRAMES", 4, *LONGER), "Cannot resume .* DATA.NUM_FRAMES was"),
        (("DATA.SAMPLING_RATE", 2, *LONGER), "Cannot resume .* DATA.SAMPLING_RATE was"),
        (("DATA.TRAIN_CROP_SIZE", 16, *LONGER), "Cannot resume .* DATA.TRAIN_CROP_SIZE was"),
        ((*TEST_ONLY, "TRAIN.CHECKPOINT_FILE_PATH", "no.pyth"), "did not start from no.pyth"),
    ],
)
def test_another_experiment_is_refused_and_changes_nothing(overrides, message):
    write_videos("others", seed=1)
    kept = [Path("first", name) for name in ("resolved_config.yaml", "metrics.jsonl")]
    before = [path.read_text() for path in kept]
    with pytest.raises(SystemExit, match=message):
        run("first", *overrides)
    assert [path.read_text() for path in kept] == before


def test_a_finished_run_is_tested_again_with_moved_videos_and_other_views():
    os.rename("videos", "moved")
    run("first", "DATA.PATH_TO_DATA_DIR", "moved", "TEST.NUM_SPATIAL_CROPS", 3, "LOG_PERIOD", 1)
    assert [record["step"] for record in records("first", "test_final")] == [2, 2]


def test_starting_weights_are_told_by_their_content():
    shutil.copy(LAST, "start.pyth")
    run("out", "TRAIN.CHECKPOINT_FILE_PATH", "start.pyth", "SOLVER.MAX_EPOCH", 1)
    os.rename("start.pyth", "moved.pyth")
    run("out", "TRAIN.CHECKPOINT_FILE_PATH", "moved.pyth")
    shutil.copy(LAST.replace("2.pyth", "1.pyth"), "moved.pyth")
    with pytest.raises(SystemExit, match="holds other weights now"):
        run("out", "TRAIN.CHECKPOINT_FILE_PATH", "moved.pyth", *LONGER)


def test_a_lost_video_is_replaced_as_an_unreadable_one_is():
    shutil.copytree("first", "unreadable")
    videos, longer = training_videos(), ("SOLVER.MAX_EPOCH", 4)
    Path(videos[6]).write_bytes(b"")
    run("unreadable", *longer)
    os.remove(videos[6])
    with pytest.raises(SystemExit, match=r"DATA\.SKIP_MISSING True"):
        run("first", *longer)
    run("first", *longer, "DATA.SKIP_MISSING", True)
    assert_same_state("first", "unreadable")
    assert sum(record["num_skipped"] for record in records("first", "train_epoch")) > 0

    run("first", "SOLVER.MAX_EPOCH", 5, "DATA.SKIP_MISSING", True)
    os.remove(videos[4])
    with pytest.raises(SystemExit, match=r"has lost 2 video.*MAX_UNREADABLE allows 1"):
        run("first", "SOLVER.MAX_EPOCH", 6, "DATA.SKIP_MISSING", True)


def test_a_test_of_other_videos_moves_the_earlier_one_aside():
    before = scores("first")
    write_videos("others", seed=1)
    run("first", *TEST_ONLY, "DATA.PATH_TO_DATA_DIR", "others")
    assert scores("first/earlier_test_1") == before != scores("first")
    for folder in ("first", "first/earlier_test_1"):
        assert len(records(folder, "test_final")) == 1
    assert len(records("first", "train_epoch")) == 2


def test_a_damaged_newest_checkpoint_is_not_passed_over_in_scoring():
    Path(LAST).write_bytes(Path(LAST).read_bytes()[:-99])
    with pytest.raises(SystemExit, match=r"epoch_00002\.pyth is damaged"):
        run("first", *TEST_ONLY)
    os.rename(LAST, f"{LAST}.damaged")  # As a resume does, which may then be stopped.
    with pytest.raises(UserError, match="is damaged"):
        Predictor("first")
    run("first")
    assert Predictor("first").class_names == ["blue", "red"]


class Clock:
    """Gives the distance from the second step under several names."""

    step = 0
    lower_is_better = ("distance",)

    def rows(self, out, batch):
        return {"label": batch["label"]}

    def compute(self, table):
        names = ("mae", "my_acc", "distance", "thing")
        return {**dict.fromkeys(names, abs(Clock.step - 2)), "nothing": None}


class SetClock(Hook):
    def after_step(self, run, clock, batch, out):
        Clock.step = run.step


@pytest.fixture
def with_clock():
    Clock.step = 0
    plugins = ("METRICS", f"[{__name__}.Clock]", "HOOKS", f"[{__name__}.SetClock]")
    return *plugins, "SOLVER.MAX_EPOCH", 4


@pytest.mark.parametrize(("field", "step"), [("mae", 2), ("distance", 2), ("my_acc", 4)])
def test_the_best_weights_are_kept_tested_and_predicted_with(with_clock, field, step, capsys):
    run("out", *with_clock, "TRAIN.BEST_METRIC", field)
    assert f"checkpoint_best.pyth, the best by {field}" in capsys.readouterr().out
    run("out", *TEST_ONLY)
    assert [record["step"] for record in records("out", "test_final")] == [step, step]
    name, expected = next(iter(scores("out").items()))
    periodic = Predictor(f"out/checkpoints/checkpoint_epoch_{step:05d}.pyth")
    for model in (Predictor("out"), periodic):
        torch.testing.assert_close(model.scores(f"videos/{name}"), torch.tensor(expected))


def test_best_weights_do_not_outlive_their_rule(with_clock):
    run("out", *with_clock, "TRAIN.BEST_METRIC", "mae")
    run("out", "SOLVER.MAX_EPOCH", 5)
    assert records("out", "test_final")[-1]["step"] == newest("out")["step"] == 5
    assert torch.load("out/checkpoints/checkpoint_best_to_4.pyth")["step"] == 2


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ("top1_acc", "Did you mean top1_err"),
        ("top5_err", "no number named 'top5_err'"),
        ("nothing", "is undefined"),
        ("thing", "Set TRAIN.BEST_MODE"),
    ],
)
def test_a_best_metric_that_cannot_work_fails_before_the_first_step(with_clock, field, message):
    with pytest.raises(SystemExit, match=message):
        run("out", *with_clock, "TRAIN.BEST_METRIC", field)
    assert Clock.step == 0 and not Path("out/checkpoints").exists()


def test_another_config_file_does_not_take_over_the_run():
    Path("d.yaml").write_text("_BASE_: c.yaml\nSOLVER: {BASE_LR: 0.5, MAX_EPOCH: 3}")
    with pytest.raises(SystemExit, match=r"run of c\.yaml, and d\.yaml is another experiment"):
        run("first", config="d.yaml")
    run("first", "SOLVER.BASE_LR", 0.01, *LONGER)
    run("first", "SOLVER.MAX_EPOCH", 4, config="first/resolved_config.yaml")
    assert newest("first")["step"] == 4


def test_pyslowfasts_checkpoints_are_compared_and_never_deleted():
    theirs = {"epoch": 0, "model_state": newest("first")["model_state"]}
    os.makedirs("out/checkpoints")
    path = Path("out/checkpoints/checkpoint_epoch_00001.pyth")
    torch.save(theirs | {"cfg": "DATA:\n  NUM_FRAMES: 2\n"}, path)
    with pytest.raises(SystemExit, match=r"DATA\.NUM_FRAMES was 2 and is 4"):
        run("out", "DATA.NUM_FRAMES", 4)
    for epochs in (2, 3):
        run("out", "TRAIN.KEEP_LAST", 1, "SOLVER.MAX_EPOCH", epochs)
    assert sorted(os.listdir(path.parent)) == [path.name, "checkpoint_epoch_00003.pyth"]
