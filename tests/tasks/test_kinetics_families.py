"""One of PySlowFast's own files for each Kinetics family runs whole, at toy size."""

import math

import pytest

from slowvid.datasets.builtin.demo.moving_digits import write_videos
from tests.support import records, run_here

pytestmark = pytest.mark.slow

TOY = {
    "NUM_GPUS": 0,
    "NUM_SHARDS": 1,
    "LOG_MODEL_INFO": False,
    "TENSORBOARD.ENABLE": False,
    "DATA_LOADER.NUM_WORKERS": 0,
    "MODEL.NUM_CLASSES": 4,
    "TRAIN": {"BATCH_SIZE": 2, "CHECKPOINT_FILE_PATH": "", "MAX_SAMPLES": 4},
    "TEST": {"BATCH_SIZE": 6, "NUM_ENSEMBLE_VIEWS": 2},
    "DATA": {"NUM_FRAMES": 8, "SAMPLING_RATE": 2, "TRAIN_JITTER_SCALES": [32, 40]},
    "DATA.TRAIN_CROP_SIZE": 32,
    "DATA.TEST_CROP_SIZE": 32,
    "SOLVER.MAX_EPOCH": 1,
}
PRECISE_BN = {"BN.NUM_BATCHES_PRECISE": 1}
RESNET = {**PRECISE_BN, "RESNET.WIDTH_PER_GROUP": 8}
FAMILIES = {
    "Kinetics/C2D_8x8_R50": RESNET,
    "Kinetics/I3D_NLN_8x8_R50": RESNET,
    "Kinetics/SLOW_8x8_R50": RESNET,
    "Kinetics/SLOWFAST_8x8_R50": RESNET,
    "Kinetics/SLOWFAST_8x8_R50_stepwise_multigrid": {
        **RESNET,
        "DATA.NUM_FRAMES": 16,
        "TRAIN": {"BATCH_SIZE": 1, "MAX_SAMPLES": 16, "CHECKPOINT_PERIOD": 0},
        "SOLVER": {"STEPS": [0, 5], "MAX_EPOCH": 6},
        "DATA.TRAIN_CROP_SIZE": 36,
        "DATA.TRAIN_JITTER_SCALES": [36, 40],
        "RESNET": {"DEPTH": 18, "NUM_BLOCK_TEMP_KERNEL": [[2], [2], [2], [2]]},
    },
    "Kinetics/X3D_XS": {
        **PRECISE_BN,
        "X3D": {"WIDTH_FACTOR": 1.0, "DEPTH_FACTOR": 1.0, "DIM_C5": 32},
    },
    "Kinetics/MVIT_B_16x4_CONV": {"MVIT.EMBED_DIM": 8},
    "Kinetics/MVITv2_S_16x4": {"MVIT.EMBED_DIM": 8},
    "masked_ssl/k400_VIT_B_16x4_FT": {
        "MVIT.EMBED_DIM": 48,
        "TEST.NUM_TEMPORAL_CLIPS": [1, 2],
        "TASK": "ssl",
    },
}


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    write_videos(str(folder), {"train": 16, "val": 3, "test": 3}, num_classes=4)
    return folder


@pytest.mark.parametrize("name", FAMILIES)
def test_it_trains_validates_and_tests(name, shared, videos, tmp_path):
    pairs = [*TOY.items(), *FAMILIES[name].items(), ("DATA.PATH_TO_DATA_DIR", videos)]
    config = shared / f"pyslowfast/configs/{name}.yaml"
    run_here(config, tmp_path, *(word for pair in pairs for word in pair))
    for kind in ("train_epoch", "val_epoch", "test_final"):
        assert math.isfinite(records(tmp_path, kind)[-1]["loss"])
    assert records(tmp_path, "train_epoch")[-1]["grad_norm"] > 0
    tests = len(FAMILIES[name].get("TEST.NUM_TEMPORAL_CLIPS", [2]))
    assert [record["num_videos"] for record in records(tmp_path, "test_final")] == [3] * tests
