"""tools/run_net.py and torch's launcher, started as a user would."""

import os
import signal
import sys
import time

import psutil
import pytest
import torch

from slowvid.cli import main
from tests.engine.cluster.launching import finish, start
from tests.engine.runs import TOY, assert_same_state, newest, processes_writing_to
from tests.support import Ranks, free_port, records, run_command, run_net, wait_for

ENDLESS = ("NUM_PROCS", 2, "TOY.DELAY", 0.02, "SOLVER.MAX_EPOCH", 10_000, "TRAIN.EVAL_PERIOD", 0)


@pytest.mark.parametrize(
    "stop",
    [
        signal.SIGTERM,
        *(pytest.param(s, marks=pytest.mark.slow) for s in (signal.SIGUSR1, signal.SIGINT)),
    ],
)
def test_a_signal_saves_and_leaves_no_process(out, stop):
    launcher = start(run_command(TOY, out, *ENDLESS, "DATA_LOADER.NUM_WORKERS", 1))
    wait_for((out / "metrics.jsonl").exists)
    assert len(processes_writing_to(out)) == 5
    os.killpg(launcher.pid, stop)
    status, output = finish(launcher)
    assert status == 128 + stop
    assert output.count(f"Stopped by {stop.name}: saved") == 1
    assert output.splitlines()[-1].startswith("Stopped by")
    assert newest(out)["step"] >= records(out)[-1]["step"]
    assert not processes_writing_to(out)


@pytest.mark.slow
def test_ranks_stop_when_their_launcher_is_killed(out):
    launcher = start(run_command(TOY, out, *ENDLESS))
    wait_for((out / "metrics.jsonl").exists)
    launcher.kill()
    assert "Stopped by SIGTERM: saved" in finish(launcher)[1]
    wait_for(lambda: not processes_writing_to(out))


@pytest.mark.slow
def test_a_third_ctrl_c_ends_ranks_that_cannot_save(out):
    launcher = start(run_command(TOY, out, *ENDLESS))
    wait_for((out / "metrics.jsonl").exists)
    for rank in psutil.Process(launcher.pid).children():
        assert rank.environ()["TORCH_ELASTIC_SHUTDOWN_TIMEOUT"] == "900"
        rank.suspend()
    for _ in range(3):
        assert launcher.poll() is None
        launcher.send_signal(signal.SIGINT)
        time.sleep(1)
    assert finish(launcher)[0] == 130
    wait_for(lambda: not processes_writing_to(out))


@pytest.mark.slow
def test_the_launcher_names_a_killed_rank(out, inject):
    inject("step 9 1 SIGKILL")
    status, output = finish(start(run_command(TOY, out, "NUM_PROCS", 2)))
    assert status == 1 and "Rank 1 was killed by SIGKILL" in output
    assert newest(out)["step"] == 8


@pytest.mark.slow
def test_the_launcher_names_the_shard_that_never_joins(out):
    flags = ["--num_shards", 2, "--init_method", f"tcp://127.0.0.1:{free_port()}"]
    status, output = finish(start(run_command(TOY, out, *flags, "DIST_TIMEOUT", 2)))
    assert status == 1 and "shard 1 did not join within 2 s" in output


@pytest.mark.slow
def test_an_outside_torchrun_restarts_and_resumes(tmp_path, out, inject):
    inject("step 9 1 SIGKILL")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--max-restarts=1"]
    script = run_command(TOY, out, "TRAIN.AUTO_RESUME", False)[1:]
    status, output = finish(start([*torchrun, "--nproc-per-node=2", *script]))
    assert status == 0 and "after step 8" in output
    Ranks(TOY, tmp_path / "undisturbed", count=2).succeed()
    assert_same_state(out, tmp_path / "undisturbed")


@pytest.mark.slow
def test_under_c10d_the_machine_that_sorts_first_has_the_checkpoints(tmp_path, inject):
    def job(host_address, other_address):
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2"]
        torchrun += ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{free_port()}"]
        agents = []
        for name, address in (("host", host_address), ("other", other_address)):
            own = [f"--local-addr={address}", f"--rdzv-conf=is_host={name == 'host'}"]
            script = run_command(TOY, tmp_path / name, "TRAIN.BATCH_SIZE", 3)[1:]
            agents.append(start([*torchrun, *own, *script]))
        # torchrun prints a traceback of its own when a rank fails.
        return "".join(agent.communicate(timeout=300)[0] for agent in agents)

    inject("step 8 0 SIGTERM")
    job("127.0.0.2", "127.0.0.1")
    assert newest(tmp_path / "other")["step"] == 8 and not (tmp_path / "host/checkpoints").exists()
    assert f"has a later checkpoint, {tmp_path}/other/" in job("127.0.0.1", "127.0.0.2")


@pytest.mark.slow
@pytest.mark.parametrize("nodes", [1, 2])
def test_under_slurm(out, nodes):
    job = {"STEP_NUM_TASKS": 2, "STEP_NUM_NODES": nodes, "JOB_ID": 7}
    job["STEP_NODELIST"] = "127.0.0.[1-2]"
    tasks = []
    port = str(free_port())
    for task in (0, 1):
        own = {**job, "PROCID": task, "NODEID": task % nodes, "LOCALID": task // nodes}
        env = {f"SLURM_{name}": str(value) for name, value in own.items()}
        tasks.append(start(run_command(TOY, out), MASTER_PORT=port, **env))
    assert [finish(task)[0] for task in tasks] == [0, 0]
    assert (
        f"Global batch {6 * nodes}, per-rank batch {3 * nodes}" in (out / "stdout.log").read_text()
    )


@pytest.mark.parametrize("gpus", [1, 3])
def test_too_many_gpus_says_what_to_type(out, gpus):
    if torch.cuda.device_count():
        pytest.skip("needs a machine without GPUs")
    with pytest.raises(SystemExit, match=f"NUM_GPUS is {gpus}, .* Add NUM_GPUS 0"):
        main(["run", *run_command(TOY, out, "NUM_GPUS", gpus)[2:]])


def test_a_mistake_is_one_line_without_a_traceback(out):
    result = run_net(TOY, out, "SOLVER.BASE_RL", 1, check=False)
    assert result.returncode == 1
    assert result.stdout.count("\n") == 1 and "Did you mean SOLVER.BASE_LR?" in result.stdout
