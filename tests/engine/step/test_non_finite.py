"""A loss or gradient that is not finite changes nothing, saves, and names its videos."""

import re

import pytest

from slowvid.utils.errors import UserError
from tests.engine.runs import JOURNAL, TOY, assert_same_state, journal, newest, results
from tests.simulated_gpu.support import SimulatedGpu
from tests.support import Ranks, run_here

SHORT = ("SOLVER.MAX_EPOCH", 2, "TEST.ENABLE", False, "SOLVER.EMA_DECAY", 0.9)
FLOAT16 = ("TRAIN.MIXED_PRECISION", True, "TRAIN.AMP_DTYPE", "float16")
IN_TURN = ("TASK_NAME", "toy_in_turn", "TOY.CRITIC", True)
FSDP = ("DIST_STRATEGY", "fsdp", "SOLVER.OPTIMIZING_METHOD", "adam")
SLOW_WEIGHTS = ("TASK_NAME", "toy_with_slow_weights")


def videos_named(message):
    return [int(number) for number in re.findall(r"train_(\d+)\.mp4", message)]


@pytest.mark.parametrize(
    ("fault", "options", "named"),
    [
        ("step 9 0 nan", (), "loss"),
        ("step 9 0 nan", FLOAT16, "loss"),
        ("step 9 0 nan_gradient", ("SOLVER.ACCUM_STEPS", 2), "The gradient of model"),
        ("turn 9 0 nan", IN_TURN, "loss"),
    ],
)
def test_the_step_before_is_saved_and_the_videos_are_named(
    tmp_path, out, inject, fault, options, named
):
    options = (*SHORT, *JOURNAL, *options)
    run_here(TOY, undisturbed := tmp_path / "undisturbed", *options)
    inject(fault)
    with pytest.raises(UserError, match=f"^{named} is not finite at step 9 ") as error:
        run_here(TOY, out, *options)
    assert newest(out)["step"] == 8
    videos = videos_named(str(error.value))
    last_part = journal(undisturbed)[8][1:]
    assert len(videos) == 6 and videos[-len(last_part) :] == last_part
    run_here(TOY, out, *options)
    assert_same_state(out, undisturbed)
    assert results(out) == results(undisturbed)


def test_a_float16_overflow_only_lowers_the_loss_scale(out, inject):
    inject("step 1 0 nan_gradient")
    run_here(TOY, out, *FLOAT16, "SOLVER.MAX_ITER", 1)
    assert newest(out)["step"] == 1 and newest(out)["resume"]["scaler"]["scale"] == 2**15


def test_a_float16_gradient_that_no_loss_scale_cures_is_an_error(out):
    with pytest.raises(UserError, match="The gradient of model is not finite at step 31 "):
        run_here(TOY, out, *FLOAT16, "TOY.NAN_GRADIENTS", True, "SOLVER.MAX_EPOCH", 6)


@pytest.mark.parametrize("options", [(), pytest.param(FSDP, marks=pytest.mark.slow)])
def test_the_videos_of_the_rank_with_the_loss_are_named(tmp_path, out, inject, options):
    options = (*SHORT, *JOURNAL, *options)
    Ranks(TOY, undisturbed := tmp_path / "undisturbed", *options, count=2).succeed()
    inject("step 8 1 nan")
    job = Ranks(TOY, out, *options, count=2)
    assert job.wait() == [1, 1]
    assert job.output.count("loss is not finite at step 8 (epoch 2, iteration 2) on rank 1") == 1
    assert videos_named(job.output) == journal(undisturbed)[7][4:]
    assert "Traceback" not in job.output and newest(out)["step"] == 7
    Ranks(TOY, out, *options, count=2).succeed()
    assert_same_state(out, undisturbed)
    assert results(out) == results(undisturbed)


@pytest.mark.simulated_gpu
@pytest.mark.parametrize(
    ("fault", "options", "gpus"),
    [
        ("step 9 0 nan", (*SLOW_WEIGHTS, "SOLVER.OPTIMIZING_METHOD", "adam"), 1),
        ("step 8 0 nan", FLOAT16, 1),  # This step is logged, and so checked at once.
        ("turn 9 0 nan", IN_TURN, 1),
        ("step 9 1 nan_gradient", (), 2),
        ("step 9 1 nan", FSDP, 2),
    ],
)
def test_a_gpu_undoes_the_step_that_it_has_queued(tmp_path, out, inject, fault, options, gpus):
    gpu, options = SimulatedGpu(tmp_path), (*SHORT, *options)
    gpu.run(TOY, undisturbed := tmp_path / "undisturbed", *options, gpus=gpus)
    inject(fault)
    job, step = gpu.start(TOY, out, *options, gpus=gpus), int(fault.split()[1])
    assert job.wait() == [1] * gpus
    assert f"is not finite at step {step} " in job.output
    assert len(videos_named(job.output)) == (6 if "gradient" in fault else 6 // gpus)
    assert newest(out)["step"] == step - 1
    gpu.run(TOY, out, *options, gpus=gpus)
    assert_same_state(out, undisturbed)
    assert results(out) == results(undisturbed)
    assert newest(out)["resume"]["scaler"] == newest(undisturbed)["resume"]["scaler"]
