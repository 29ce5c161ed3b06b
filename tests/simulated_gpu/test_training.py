"""Every task and project, and the engine's features, on the simulated GPU.

A task or project joins by itself with its `tiny*.yaml`. A feature joins with a line in `FEATURES`.
"""

import signal

import pytest

from tests.contract import CONFIGS, name_of
from tests.engine.hooks.support import local_mlflow, mlflow_values
from tests.engine.runs import TINY
from tests.simulated_gpu.hooks import SHORT_RUN, STOP_EARLY
from tests.simulated_gpu.support import MIXED_PRECISION, SimulatedGpu, shallow
from tests.support import records

pytestmark = pytest.mark.simulated_gpu

COMMON = (*MIXED_PRECISION, "DATA_LOADER.NUM_WORKERS", 0, "TENSORBOARD.ENABLE", False)
SMALLER = ("DATA.NUM_FRAMES", 4, "TEST.NUM_ENSEMBLE_VIEWS", 1, "MOVING_DIGITS.NUM_TRAIN", 13)
FOUR_STEPS = ("SOLVER.MAX_EPOCH", 2)

#: The number of GPUs, and overrides of tests/engine/tiny.yaml. Each is stopped and resumed.
FEATURES = {
    "augmentation": (1, "AUG.ENABLE True AUG.AA_TYPE rand-m7-n4-mstd0.5-inc1 AUG.RE_PROB 0.9"),
    "class weights and the whole picture": (
        1,
        "MIXUP.ENABLE True MODEL.CLASS_WEIGHTS [1,2] DATA.WHOLE_PICTURE True DATA.BRIGHTEN True",
    ),
    "thresholds and a cached teacher": (
        1,
        "TRAIN.THRESHOLD_BY f1 MODEL.POSITIVE_CLASS right DISTILL.TEACHER ShiftMatcher "
        "DISTILL.TEACHER_INPUT video PROBE.CACHE_DIR {tmp_path}/cache",
    ),
    "float16": (1, "TRAIN.AMP_DTYPE float16 SOLVER.OPTIMIZING_METHOD sgd SOLVER.ACCUM_STEPS 2"),
    "lars and ema": (1, "SOLVER.OPTIMIZING_METHOD sgd SOLVER.LARS_ON True SOLVER.EMA_DECAY 0.9"),
    "early stopping": (1, "TRAIN.BEST_METRIC loss TRAIN.PATIENCE 1 TRAIN.EVAL_PERIOD 1"),
    "loader workers and registries": (
        1,
        "DATA_LOADER.NUM_WORKERS 1 PROJECTS [tests.datasets.transforms.inverted] "
        "AUG.TRANSFORMS [one_inverted_frame] TRAIN.SAMPLER class_balanced "
        "SOLVER.OPTIMIZING_METHOD muon SOLVER.OPTIMIZER_ARGS.ns_steps 1 SOLVER.LR_POLICY linear",
    ),
    "logging": (1, "TENSORBOARD.ENABLE True LOG_MODEL_INFO True VAL.NUM_VISUALS 1"),
    "synced batch norm": (2, "BN.NORM_TYPE sync_batchnorm BN.NUM_SYNC_DEVICES 2"),
    "fsdp": (2, "DIST_STRATEGY fsdp SOLVER.EMA_DECAY 0.9 SOLVER.CLIP_GRAD_L2NORM 1"),
}


def stop_and_resume(gpu, config, folder, *overrides, gpus_before, gpus_after):
    options = (*COMMON, *shallow(config), *overrides, "HOOKS", f"[{SHORT_RUN}, {STOP_EARLY}]")
    first_part = gpu.start(config, folder, *options, gpus=gpus_before)
    assert set(first_part.wait()) == {128 + signal.SIGTERM}, first_part.output
    output = gpu.run(config, folder, *options, gpus=gpus_after)
    assert f"World size {gpus_after}, on cuda" in output
    assert "Resum" in output
    assert records(folder, "val_epoch") and records(folder, "test_final")


@pytest.mark.parametrize("config", CONFIGS, ids=name_of)
def test_a_task_starts_on_one_gpu_and_resumes_on_two(gpu, tmp_path, config):
    options = ("LOG_MODEL_INFO", False)
    stop_and_resume(gpu, config, tmp_path / "run", *options, gpus_before=1, gpus_after=2)


@pytest.mark.parametrize("feature", FEATURES)
def test_a_feature_runs_and_resumes(gpu, tmp_path, feature):
    gpus, overrides = FEATURES[feature]
    options = (*SMALLER, *FOUR_STEPS, *overrides.format(tmp_path=tmp_path).split())
    stop_and_resume(gpu, TINY, tmp_path / "run", *options, gpus_before=gpus, gpus_after=gpus)


def test_a_tracker_gets_the_scores(tmp_path):
    gpu = SimulatedGpu(tmp_path, environment=local_mlflow(tmp_path))
    gpu.run(TINY, tmp_path / "run", *COMMON, *SMALLER, *FOUR_STEPS, "MLFLOW.ENABLE", True)
    assert mlflow_values(tmp_path, "test_final/top1_err")
