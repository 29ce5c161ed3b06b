"""A wrong value is an error that names its option, and never a traceback or a finished run."""

import pytest

from tests.config.wrong_values import SETUPS, cases, refusal

# The only options for which -1 or infinity has a meaning.
MEANINGFUL = [
    ("RNG_SEED", -1),
    ("DATA.SPLIT_SEED", -1),
    ("TEST.NUM_ENSEMBLE_VIEWS", -1),  # PySlowFast's shorthand for several tests.
    ("BN.NUM_SYNC_DEVICES", -1),  # The whole machine, as in PySlowFast.
    ("AVA.START_SECOND", -1),
    ("CONTRASTIVE.SWAV_FREEZE_EPOCHS", "inf"),
    ("CONTRASTIVE.SWAV_QUEUE_START_EPOCH", "inf"),
    ("TRAIN.CHECKPOINT_MINUTES", "inf"),
    ("VIDEOMOCO.ENCODER_ONLY_EPOCHS", "inf"),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.mark.parametrize("setup", SETUPS)
def test_minus_one_and_infinity_are_refused_unless_they_have_a_meaning(setup, folder):
    assert refusal(setup, folder) == ""
    extreme_cases = [(key, value) for key, value in cases(setup) if value in (-1, "inf")]
    assert extreme_cases
    for key, value in extreme_cases:
        if (key, value) not in MEANINGFUL:
            message = refusal(setup, folder, key, value)
            assert key in message, f"{key} {value} gave {message or 'no error'}"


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
