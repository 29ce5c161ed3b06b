"""CUDA and NCCL. `make test-gpu` runs these; those that need two GPUs skip on one."""

import pytest
import torch

from slowvid.engine import Hook
from tests.engine.learning import assert_learned, at_rate_zero
from tests.engine.runs import TINY, TOY, assert_same_state, newest
from tests.support import ROOT, records, run_here, run_net

pytestmark = pytest.mark.gpu

GPUS = torch.cuda.device_count()
ANY_COUNT = [1, pytest.param(2, marks=pytest.mark.skipif(GPUS < 2, reason="needs two GPUs"))]


class ForbidWaiting(Hook):
    """From the third step to the fifth, torch raises if anything waits for the GPU unasked."""

    def after_step(self, run, clock, batch, out):
        torch.cuda.set_sync_debug_mode("error" if 1 <= clock.step < 4 else "default")

    def close(self):
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_no_step_waits_for_the_gpu_between_log_lines(out, dtype):
    mixed = ["TRAIN.MIXED_PRECISION", True, "TRAIN.AMP_DTYPE", dtype, "LOG_PERIOD", 6]
    hook = ["HOOKS", "[tests.engine.test_gpu.ForbidWaiting]", "DATA_LOADER.NUM_WORKERS", 2]
    run_net(TINY, out, "NUM_GPUS", 1, *mixed, *hook)
    assert records(out, "test_final")[0]["gpu_mem"] > 0


@pytest.mark.parametrize("gpus", ANY_COUNT)
def test_training_equals_the_cpus(tmp_path, out, gpus):
    plain = ["TOY.NOISY", False, "TOY.CRITIC", True, "ALLOW_TF32", False]
    run_here(TOY, tmp_path / "cpu", *plain)
    run_net(TOY, out, *plain, "NUM_GPUS", gpus)
    assert_same_state(out, tmp_path / "cpu", rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("gpus", ANY_COUNT)
def test_a_checkpoint_scores_the_same_on_the_cpu(out, gpus):
    norms = ["BN.USE_PRECISE_STATS", True, "BN.NORM_TYPE", "sync_batchnorm"]
    run_net(TINY, out, "NUM_GPUS", gpus, "ALLOW_TF32", False, *norms, "BN.NUM_SYNC_DEVICES", gpus)
    run_here(TINY, out, "TRAIN.ENABLE", False)
    on_gpu, on_cpu = records(out, "test_final")
    assert on_gpu["loss"] == pytest.approx(on_cpu["loss"], rel=1e-3)


@pytest.mark.parametrize("gpus", ANY_COUNT)
def test_a_deterministic_run_resumes_bit_for_bit(tmp_path, out, inject, gpus):
    options = ["NUM_GPUS", gpus, "DETERMINISTIC", True, "TRAIN.MIXED_PRECISION", True]
    run_net(TOY, tmp_path / "undisturbed", *options)
    inject("step 8 0 SIGTERM")
    assert run_net(TOY, out, *options, check=False).returncode == 143
    assert newest(out)["step"] == 9  # A GPU reads the ranks' votes one step late.
    run_net(TOY, out, *options)
    assert_same_state(out, tmp_path / "undisturbed")


@pytest.mark.skipif(GPUS < 2, reason="needs two GPUs")
def test_an_error_on_one_rank_is_shown_and_ends_the_job(out, inject):
    inject("step 8 1 raise")
    result = run_net(TOY, out, "NUM_GPUS", 2, check=False, timeout=180)
    assert result.returncode == 1 and "a bug in the task" in result.stdout


def test_a_compiled_run_learns(tmp_path, out):
    config = ROOT / "tests/tasks/tiny_classification.yaml"
    run_net(config, out, "NUM_GPUS", 1, "COMPILE", True, "TRAIN.MIXED_PRECISION", True)
    run_net(config, tmp_path / "idle", "NUM_GPUS", 1, *at_rate_zero(config))
    assert_learned(out, tmp_path / "idle")
