"""NCCL between two shards. They share the first GPU, so one is enough."""

import pytest

from tests.engine.faults import DEADLINE
from tests.engine.runs import TINY, TOY, assert_same_state, newest
from tests.support import records, run_here, two_gpu_shards

pytestmark = pytest.mark.gpu


def test_training_equals_one_cpu_process(tmp_path, out):
    plain = ["TOY.NOISY", False, "TOY.CRITIC", True, "ALLOW_TF32", False]
    run_here(TOY, tmp_path / "cpu", *plain)
    two_gpu_shards(TOY, out, *plain).succeed()
    assert_same_state(out, tmp_path / "cpu", rtol=1e-3, atol=1e-5)


def test_batch_norm_over_all_ranks_equals_one_cpu_process(tmp_path, out):
    options = ["BN.NORM_TYPE", "sync_batchnorm", "BN.GLOBAL_SYNC", True, "ALLOW_TF32", False]
    options += ["BN.USE_PRECISE_STATS", True, "MODEL.DROPOUT_RATE", 0.0, "SOLVER.MAX_EPOCH", 1]
    run_here(TINY, tmp_path / "cpu", *options)
    two_gpu_shards(TINY, out, *options).succeed()
    (on_gpu,), (on_cpu,) = (records(folder, "test_final") for folder in (out, tmp_path / "cpu"))
    assert on_gpu["loss"] == pytest.approx(on_cpu["loss"], rel=1e-2)


def test_a_deterministic_run_resumes_bit_for_bit(tmp_path, out, inject):
    options = ["DETERMINISTIC", True, "TRAIN.MIXED_PRECISION", True]
    two_gpu_shards(TOY, tmp_path / "undisturbed", *options).succeed()
    inject("step 8 1 SIGTERM")
    assert two_gpu_shards(TOY, out, *options).wait(DEADLINE) == [143, 143]
    two_gpu_shards(TOY, out, *options).succeed()
    assert_same_state(out, tmp_path / "undisturbed")


@pytest.mark.parametrize("fault", ["raise", "SIGKILL"])
def test_a_lost_rank_is_named_and_the_job_can_go_on(tmp_path, out, inject, fault):
    two_gpu_shards(TOY, tmp_path / "undisturbed", "DETERMINISTIC", True).succeed()
    inject(f"step 10 1 {fault}")
    job = two_gpu_shards(TOY, out, "DETERMINISTIC", True, "DIST_TIMEOUT", 30)
    assert 0 not in job.wait(DEADLINE), job.output
    assert ("Rank 1 failed" if fault == "raise" else "rank 1 (shard 1)") in job.output
    assert ("a bug in the task" in job.output) == (fault == "raise")
    assert newest(out)["step"] >= (9 if fault == "raise" else 6)
    two_gpu_shards(TOY, out, "DETERMINISTIC", True).succeed()
    assert_same_state(out, tmp_path / "undisturbed")


def test_a_hung_rank_times_out(out, inject):
    inject("step 3 1 hang")
    job = two_gpu_shards(TOY, out, "DIST_TIMEOUT", 20)
    hung = job.processes.pop()
    try:
        assert job.wait(DEADLINE) != [0]
        assert "timeout" in job.output.lower()
    finally:
        hung.kill()
