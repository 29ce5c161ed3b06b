"""A key either works or is refused by name."""

import random

import pytest

from tests.config.wrong_values import SETUPS, cases, refusal


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.mark.parametrize("setup", SETUPS)
def test_a_sample_of_wrong_values_ends_in_no_traceback(setup, folder):
    assert refusal(setup, folder) == ""
    for key, value in random.Random(setup).sample(cases(setup), 3):
        message = refusal(setup, folder, key, value)
        assert not message or key in message


@pytest.mark.parametrize(
    ("setup", "key", "value"),
    [
        ("job", "SOLVER.WARMUP_EPOCHS", "inf"),
        ("job", "SOLVER.BETAS", [[0.9], [0.99]]),
        ("job", "SOLVER.DAMPENING", -1),
        ("job", "DATA.MEAN", [[0.4, 0.4, 0.4]]),
        ("job", "DATA.INPUT_CHANNEL_NUM", [1]),
        ("simclr", "DATA.INPUT_CHANNEL_NUM", [1]),
        ("recipes", "SOLVER.LRS", [-1]),
        ("recipes", "SOLVER.LR_MULTIPLIERS", [["s2", -1]]),
        ("recipes", "MIXUP.CUTMIX_ALPHA", "inf"),
        ("x3d", "X3D.WIDTH_FACTOR", "inf"),
        ("mvit", "MVIT.PATCH_KERNEL", [16, 7, 7]),
        ("mvit", "MVIT.POOL_KVQ_KERNEL", [3, 4, 4]),
        ("mvit", "MVIT.POOL_Q_STRIDE", [[0, 1, 3, 3]]),
        ("detection", "AVA.DETECTIONS_FILE", "../data/val_boxes.csv"),
        ("vsr", "VSR.MODEL.FLOW_LEVELS", 40),
        ("refvos", "REFVOS.LOSS.ALIGN_WEIGHT", "inf"),
    ],
)
def test_these_are_refused_by_name(setup, folder, key, value):
    assert key in refusal(setup, folder, "DATA.TEST_CROP_SIZE", 36, key, value)
