"""Running a function on videos in worker processes, so that a decoder may crash or hang."""

import contextlib
import multiprocessing
import os
import pickle
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import torch

from slowvid.utils.errors import DecodeError, without_secrets
from slowvid.utils.forking import garbage_frozen
from slowvid.utils.progress import Progress, position_listeners, report_position
from slowvid.utils.stores import client

# How often a silent worker is checked for a timeout.
_POLL_SECONDS = 1
# Several threads may start workers. A worker that inherited the child's end of another worker's
# pipe would hide that worker's crash.
_START_LOCK = threading.Lock()


class WorkerHeartbeat(Protocol):
    """What a worker calls often, so that a long video is not mistaken for a hung decoder."""

    def __call__(self, grace: float = 0) -> None:
        """Show that work goes on. The next call may come `grace` seconds later than usual."""


def no_heartbeat(grace: float = 0) -> None:
    """Stand in for the heartbeat in a process that nothing watches."""


#: Takes a video's path and a heartbeat. It returns a result, or is a generator of results.
WorkerFunction = Callable[[str, WorkerHeartbeat], Any]


class WorkerFailure(NamedTuple):
    """Takes the place of the result of a video that could not be processed."""

    cause: str


class _Yielded(NamedTuple):
    """A value that a worker's generator yielded. More messages about the same video follow."""

    value: Any


