"""The Slurm script of docs/clusters.md, under a real Slurm."""

import os
import pty
import re
import shlex
import shutil
import sys
import time

import pytest

from tests.docs.pages import blocks
from tests.engine.cluster.slurm.cluster import PROGRAMS, running_cluster
from tests.engine.runs import TINY, TOY, assert_same_state
from tests.support import ENV, ROOT, Ranks, run_command, wait_for

pytestmark = pytest.mark.slurm

SHORT = ("SOLVER.MAX_EPOCH", 1, "DIST_TIMEOUT", 120)
LOADING = ("TRAIN.BATCH_SIZE", 2, "DATA_LOADER.NUM_WORKERS", 1)


@pytest.fixture
def cluster():
    # No skip, since `make test-slurm` would then pass without having run anything.
    assert os.geteuid() == 0 and all(map(shutil.which, PROGRAMS)), f"Needs root and {PROGRAMS}."
    path = os.pathsep.join([os.path.dirname(sys.executable), ENV["PATH"]])
    with running_cluster({**ENV, "PATH": path, "PYTHONPATH": str(ROOT)}) as running:
        yield running


def script_at_cpu_size():
    [script] = [text for _, text in blocks(ROOT / "docs/clusters.md") if "#SBATCH" in text]
    keys = (
        "NUM_GPUS",
        0,
        "NUM_PROCS",
        2,
        *LOADING,
        "HOOKS",
        "[tests.engine.cluster.slurm.hooks.SlowToStop]",
    )
    for old, new in {
        "--nodes=4": "--nodes=2",
        "--gpus-per-node=8": "--gpus-per-node=2",
        "--cpus-per-task=80": "--cpus-per-task=2",
        "FILE": shlex.quote(str(TINY)),
        "NUM_GPUS 8": shlex.join(map(str, keys)),
    }.items():
        assert script.count(old) == 1, old
        script = script.replace(old, new)
    return script


def log_of(folder):
    return (folder / "stdout.log").read_text()


def test_the_script_is_signalled_requeues_and_ends_as_if_undisturbed(cluster, tmp_path):
    (tmp_path / "tools").symlink_to(ROOT / "tools")
    (tmp_path / "job.sh").write_text(script_at_cpu_size())
    job = cluster.ask("sbatch", "--parsable", "job.sh", cwd=tmp_path)
    out, printed = tmp_path / "runs" / job, tmp_path / f"slurm-{job}.out"

    def wait_until(condition):
        deadline = time.monotonic() + 600
        while not condition(fields := cluster.job(job)):
            is_alive = fields["JobState"] in ("PENDING", "RUNNING", "COMPLETING")
            assert is_alive and time.monotonic() < deadline, (fields, printed.read_text())
            time.sleep(1)

    wait_until(lambda _: len(list(out.glob("waiting_*"))) == 4)
    # Brings the time limit near, so that it is Slurm that signals. Limits are whole minutes.
    _, minutes, _ = map(int, cluster.job(job)["RunTime"].split(":"))
    cluster.ask("scontrol", "update", f"JobId={job}", f"TimeLimit={minutes + 3}")
    wait_until(lambda fields: fields["Restarts"] == "1")
    cluster.ask("scontrol", "update", f"JobId={job}", "TimeLimit=24:00:00")
    wait_until(lambda fields: fields["JobState"] == "COMPLETED")

    output = printed.read_text()
    assert "Stopped by SIGUSR1: saved" in output and re.search(r"Resuming from \S+_resume_", output)
    assert "Traceback" not in output and cluster.job(job)["Restarts"] == "1"
    assert [file.read_text() for file in out.glob("waiting_*")] == ["2"] * 4  # Cores.
    Ranks(TINY, tmp_path / "undisturbed", *LOADING, count=4, shards=2).succeed()
    assert_same_state(out, tmp_path / "undisturbed")


def test_a_task_per_process_in_cyclic_order(cluster, tmp_path):
    options = (*SHORT, "TRAIN.BATCH_SIZE", 4)
    srun = ("srun", "--nodes=2", "--ntasks-per-node=2", "--distribution=cyclic")
    cluster.ask(*srun, *run_command(TOY, tmp_path / "out", *options))
    Ranks(TOY, tmp_path / "by_hand", *options, count=4, shards=2).succeed()
    assert_same_state(tmp_path / "out", tmp_path / "by_hand")


def test_commands_typed_in_a_pty_shell(cluster, tmp_path):
    def run(name):
        return shlex.join(run_command(TOY, tmp_path / name, *SHORT))

    lines = [
        run("typed"),
        f"srun --overlap timeout 600 {run('further')}",  # Behind a wrapper, as in a container.
        f"sbatch --wait --ntasks=1 --wrap {shlex.quote(run('submitted'))}",
    ]
    keyboard, terminal = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    command = ("srun", "--nodes=1", "--ntasks=2", "--pty", "bash", "--norc")
    shell = cluster.start(*command, **streams, cwd=tmp_path, start_new_session=True)
    wait_for(lambda: b"bash" in os.read(keyboard, 1000))
    os.write(keyboard, f"({' && '.join(lines)}) > printed 2>&1; exit\n".encode())
    assert shell.wait(600) == 0, (tmp_path / "printed").read_text()
    for name, ranks in {"typed": 1, "further": 2, "submitted": 1}.items():
        assert f"World size {ranks}" in log_of(tmp_path / name)


def test_tasks_started_with_a_pty_still_join(cluster, tmp_path):
    _, terminal = pty.openpty()
    command = ("srun", "--nodes=2", "--pty", *run_command(TOY, tmp_path, *SHORT))
    assert cluster.start(*command, stdin=terminal, start_new_session=True).wait(600) == 0
    assert "World size 2" in log_of(tmp_path)


def test_the_option_that_the_gpu_error_advises_shows_each_task_all(cluster, tmp_path):
    srun = ("srun", "--nodes=1", "--ntasks-per-node=2")
    status, output = cluster.run(
        *srun, "--gpus-per-task=1", *run_command(TOY, tmp_path, "NUM_GPUS", 1)
    )
    assert status == 1 and "ask for --gpus-per-node=2" in output
    for option, seen in (("--gpus-per-task=1", ["0", "1"]), ("--gpus-per-node=2", ["0,1", "0,1"])):
        output = cluster.ask(*srun, "--quiet", option, "printenv", "CUDA_VISIBLE_DEVICES")
        assert sorted(output.split()) == seen
