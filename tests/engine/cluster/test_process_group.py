"""Which place a process takes in a job, and how it leaves. slurm/ tests a real Slurm."""

import os
import shutil
import threading
from unittest import mock

import psutil
import pytest

from slowvid.engine.cluster import heartbeat, process_group
from slowvid.engine.cluster.environment import read_environment
from slowvid.engine.cluster.slurm import first_host, read_step
from slowvid.utils.errors import UserError
from slowvid.utils.stores import client
from tests.engine.faults import failure
from tests.engine.runs import TOY, newest
from tests.support import Ranks, make_config


def step(**changes):
    """The variables of the second of two tasks on the second of two nodes."""
    own = {"JOB_ID": 7, "STEP_ID": 0, "STEP_NUM_TASKS": 4, "STEP_NUM_NODES": 2, "NODEID": 1}
    own |= {"STEP_NODELIST": "gpu[3-4]", "STEP_TASKS_PER_NODE": "2(x2)", "LOCALID": 1}
    return {f"SLURM_{name}": str(value) for name, value in (own | changes).items()}


def test_slurms_host_lists_and_a_single_task():
    assert first_host("gpu[03-05,09],login1") == "gpu03"
    assert first_host("r[1-2]n[7,9]") == "r1n7"
    assert first_host("alpha,beta") == "alpha"
    assert read_environment({"SLURM_NNODES": "4", "SLURM_PROCID": "0"}, on_gpus=True) == {}


def test_tasks_are_numbered_machine_by_machine_in_any_distribution():
    env = step(LOCALID=0, PROCID=1)
    assert read_environment(env, on_gpus=True) == {"NUM_GPUS": 2, "NUM_SHARDS": 2, "SHARD_ID": 1}
    assert (env["RANK"], env["MASTER_ADDR"]) == ("2", "gpu3")


def test_unequal_machines_are_refused_by_every_task():
    with pytest.raises(UserError, match=r"Slurm started 3,1\. Give it --ntasks-per-node"):
        read_step(step(STEP_TASKS_PER_NODE="3,1", NODEID=0, LOCALID=0))


def test_jobs_and_steps_that_run_at_once_get_different_ports():
    steps = [step(JOB_ID=job, STEP_ID=number) for job in range(20) for number in range(10)]
    assert len({read_step(env).port for env in steps}) == len(steps)


@pytest.mark.parametrize(
    ("terminal", "is_the_task", "joins"),
    [("/dev/pts/1", False, False), ("/dev/pts/1", True, True), (None, False, True)],
    ids=["typed in the shell", "the task itself", "under a further srun"],
)
def test_who_joins_under_a_pty(monkeypatch, terminal, is_the_task, joins):
    task = os.getpid() if is_the_task else os.getppid()
    monkeypatch.setattr(psutil.Process, "terminal", lambda self: terminal)
    monkeypatch.setattr(psutil.Process, "cmdline", lambda self: ["bash"])
    assert bool(read_step(step(PTY_PORT=4000, TASK_PID=task))) == joins


def test_a_rank_that_sees_one_gpu_is_not_told_to_lower_num_gpus(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    with pytest.raises(UserError, match="Add NUM_GPUS 1"):
        process_group.check_gpus(8)
    with mock.patch.dict(os.environ, RANK="3", WORLD_SIZE="8"), pytest.raises(UserError) as error:
        process_group.check_gpus(8)
    assert "--gpus-per-node=8" in str(error.value) and "NUM_GPUS 1" not in str(error.value)


def test_a_finished_job_waits_for_a_slow_teardown(monkeypatch):
    done = threading.Event()
    monkeypatch.setattr(process_group, "_join", mock.Mock())
    slow = heartbeat._SILENCE_SECONDS + 0.3
    monkeypatch.setattr(process_group.du, "destroy", lambda: done.wait(slow) or done.set())
    with (
        mock.patch.dict(os.environ, RANK="0", WORLD_SIZE="2"),
        process_group.joined_process_group(make_config("NUM_PROCS", 2), mock.Mock()),
    ):
        pass
    assert done.is_set()


def test_an_upload_is_given_up_before_the_other_ranks_stop_waiting(monkeypatch):
    monkeypatch.setattr(process_group, "_join", mock.Mock())
    monkeypatch.setattr(client, "_file_system", mock.Mock(return_value=(store := mock.Mock())))
    with (
        mock.patch.dict(os.environ, RANK="0", WORLD_SIZE="2"),
        process_group.joined_process_group(
            make_config("NUM_PROCS", 2, "DIST_TIMEOUT", 60), mock.Mock()
        ),
    ):
        client.put("s3://bucket/checkpoint.pyth", b"weights")
    client.put("s3://bucket/checkpoint.pyth", b"weights")
    in_the_job, afterwards = (call.kwargs["timeout"] for call in store.pipe_file.call_args_list)
    assert in_the_job == 30 and afterwards > 100


@pytest.mark.slow
def test_checkpoints_on_the_disk_of_another_shard_are_not_left_behind(tmp_path, inject):
    a, b = tmp_path / "a", tmp_path / "b"

    def job(first, second):
        own = {1: ("OUTPUT_DIR", second)}
        return Ranks(TOY, first, "TRAIN.BATCH_SIZE", 3, count=2, shards=2, per_shard=own)

    inject("step 8 0 SIGTERM")
    assert job(a, b).wait() == [143, 143]
    assert f"has a later checkpoint, {a}/checkpoints/" in failure(job(b, a))
    assert newest(a)["step"] == 8 and not (b / "checkpoints").exists()

    shutil.copytree(a, b, dirs_exist_ok=True)
    assert "after step 8" in job(b, a).succeed().output
    assert f"has a later checkpoint, {b}/checkpoints/" in failure(job(a, b))
