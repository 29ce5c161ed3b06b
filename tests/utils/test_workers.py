import gc
import multiprocessing
import os
import signal
import time
import weakref

import numpy as np
import pytest

from slowvid.datasets import DecodeError
from slowvid.utils.workers import WorkerFailure, WorkerPool


def act(path, heartbeat):
    if path == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if path == "exit":
        os._exit(3)
    if path == "hang":
        time.sleep(600)
    if path == "long":
        for _ in range(60):
            time.sleep(0.05)
            heartbeat()
    if path == "announced":
        heartbeat(grace=60)
        time.sleep(2.5)
        return "DONE"
    if path == "huge":
        raise MemoryError
    if path == "bad":
        raise DecodeError("bad: the cause.")
    return {"long": "LONG", "a": "A", "b": "B"}[path]


@pytest.mark.parametrize("workers", [1, 3])
def test_a_crash_costs_only_its_own_video(workers):
    results = dict(WorkerPool(act, 60, workers).imap(["crash", "a", "exit", "bad", "huge", "b"]))
    assert results.pop("crash").cause.startswith("the decoder crashed (Killed")
    assert results == {
        "a": "A",
        "b": "B",
        "bad": WorkerFailure("the cause."),
        "huge": WorkerFailure("there is not enough memory for it."),
        "exit": WorkerFailure("the decoder crashed (exit status 3)."),
    }


def test_a_hang_is_ended_but_a_long_video_is_not():
    results = dict(WorkerPool(act, timeout=2, workers=3).imap(["hang", "long", "announced", "a"]))
    assert "hung" in results.pop("hang").cause
    assert results == {"long": "LONG", "announced": "DONE", "a": "A"}


def test_a_bug_is_raised_and_leaves_no_process():
    before = set(multiprocessing.active_children())
    with pytest.raises(KeyError, match="unknown"):
        list(WorkerPool(act, timeout=60, workers=2).imap(["hang", "unknown"]))
    assert set(multiprocessing.active_children()) <= before


def in_parts(path, heartbeat):
    yield np.arange(1_000_000), np.zeros(0)
    yield act(path, heartbeat)


def test_parts_arrive_as_they_are_made_and_survive_what_follows():
    before = set(multiprocessing.active_children())
    with WorkerPool(in_parts, timeout=60) as pool:
        parts = pool.stream("crash")
        numbers, nothing = next(parts)
        assert (numbers == np.arange(1_000_000)).all() and nothing.size == 0
        with pytest.raises(DecodeError, match="crash: the decoder crashed"):
            next(parts)
        next(pool.stream("hang"))  # Left unfinished.
        assert [list(pool.stream(path))[1:] for path in "ab"] == [["A"], ["B"]]
    assert set(multiprocessing.active_children()) <= before


def test_a_forked_worker_does_not_free_its_parents_garbage():
    """Garbage can hold CUDA tensors, and freeing one after a fork aborts the process."""

    class Garbage:
        pass

    def survives_a_collection(path, heartbeat):
        gc.collect()
        yield reference() is not None

    gc.disable()
    try:
        garbage = Garbage()
        garbage.cycle, reference = garbage, weakref.ref(garbage)
        del garbage
        with WorkerPool(survives_a_collection, timeout=60) as pool:
            assert list(pool.stream("a")) == [True]
    finally:
        gc.enable()
    gc.collect()
    assert reference() is None  # The parent still frees it.
