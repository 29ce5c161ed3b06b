"""The thresholds that any command uses are those of the rule that it was given."""

import hashlib
import re
import shlex
import shutil
from pathlib import Path

import pytest
import torch
import yaml

from slowvid.checkpoint.files import read_checkpoint, write_checkpoint
from slowvid.checkpoint.identity import checkpoint_hash
from slowvid.checkpoint.thresholds import with_options
from slowvid.inference import Predictor
from slowvid.models.pretrained.source import find_source
from tests.engine.job.support import TEST_ONLY, run, slowvid
from tests.engine.runs import table

LAST = "first/checkpoints/checkpoint_epoch_00002.pyth"
RULE = ("TRAIN.THRESHOLD_BY", "f1")
RED, BLUE = (("MODEL.POSITIVE_CLASS", name) for name in ("red", "blue"))
RECALL = ("TRAIN.THRESHOLD_BY", "recall", "TRAIN.THRESHOLD_TARGET", 0.5)
NO_TEST = ("TEST.ENABLE", False)


def stored(path=LAST):
    return dict(read_checkpoint(path).get("thresholds", []))


def used_by_test(folder):
    config = yaml.safe_load(Path(folder, "resolved_test_config.yaml").read_text())
    return dict(config["MODEL"]["THRESHOLDS"])


def test_a_rule_on_named_classes_needs_the_positive_one():
    for folder, more in [("new", ()), ("first", ()), ("first", TEST_ONLY)]:
        with pytest.raises(SystemExit, match=r"Set MODEL\.POSITIVE_CLASS to blue or red"):
            run(folder, *RULE, *more)
    assert not Path("new/checkpoints").exists() and not stored()


def test_a_run_of_an_earlier_release_keeps_its_rule_without_a_positive_class():
    content = read_checkpoint(LAST)
    del content["needs_thresholds"]
    content["cfg"] = with_options(content["cfg"], dict([RULE]))
    write_checkpoint(LAST, content)
    Path("first/resolved_config.yaml").write_text(content["cfg"])
    run("first", *RULE)
    assert list(stored()) == ["red"]


def test_a_rule_is_removed_on_purpose_and_never_by_leaving_it_out():
    run("first", *RULE, *BLUE, *NO_TEST)
    model = Predictor("first")
    assert model.thresholds[0] == stored()["blue"]
    assert {event.label for event in model.events("videos/blue/00.mp4", threshold=0)} == {"blue"}
    with pytest.raises(SystemExit, match=r"has TRAIN\.THRESHOLD_BY f1, but this config"):
        run("first")
    assert stored()
    run("first", "MODEL.THRESHOLDS", [["red", 0.25]], *NO_TEST)
    assert Predictor("first").thresholds == (0.75, 0.25)
    run("first", "TRAIN.THRESHOLD_BY", "", *NO_TEST)
    assert Predictor("first").thresholds == ()


def test_a_test_follows_its_rule_and_stores_it_only_in_its_own_run():
    run("first", *RULE, *RED, *TEST_ONLY)
    by_f1 = stored()
    assert list(by_f1) == ["red"] and used_by_test("first") == by_f1

    run("other", *RECALL, *BLUE, *TEST_ONLY, "TEST.CHECKPOINT_FILE_PATH", LAST)
    by_recall = used_by_test("other")
    assert list(by_recall) == ["blue"] and stored() == by_f1
    rows = table(Path("other/test_predictions.csv"))
    assert [row["prediction_name"] == "blue" for row in rows] == [
        float(row["score_0"]) >= by_recall["blue"] for row in rows
    ]

    run("first", *RECALL, *BLUE, *NO_TEST)  # As after training.
    assert stored() == by_recall
    with pytest.raises(SystemExit, match="not both"):
        run("first", *RULE, "MODEL.THRESHOLDS", [["red", 0.1]], *TEST_ONLY)


