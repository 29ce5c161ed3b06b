"""Debugging runs and sweeps on the simulated GPU, where a step is checked for NaN one step late."""

import pytest

from tests.engine.runs import TOY, table
from tests.inference.support import slowvid
from tests.simulated_gpu.support import SimulatedGpu

pytestmark = pytest.mark.simulated_gpu


def debug_and_sweep(folder):
    job = ("--cfg", TOY, "NUM_GPUS", 1, "SOLVER.MAX_EPOCH", 1, "OUTPUT_DIR", folder)
    for option in ("DEBUG_RUN.QUICK", "DEBUG_RUN.OVERFIT_STEPS", "DEBUG_RUN.PROFILE_STEPS"):
        slowvid("run", *job, option, 1)
    slowvid("sweep", *job, "--seeds", 2)
    (folder / "fault").write_text("step 2 0 nan")
    with pytest.raises(SystemExit, match=r"at step 2 .* It first appears in the task's own code"):
        slowvid("run", *job, "OUTPUT_DIR", folder / "nan", "TRAIN.DETECT_ANOMALY", True)


def test_each_debugging_run_and_a_sweep(tmp_path):
    gpu = SimulatedGpu(tmp_path, environment={"TOY_FAULT": str(tmp_path / "fault")})
    gpu.call(debug_and_sweep, tmp_path)
    assert (tmp_path / "debug/profile_1/trace_rank_0.json").exists()
    assert table(tmp_path / "sweep.csv")[0]["seeds"] == "2"
