"""Real processes meet each fault, and recover or say what happened within `DEADLINE` seconds."""

import os
import shutil
import signal
import subprocess
import time

import psutil
import pytest
import torch

from slowvid.engine import Hook
from tests.engine.faults import DEADLINE, failure
from tests.engine.runs import JOURNAL, TOY, assert_same_state, checkpoint_names, newest
from tests.support import Ranks, wait_for

WORKERS = ("DATA_LOADER.NUM_WORKERS", 1)


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    Ranks(TOY, folder, count=2).succeed()
    return folder


@pytest.mark.slow
def test_killed_during_a_save(out, inject, two_ranks):
    inject("save 12 0 die")
    job = Ranks(TOY, out, *JOURNAL, count=2)
    assert "Lost contact with shard 0" in failure(job)
    assert checkpoint_names(out)[-1].endswith(".partial") and newest(out)["step"] == 6
    Ranks(TOY, out, *JOURNAL, count=2).succeed()
    assert_same_state(out, two_ranks)
    assert not any(name.endswith(".partial") for name in checkpoint_names(out))


def test_a_torn_newest_checkpoint(out, two_ranks):
    shutil.copytree(two_ranks, out)
    os.truncate(out / "checkpoints/checkpoint_epoch_00003.pyth", 3000)
    assert "is damaged. Falling back" in Ranks(TOY, out, count=2).succeed().output
    assert_same_state(out, two_ranks)


def test_a_dead_rank_is_named_and_the_last_step_is_saved(out, inject, two_ranks):
    inject("step 10 1 SIGKILL")
    assert "Lost contact with rank 1 (shard 1)" in failure(
        Ranks(TOY, out, "TRAIN.BATCH_SIZE", 3, count=2, shards=2)
    )
    assert newest(out)["step"] == 9
    Ranks(TOY, out, count=2).succeed()
    assert_same_state(out, two_ranks)


class StuckTeardown(Hook):
    """As NCCL's can be, while the other ranks wait in a collective."""

    def before_train(self, run):
        torch.distributed.destroy_process_group = lambda: time.sleep(3600)


def test_an_error_is_shown_even_if_the_process_group_will_not_close(out, inject):
    inject("step 8 1 raise")
    job = Ranks(TOY, out, "HOOKS", "[tests.engine.test_faults.StuckTeardown]", count=2)
    assert job.wait(DEADLINE) == [1, 1]
    assert "ZeroDivisionError: a bug in the task" in job.output
    assert newest(out)["step"] == 7


@pytest.mark.slow
def test_a_hung_rank_times_out(out, inject):
    inject("step 3 1 hang")
    job = Ranks(TOY, out, "DIST_TIMEOUT", 8, count=2)
    hung = job.processes.pop()
    try:
        assert "kept the rest waiting 8 s (DIST_TIMEOUT)" in failure(job)
    finally:
        hung.kill()


def test_a_full_disk_leaves_earlier_checkpoints_whole(tmp_path, out):
    out.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", out]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("cannot mount a small disk")
    try:
        wide = ("TOY.WIDTH", 5000)  # Two checkpoints fit, and the third does not.
        output = failure(Ranks(TOY, out, *wide, count=2))
        assert output.count("error: Cannot write") == 1 and "No space left" in output
        assert newest(out)["step"] == 12 and len(checkpoint_names(out)) == 2
        subprocess.run(["mount", "-o", "remount,size=8m", out], check=True)
        Ranks(TOY, out, *wide, count=2).succeed()
        Ranks(TOY, tmp_path / "roomy", *wide, count=2).succeed()
        assert_same_state(out, tmp_path / "roomy")
    finally:
        subprocess.run(["umount", "--lazy", out], check=True)


@pytest.mark.parametrize("video", ["train_17.mp4", "val_7.mp4"])
def test_a_dead_loader_worker_names_its_file(out, inject, video):
    inject(f"read {video} 0 SIGKILL")
    job = Ranks(TOY, out, "DATA_LOADER.NUM_WORKERS", 2)
    assert f"A loader worker died while reading {video}" in failure(job)


def test_a_hung_loader_worker_names_its_file_and_is_ended(out, inject):
    inject("read train_17.mp4 0 hang")
    job = Ranks(TOY, out, *WORKERS, "DATA_LOADER.TIMEOUT", 4)
    rank = psutil.Process(job.processes[0].pid)
    wait_for(rank.children)
    workers = rank.children()
    assert "The loader hangs on: train_17.mp4" in failure(job)
    assert not any(worker.is_running() for worker in workers)


@pytest.mark.parametrize(
    ("started", "message"),
    [([0, 2], "rank 1 did not join within 5 s"), ([1, 2], "Shard 0 did not answer at 127.0.0.1")],
)
def test_a_shard_that_never_joins(out, started, message):
    assert message in failure(Ranks(TOY, out, "DIST_TIMEOUT", 5, count=3, shards=3, only=started))


@pytest.mark.parametrize(
    ("own", "message"),
    [
        (["SOLVER.BASE_LR", 0.5], "Shard 1 has another config than shard 0: SOLVER.BASE_LR is 0.5"),
        (["DATA.PATH_TO_DATA_DIR", "{lists}"], "Shard 1 has another train list"),
    ],
)
def test_shards_that_differ(tmp_path, out, own, message):
    for folder, labels in (("first", "0 1 0 1"), ("second", "0 1 1 0")):
        (tmp_path / folder).mkdir()
        for number, label in enumerate(labels.split()):
            (tmp_path / folder / f"{number}.mp4").touch()
            with open(tmp_path / folder / "train.csv", "a") as file:
                print(f"{number}.mp4", label, file=file)
    options = ["TRAIN.DATASET", "kinetics", "DATA.PATH_TO_DATA_DIR", tmp_path / "first"]
    options += ["TRAIN.BATCH_SIZE", 2, "TRAIN.EVAL_PERIOD", 0, "TEST.ENABLE", False]
    own = [str(word).format(lists=tmp_path / "second") for word in own]
    assert message in failure(Ranks(TOY, out, *options, count=2, shards=2, per_shard={1: own}))


def test_a_second_job_in_the_same_folder_is_refused(out):
    first = Ranks(TOY, out, "TOY.DELAY", 0.05, "SOLVER.MAX_EPOCH", 10_000)
    wait_for((out / "metrics.jsonl").exists)
    output = failure(Ranks(TOY, out, count=2))
    os.kill(first.processes[0].pid, signal.SIGTERM)
    assert output.count(f"Another job (process {first.processes[0].pid} on") == 1
    assert first.wait(DEADLINE) == [143]


def test_machines_need_no_shared_folder(tmp_path, out, inject, two_ranks):
    elsewhere = {1: ["OUTPUT_DIR", tmp_path / "elsewhere"]}
    options = {"count": 2, "shards": 2, "per_shard": elsewhere}
    inject("step 9 1 SIGUSR1")
    assert Ranks(TOY, out, "TRAIN.BATCH_SIZE", 3, **options).wait(DEADLINE) == [138, 138]
    Ranks(TOY, out, "TRAIN.BATCH_SIZE", 3, **options).succeed()
    assert_same_state(out, two_ranks)
    assert not (tmp_path / "elsewhere").exists()
