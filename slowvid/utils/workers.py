"""Running a function on many videos, in processes that may crash or hang."""

import contextlib
import multiprocessing
import os
import pickle
import signal
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np
import torch
from tqdm import tqdm

from slowvid.utils.errors import DecodeError, without_secrets
from slowvid.utils.forking import garbage_frozen
from slowvid.utils.stores import client

T = TypeVar("T")


class WorkerHeartbeat(Protocol):
    def __call__(self, grace: float = 0) -> None:
        """Show that work goes on. The next beat may take `grace` seconds longer than usual."""


class WorkerFailure(NamedTuple):
    cause: str


class _Part(NamedTuple):
    """One of the things that a function yields."""

    item: Any


def map_isolated(
    function: Callable[[str, WorkerHeartbeat], T],
    paths: Sequence[str],
    workers: int,
    timeout: float,
    start_method: str | None = None,
) -> Iterator[tuple[str, T | WorkerFailure]]:
    """Yield each path with `function(path, heartbeat)`, as they finish, under a progress bar.

    A `DecodeError`, a lack of memory, a dead process, or `timeout` seconds without a heartbeat give
    a `WorkerFailure`. Any other exception is raised here.
    """
    waiting = iter(paths)
    context = multiprocessing.get_context(start_method)
    first_paths = zip(range(workers), waiting, strict=False)
    busy = [_Worker(context, number, function, path) for number, path in first_paths]
    try:
        with tqdm(total=len(paths), unit="video", disable=None, leave=False) as bar:
            while busy:
                wait([worker.pipe for worker in busy], min(timeout, 1))
                for worker in list(busy):
                    if not worker.has_result(timeout):
                        continue
                    finished = worker.path, worker.result(timeout)
                    if (path := next(waiting, None)) is None:
                        worker.stop()
                        busy.remove(worker)
                    else:
                        worker.start(path)
                    bar.update()
                    yield finished
    finally:
        for worker in busy:
            worker.stop()


class Isolated(Generic[T]):
    """A generator function that runs in a process of its own, on one video after another.

    The process is forked, which is quick, so like a loader's worker it must not use a GPU.
    """

    def __init__(
        self, function: Callable[[str, WorkerHeartbeat], Iterator[T]], timeout: float
    ) -> None:
        self.function, self.timeout = function, timeout
        self._worker: _Worker | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._worker:
            self._worker.stop()

    def __call__(self, path: str) -> Iterator[T]:
        """Yield what the function does. What `map_isolated` calls a failure is a `DecodeError`."""
        if worker := self._worker:
            worker.start(path)
        else:
            worker = _Worker(multiprocessing.get_context("fork"), 0, self.function, path)
            self._worker = worker
        while True:
            while not worker.has_result(self.timeout):
                worker.pipe.poll(min(self.timeout, 1))
            if not isinstance(result := worker.result(self.timeout), _Part):
                break
            yield result.item
        if isinstance(result, WorkerFailure):
            raise DecodeError(f"{path}: {result.cause}")


def worker_number() -> int:
    """Inside `map_isolated`'s function: which of the workers this is, from 0."""
    return int(multiprocessing.current_process().name)


class _Worker:
    def __init__(
        self, context: Any, number: int, function: Callable[[str, WorkerHeartbeat], Any], path: str
    ) -> None:
        self.context, self.number, self.function = context, number, function
        self.last_beat = multiprocessing.RawValue("d")
        self.is_busy = False
        self._spawn()
        self.start(path)

    def start(self, path: str) -> None:
        if self.is_busy:  # With a video whose other parts nobody wanted.
            self.stop()
        if not self.process.is_alive():
            self._spawn()
        self.path, self.is_busy = path, True
        self.last_beat.value = time.monotonic()
        self.pipe.send(path)

    def has_result(self, timeout: float) -> bool:
        return self.pipe.poll() or time.monotonic() - self.last_beat.value > timeout

    def result(self, timeout: float) -> Any:
        if not self.pipe.poll():
            self.stop()
            return WorkerFailure(f"the decoder hung: no frame for {timeout:g} s.")
        try:
            result = _receive(self.pipe)
        except (EOFError, OSError):
            self.process.join()
            code = self.process.exitcode or 0
            how = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            return WorkerFailure(f"the decoder crashed ({how}).")
        self.is_busy = isinstance(result, _Part)
        # It may have waited long for us to take this.
        self.last_beat.value = max(self.last_beat.value, time.monotonic())
        if isinstance(result, Exception):
            raise result
        return result

    def stop(self) -> None:
        self.process.kill()
        self.process.join()

    def _spawn(self) -> None:
        self.pipe, theirs = multiprocessing.Pipe()
        arguments = (self.function, theirs, self.pipe, self.last_beat)
        self.process = self.context.Process(None, _serve, str(self.number), arguments, daemon=True)
        with garbage_frozen():
            self.process.start()
        theirs.close()


def _serve(
    function: Callable[[str, WorkerHeartbeat], Any],
    pipe: Connection,
    far_end: Connection,
    last_beat: Any,
) -> None:
    def heartbeat(grace: float = 0) -> None:
        last_beat.value = time.monotonic() + grace

    client.watchers.append(heartbeat)  # A silent store is no hung decoder.
    far_end.close()  # Or sending to a parent that was killed would wait for ever.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    torch.set_num_threads(1)
    parent = multiprocessing.parent_process()
    assert parent is not None
    with contextlib.suppress(EOFError, ConnectionError):
        while parent.sentinel not in wait([pipe, parent.sentinel]):
            for message in _messages(function, pipe.recv(), heartbeat):
                _send(pipe, message)


def _messages(
    function: Callable[[str, WorkerHeartbeat], Any], path: str, heartbeat: WorkerHeartbeat
) -> Iterator[Any]:
    try:
        result = function(path, heartbeat)
        if isinstance(result, Generator):
            yield from map(_Part, result)
            result = None
    except DecodeError as error:
        result = WorkerFailure(str(error).removeprefix(f"{path}: "))
    except MemoryError:
        result = WorkerFailure("there is not enough memory for it.")
    except Exception as error:
        error.add_note(without_secrets(f"While working on {path}."))
        result = error
    yield result


def _send(pipe: Connection, message: Any) -> None:
    """Arrays go as they lie in memory: a video's views can be hundreds of megabytes."""
    arrays: list[pickle.PickleBuffer] = []
    rest = pickle.dumps(message, 5, buffer_callback=arrays.append)
    pipe.send((rest, [array.raw().nbytes for array in arrays]))
    with open(pipe.fileno(), "wb", closefd=False) as stream:
        stream.writelines(array.raw() for array in arrays)


def _receive(pipe: Connection) -> Any:
    rest, sizes = pipe.recv()
    arrays = [np.empty(size, np.uint8).data for size in sizes]
    for unfilled in arrays:
        while unfilled:
            if not (count := os.readv(pipe.fileno(), [unfilled])):
                raise EOFError
            unfilled = unfilled[count:]
    return pickle.loads(rest, buffers=arrays)
