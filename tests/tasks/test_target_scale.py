"""A regression's mean and standard deviation stay with the outputs that they scale."""

import shlex

import pytest
import torch

from slowvid.checkpoint import read_checkpoint
from slowvid.inference import Predictor
from slowvid.utils.errors import UserError
from tests.engine.pixel_runs import TRUSTED, run, write_list
from tests.inference.support import slowvid

SHORT = ("TASK_NAME", "regression", "SOLVER.MAX_EPOCH", 1, "TRAIN.EVAL_PERIOD", 0)
SHORT += ("TEST.ENABLE", False, "TRAIN.MAX_SAMPLES", 16)
LAST = "checkpoints/checkpoint_epoch_00001.pyth"


def prices(folder, recordings, factor=1):
    return write_list(
        folder, recordings, "tilt,price", lambda c, r, n: f"{r % 7},{factor * (500 + 9 * r)}"
    )


@pytest.fixture(scope="module")
def first(recordings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("regression")
    data = prices(folder / "data", recordings)
    run(data, folder, *SHORT, "DATA.TARGET_COLUMNS", ["price", "tilt"])
    return folder


def scores(folder, recordings, *overrides):
    model = Predictor(folder, overrides=[*TRUSTED[1:], *overrides])
    return model.scores(min(recordings.rglob("*.mp4")))


def start_without_learning(first, data, folder, targets):
    start = ("TRAIN.CHECKPOINT_FILE_PATH", str(first / LAST), "SOLVER.BASE_LR", 0)
    run(data, folder, *SHORT, *start, "DATA.TARGET_COLUMNS", targets)
    return read_checkpoint(str(folder / LAST))["model_state"]["head.target_mean"]


def test_reordered_targets_keep_their_values(first, recordings):
    reordered = scores(first, recordings, "MODEL.CLASS_NAMES", ["tilt", "price"])
    torch.testing.assert_close(reordered, scores(first, recordings).flip(0))


def test_a_test_matches_targets_by_name_or_says_which_to_list(first, recordings, tmp_path):
    def errors(folder, targets):
        keys = ("TRAIN.ENABLE", False, "TEST.CHECKPOINT_FILE_PATH", str(first / LAST))
        keys += ("TASK_NAME", "regression", "DATA.TARGET_COLUMNS", targets)
        keys += ("DATA.TEST_LIST", "train.csv", "DATA.ALLOW_OVERLAP", True)
        return run(first / "data", tmp_path / folder, *keys)["test"]["target_mae"]

    with pytest.raises(UserError, match=r"Set DATA\.TARGET_COLUMNS") as refusal:
        errors("advised", ["tilt"])
    [advised] = shlex.split(str(refusal.value).partition("TARGET_COLUMNS")[2].rstrip("."))
    assert errors("reordered", ["tilt", "price"]) == pytest.approx(errors("advised", advised)[::-1])


@pytest.mark.parametrize(("targets", "places"), [(["tilt", "price"], [1, 0]), (["price"], [0])])
def test_training_further_on_other_values_starts_from_the_same_predictions(
    first, recordings, tmp_path, targets, places
):
    start_without_learning(first, prices(tmp_path / "data", recordings, 1.2), tmp_path, targets)
    torch.testing.assert_close(scores(tmp_path, recordings), scores(first, recordings)[places])


def test_other_units_get_their_own_scale_and_cannot_be_averaged(first, recordings, tmp_path):
    data = prices(tmp_path / "data", recordings, 100)
    mean = start_without_learning(first, data, tmp_path, ["price", "tilt"])
    assert 50_000 < mean[0] < 86_000
    with pytest.raises(SystemExit, match=r"standardise .* differently \(head\.target_mean"):
        slowvid("average", first, tmp_path, "--out", tmp_path / "mean.pyth")


def test_a_new_head_gets_the_scale_of_its_own_targets(first, recordings, tmp_path):
    data = write_list(tmp_path / "data", recordings, "x,y", lambda c, r, n: f"{900 + 9 * r},{n}")
    assert start_without_learning(first, data, tmp_path, ["x", "y"])[0] > 900
