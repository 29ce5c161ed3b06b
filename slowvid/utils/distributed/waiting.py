"""Measuring how long this rank waits in collectives, so that a slow rank can be identified."""

import contextlib
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


class _HostEvent:
    """A point in time on the CPU, with the interface of `torch.cuda.Event`."""

    def __init__(self) -> None:
        self._seconds = time.perf_counter()

    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        pass

    def elapsed_time(self, end: "_HostEvent") -> float:
        return 1000 * (end._seconds - self._seconds)


# The start and end events of the waits that are not yet counted in `_seconds`.
_spans: deque[tuple[Any, Any]] = deque()
_seconds = 0.0


@contextlib.contextmanager
def for_other_ranks() -> Iterator[None]:
    """Count the time of the `with` block, which holds a collective, as waiting."""
    if torch.compiler.is_compiling() or not dist.is_initialized():
        yield
        return
    start = _now()
    yield
    _end_wait(start)


def backward(loss: Tensor, inputs: list[Any] | None) -> None:
    """Back-propagate, and count the time after the last gradient, when DDP waits, as waiting."""
    starts: list[Any] = []
    if dist.is_initialized():
        # Queued callbacks run after the last gradient. DDP waits in a callback that is queued
        # later, so this callback marks the start of the wait.
        queue = torch.autograd.Variable._execution_engine.queue_callback
        loss.register_hook(lambda _: queue(lambda: starts.append(_now())))
    loss.backward(inputs=inputs)
    for start in starts:
        _end_wait(start)


def seconds_so_far() -> float:
    """Return this rank's total waiting time. This waits for the GPU, so call it only to log."""
    for _, end in _spans:
        end.synchronize()
    _add_finished_spans()
    return _seconds


def _now() -> Any:
    """Return an event for this moment. On a GPU the stream waits, while the CPU runs ahead."""
    if not torch.cuda.is_initialized():
        return _HostEvent()
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


def _end_wait(start: Any) -> None:
    _spans.append((start, _now()))
    _add_finished_spans()


def _add_finished_spans() -> None:
    global _seconds
    while _spans and _spans[0][1].query():
        start, end = _spans.popleft()
        _seconds += start.elapsed_time(end) / 1000