@pytest.mark.slow
def test_the_views_that_a_threshold_was_chosen_on_travel_with_it():
    run("first", *RULE, *RED, "TEST.NUM_ENSEMBLE_VIEWS", 2, *NO_TEST)
    slowvid("predict", "first", "videos/red/00.mp4")
    one_clip = ("predict", "first", "videos/red/00.mp4", "--clips", 1)
    with pytest.raises(SystemExit, match=r"TEST\.NUM_ENSEMBLE_VIEWS was 2 and is 1") as refusal:
        slowvid(*one_clip)
    override = shlex.split(re.search(r"override (.*) \(after", str(refusal.value))[1])
    slowvid(*one_clip, "--opts", *override)
    model = Predictor("first", overrides=["TEST.NUM_ENSEMBLE_VIEWS", 1, *override])
    assert model.thresholds[1] == stored()["red"]


@pytest.mark.slow
def test_weights_that_have_not_had_their_runs_rule_are_refused_until_a_test_applies_it():
    run("first", *RULE, *RED, "SOLVER.MAX_EPOCH", 4, *NO_TEST)
    third = "first/checkpoints/checkpoint_epoch_00003.pyth"
    slowvid("average", LAST, "first", "--out", "mean.pyth")
    for path in (third, "mean.pyth"):
        for command, *words in [("predict", "videos/red/00.mp4"), ("export", "--out", "a.pt2")]:
            with pytest.raises(SystemExit, match="no threshold has been chosen for these weights"):
                slowvid(command, path, *words)
    slowvid("predict", third, "videos/red/00.mp4", "--opts", "MODEL.THRESHOLDS", "[]")
    run("mean", *TEST_ONLY, "TEST.CHECKPOINT_FILE_PATH", "mean.pyth")
    assert Predictor("mean.pyth").thresholds[1] == used_by_test("mean")["red"]


@pytest.mark.slow
def test_fine_tuning_keeps_the_positive_class_and_says_that_it_drops_the_threshold(caplog):
    run("first", *RULE, "MODEL.POSITIVE_CLASS", "0", *NO_TEST)
    reordered = ("MODEL.CLASS_NAMES", ["red", "blue"])
    model = Predictor("first", overrides=reordered)
    assert model.thresholds[1] == stored()["blue"]
    assert {event.label for event in model.events("videos/red/00.mp4", threshold=0)} == {"blue"}

    run("tuned", "TRAIN.CHECKPOINT_FILE_PATH", LAST, "SOLVER.MAX_EPOCH", 1, *reordered, *NO_TEST)
    assert "do not hold after training" in caplog.text
    model = Predictor("tuned")
    assert model.thresholds == ()
    assert {event.label for event in model.events("videos/red/00.mp4", threshold=0)} == {"blue"}


def test_choosing_a_threshold_does_not_change_the_models_identity():
    before, revision = (
        hashlib.sha256(Path(LAST).read_bytes()).digest(),
        find_source("first").revision,
    )
    tuning = ("TRAIN.CHECKPOINT_FILE_PATH", LAST, *NO_TEST)
    run("tuned", *tuning, "SOLVER.MAX_EPOCH", 1)
    for rule in (RULE, RECALL):
        run("first", *rule, *RED, *NO_TEST)
        assert stored() and checkpoint_hash(LAST) == before
    shutil.copy(LAST, "copy.pyth")
    assert find_source("first", revision).revision == find_source("copy.pyth").revision
    run("tuned", *tuning)  # It resumes only from the same starting weights.

    content = read_checkpoint(LAST)
    content["model_state"]["head.projection.bias"] += 1
    torch.save(content, "edited.pyth")
    assert checkpoint_hash("edited.pyth") != before


def test_a_threshold_applies_to_a_users_own_eval_step():
    task = ("PROJECTS", "[tests.tasks.two_streams]", "TASK_NAME", "adds_confidence")
    for name in ("red", "blue"):
        run("first", *TEST_ONLY, *task, "MODEL.THRESHOLDS", [[name, -1]])
        rows = table(Path("first/test_predictions.csv"))
        assert {row["prediction_name"] for row in rows} == {name}


@pytest.mark.slow
def test_a_corrected_positive_class_is_not_undone_by_an_older_checkpoint():
    keys = (*RULE, "TRAIN.BEST_METRIC", "loss", *NO_TEST)
    for positive in (RED, BLUE):
        run("best", *keys, *positive)
    with pytest.raises(SystemExit, match=r"last had MODEL\.POSITIVE_CLASS blue"):
        run("best", *keys)
    assert list(stored("best/checkpoints/checkpoint_best.pyth")) == ["blue"]