class WorkerPool:
    """Worker processes that apply one function to videos. A worker that dies is replaced.

    A video fails if the function raises `DecodeError` or `MemoryError`, if its process dies, or if
    no heartbeat comes for `timeout` seconds. Any other exception is raised again in the caller.

    Args:
        function: Called in a forked worker as `function(path, heartbeat)`. It must not use a GPU.
        timeout: The longest time between two heartbeats, in seconds.
        workers: The most processes that `imap` starts. `stream` uses one.
    """

    def __init__(self, function: WorkerFunction, timeout: float, workers: int = 1) -> None:
        self._timeout = timeout
        self._workers = [_Worker(function, timeout) for _ in range(workers)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Kill the worker processes. Using the pool again starts new ones."""
        for worker in self._workers:
            worker.stop()

    def imap(self, paths: Sequence[str], title: str = "Reading") -> Iterator[tuple[str, Any]]:
        """Process videos in parallel, show the progress under `title`, and then close the pool.

        Yields:
            Each path with the function's result or a `WorkerFailure`, in order of completion.
        """
        waiting = iter(paths)
        with self, Progress(title, len(paths)) as progress:
            busy = self._workers[: len(paths)]
            for worker in busy:
                worker.start(next(waiting))
            while busy:
                for worker in self._wait_for_messages(busy):
                    path, result = worker.path, worker.receive()
                    next_path = next(waiting, None)
                    if next_path is None:
                        worker.stop()
                        busy.remove(worker)
                    else:
                        worker.start(next_path)
                    progress.advance()
                    yield path, result

    def stream(self, path: str) -> Iterator[Any]:
        """Yield what a generator function yields for one video, as soon as each value is ready.

        The worker stays alive for the next video, until the pool is closed.

        Raises:
            DecodeError: The video failed. The values before the failure have been yielded.
        """
        worker = self._workers[0]
        worker.start(path)
        while True:
            self._wait_for_messages([worker])
            message = worker.receive()
            if isinstance(message, WorkerFailure):
                raise DecodeError(f"{path}: {message.cause}")
            if not isinstance(message, _Yielded):
                return
            yield message.value

    def _wait_for_messages(self, workers: Sequence["_Worker"]) -> list["_Worker"]:
        """Block until some of the workers have sent a message, died or hung, and return those."""
        while True:
            report_position(sum(worker.position.value for worker in workers))
            ready = [worker for worker in workers if worker.can_receive()]
            if ready:
                return ready
            wait([worker.pipe for worker in workers], min(self._timeout, _POLL_SECONDS))


class _Worker:
    """The parent's handle on one worker process, which starts when it gets its first video."""

    def __init__(self, function: WorkerFunction, timeout: float) -> None:
        self._function = function
        self._timeout = timeout
        self._process: Any = None
        self._last_heartbeat = multiprocessing.RawValue("d")
        #: How much of its video the worker has read, from 0 to 1.
        self.position = multiprocessing.RawValue("d")
        self._is_busy = False

    def start(self, path: str) -> None:
        """Give the worker a video."""
        if self._is_busy:  # The caller did not read the previous video to its end.
            self.stop()
        if self._process is None or not self._process.is_alive():
            with _START_LOCK:
                self._start_process()
        self.path = path
        self._is_busy = True
        self.position.value = 0
        self._last_heartbeat.value = time.monotonic()
        self.pipe.send(path)

    def can_receive(self) -> bool:
        """Tell whether `receive` has an answer: a message, a crash or a timeout."""
        return self.pipe.poll() or time.monotonic() - self._last_heartbeat.value > self._timeout

    def receive(self) -> Any:
        """Return the worker's next message, or a `WorkerFailure` if it hung or crashed."""
        if not self.pipe.poll():
            self.stop()
            return WorkerFailure(f"the decoder hung: no frame for {self._timeout:g} s.")
        try:
            message = _receive(self.pipe)
        except (EOFError, OSError):
            self._process.join()
            code = self._process.exitcode or 0
            ending = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            return WorkerFailure(f"the decoder crashed ({ending}).")
        self._is_busy = isinstance(message, _Yielded)
        # The time that the worker spent blocked on the pipe does not count towards its timeout.
        self._last_heartbeat.value = max(self._last_heartbeat.value, time.monotonic())
        if isinstance(message, Exception):
            raise message
        return message

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()

    def _start_process(self) -> None:
        self.pipe, child_end = multiprocessing.Pipe()
        process = multiprocessing.get_context("fork").Process(
            target=_worker_loop,
            args=(self._function, child_end, self.pipe, self._last_heartbeat, self.position),
            daemon=True,
        )
        with garbage_frozen():
            process.start()
        # Assigned only once it runs, because another thread may call `stop`.
        self._process = process
        child_end.close()


def _worker_loop(
    function: WorkerFunction,
    pipe: Connection,
    parent_end: Connection,
    last_heartbeat: Any,
    position: Any,
) -> None:
    """In the worker process: handle one video after another, until the parent is gone."""

    def heartbeat(grace: float = 0) -> None:
        last_heartbeat.value = time.monotonic() + grace

    position_listeners[:] = [lambda fraction: setattr(position, "value", fraction)]
    client.watchers.append(heartbeat)  # Waiting for object storage is not a hung decoder.
    parent_end.close()  # Otherwise, sending to a parent that was killed would block forever.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    torch.set_num_threads(1)
    parent = multiprocessing.parent_process()
    assert parent is not None
    with contextlib.suppress(EOFError, ConnectionError):
        while parent.sentinel not in wait([pipe, parent.sentinel]):
            for message in _messages(function, pipe.recv(), heartbeat):
                _send(pipe, message)


def _messages(function: WorkerFunction, path: str, heartbeat: WorkerHeartbeat) -> Iterator[Any]:
    """Yield any `_Yielded` values of a video, and then its result, failure or exception."""
    try:
        result = function(path, heartbeat)
        if isinstance(result, Generator):
            for value in result:
                yield _Yielded(value)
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
    """Send a message without copying its arrays: a video's views can be hundreds of megabytes."""
    buffers: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(message, protocol=5, buffer_callback=buffers.append)
    pipe.send((pickled, [buffer.raw().nbytes for buffer in buffers]))
    with open(pipe.fileno(), "wb", closefd=False) as stream:
        stream.writelines(buffer.raw() for buffer in buffers)


def _receive(pipe: Connection) -> Any:
    """Read a message that `_send` wrote, filling its arrays straight from the pipe."""
    pickled, sizes = pipe.recv()
    buffers = [np.empty(size, np.uint8).data for size in sizes]
    for unfilled in buffers:
        while unfilled:
            bytes_read = os.readv(pipe.fileno(), [unfilled])
            if not bytes_read:
                raise EOFError
            unfilled = unfilled[bytes_read:]
    return pickle.loads(pickled, buffers=buffers)
