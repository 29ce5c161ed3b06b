"""Every row of the GPU benchmark runs on the simulated GPU, and no step of ours waits for it."""

import dataclasses
import importlib.util
import json
import subprocess
import sys

import pytest

from benchmarks.gpu.speed import Row, measure
from benchmarks.gpu.variants import OURS, PEER, PLAIN, VARIANTS
from benchmarks.gpu.workloads import WORKLOADS, Setup
from tests.simulated_gpu.support import SimulatedGpu
from tests.support import ROOT

# Neither empties the GPU's queue in a running job. known_syncs.py says why.
HARMLESS_SYNCS = {
    "slowvid.engine.step.finite.FiniteCheck.error: Event.synchronize",
    "slowvid.utils.tensors.constant: blocking copy",
}


def measure_all(setup, workload, names):
    setup = dataclasses.replace(setup, on_gpu=True)
    baselines = (OURS, PLAIN, PEER)
    return [measure(setup, Row(workload, 2, name), 1, name in baselines) for name in names]


def assert_rows_run(folder, setup, workload, names):
    gpu = SimulatedGpu(folder)
    assert all(figures["alone"] > 0 for figures in gpu.call(measure_all, setup, workload, names))
    assert gpu.syncs <= HARMLESS_SYNCS


@pytest.mark.simulated_gpu
def test_a_captured_step_runs(tmp_path):
    setup = Setup(tmp_path, on_gpu=True, toy=True, compiler="none")
    setup.write_inputs(["mvit"])
    assert_rows_run(tmp_path, setup, "mvit", ["captured+depthwise-native"])


@pytest.mark.long
@pytest.mark.parametrize("workload", WORKLOADS)
def test_the_variants_of_one_rank_run(tmp_path, toy, workload):
    names = [
        name
        for name, variant in VARIANTS.items()
        if workload in variant.workloads and variant.ranks == 1 and name != PEER
    ]
    assert_rows_run(tmp_path, toy, workload, names)


@pytest.mark.long
@pytest.mark.skipif(not importlib.util.find_spec("torchcodec"), reason="needs the bench extra")
@pytest.mark.parametrize("workload", WORKLOADS)
def test_the_peer_runs(tmp_path, toy, workload):
    assert_rows_run(tmp_path, toy, workload, [PEER])


@pytest.mark.long
def test_the_variants_of_two_ranks_run(tmp_path):
    gpu = SimulatedGpu(tmp_path)
    names = [name for name, variant in VARIANTS.items() if variant.ranks == 2]
    command = [sys.executable, "-m", "benchmarks.gpu.speed", "--toy", "--compiler", "none"]
    command += ["--workloads", "slowfast", "--variants", *names, "--out", tmp_path]
    job = subprocess.run(command, cwd=ROOT, env=gpu.environment, capture_output=True, text=True)
    assert job.returncode == 0, job.stdout + job.stderr + (tmp_path / "speed.log").read_text()
    assert "Simulated GPU" in job.stdout
    records = map(json.loads, (tmp_path / "speed.jsonl").read_text().splitlines())
    assert [record["variant"] for record in records if record["figures"]] == names
    assert not gpu.faults
    # Only torch's synced batch norm may make the host wait.
    assert all("_SyncedByTorch" in sync for sync in gpu.syncs - HARMLESS_SYNCS)
