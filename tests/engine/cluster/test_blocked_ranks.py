"""An error on one rank ends a job whose collectives, like NCCL's, never report a lost peer."""

import contextlib
import functools
import os
import signal
import socket
import threading
from datetime import timedelta
from unittest import mock

import pytest
import torch.distributed as dist

from slowvid.utils.distributed import failures
from tests.engine.runs import TOY, assert_same_state, newest, results
from tests.support import Ranks

OPTIONS = ("HOOKS", "[tests.engine.toy.FaultyHook]", "SOLVER.MAX_EPOCH", 2, "TEST.ENABLE", False)
FSDP = ("DIST_STRATEGY", "fsdp")
DEADLINE = 30
slow = pytest.mark.slow


def block_as_nccl_does():
    """Keep the default group's connections open when this rank ends, and make it abortable.

    A peer that waits in one of its collectives then waits until it aborts the group itself.
    """
    init_process_group = dist.init_process_group

    def init(*args, **options):
        before = _sockets()
        init_process_group(*args, **{**options, "timeout": timedelta(hours=1)})
        own_sockets = _sockets() - before
        if os.fork() == 0:  # Its copies of the sockets outlive the rank. The test ends it.
            for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - own_sockets:
                os.closerange(descriptor, descriptor + 1)
            threading.Event().wait(2 * DEADLINE)
            os._exit(0)
        connections = [socket.socket(fileno=os.dup(descriptor)) for descriptor in own_sockets]
        dist.ProcessGroup.abort = lambda group: _stop_receiving(connections)

    dist.init_process_group = init
    dist.destroy_process_group = lambda: None  # gloo would tell its peers.


def _sockets():
    paths = {int(name): f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd")}
    return {
        descriptor
        for descriptor, path in paths.items()
        if os.path.exists(path) and os.readlink(path).startswith("socket:")
    }


def _stop_receiving(connections):
    """This ends the rank's own waiting, and sends nothing to its peers."""
    for connection in connections:
        if not connection.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
            connection.shutdown(socket.SHUT_RD)


def failed_job(out, *options):
    """Run two machines of one rank each until both have failed, and return their output."""
    options = (*options, "TRAIN.BATCH_SIZE", 3)
    job = Ranks(TOY, out, *options, count=2, shards=2, set_up=block_as_nccl_does)
    try:
        assert job.wait(DEADLINE) == [1, 1], job.output
    finally:
        for process in job.processes:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    return job.output


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    @functools.cache
    def run(*options):
        folder = tmp_path_factory.mktemp("undisturbed")
        Ranks(TOY, folder, *options, count=2).succeed()
        return folder

    return run


@pytest.mark.parametrize(
    ("fault", "options", "saved_step"),
    [
        ("step 10 1", (), 9),
        pytest.param("collate 10 1", (), 9, marks=slow),
        pytest.param("after_step 9 1", (), 9, marks=slow),
        pytest.param("train_iter 8 0", (), 8, marks=slow),
        pytest.param("after_eval_step 6 1", (), 6, marks=slow),
        pytest.param("step 10 1", FSDP, 9, marks=slow),
        pytest.param("collate 10 1", FSDP, 9, marks=slow),
    ],
)
def test_all_ranks_save_together(out, inject, undisturbed, fault, options, saved_step):
    options = (*OPTIONS, *options)
    expected = undisturbed(*options)
    inject(f"{fault} raise")
    output = failed_job(out, *options)
    assert f"error: Rank {fault[-1]} failed: ZeroDivisionError: a bug in the task" in output
    assert output.count("Traceback") == 1
    assert newest(out)["step"] == saved_step
    Ranks(TOY, out, *options, count=2).succeed()
    assert_same_state(out, expected)
    assert results(out) == results(expected)


@slow
def test_a_master_that_is_blocked_in_the_gradients_all_reduce_saves_alone(out, inject, undisturbed):
    expected = undisturbed(*OPTIONS)
    inject("step 10 1 bad_backward")
    assert "error: Rank 1 failed: ZeroDivisionError" in failed_job(out, *OPTIONS)
    assert "Rank 1 failed: ZeroDivisionError" in (out / "stdout.log").read_text()
    assert newest(out)["step"] == 9
    Ranks(TOY, out, *OPTIONS, count=2).succeed()
    assert_same_state(out, expected)


@slow
def test_a_rank_that_waits_for_data_is_interrupted(out):
    output = failed_job(out, *OPTIONS, *FSDP, "TOY.STORE_FAILS_AT", 10)
    assert "error: Rank 1 failed: The store is down." in output
    assert newest(out)["step"] == 9


def test_weights_are_not_trusted_if_an_update_waited_for_an_aborted_collective(monkeypatch):
    monkeypatch.setattr(failures, "_UPDATE_SECONDS", 0)
    monitor = failures.FailureMonitor()
    monitor.latest_update = event = mock.Mock(**{"query.return_value": False})
    monitor.device_groups.append(group := mock.Mock())
    assert not monitor.abort_collectives()
    event.query.return_value = True  # The abort has let the update run.
    assert not monitor.abort_collectives() and group.abort.call_count == 1
