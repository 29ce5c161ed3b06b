"""Decoding in background threads, so that the next batch is ready when the network needs it."""

import atexit
import contextlib
import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")

# When no item has come for this long, a batch that is not full is handed over. So a slow or hung
# decoder does not hold back the results of the videos before it.
_STALL_SECONDS = 3
_POLL_SECONDS = 0.05


class _End(NamedTuple):
    """A stream's last message, with the exception that ended the stream, if any."""

    error: BaseException | None


def batches_ahead(
    streams: Sequence[Iterator[T]],
    batch_size: int,
    size_of: Callable[[T], int] = lambda item: 1,
    items_ahead: int = 1,
    interrupt: Callable[[], None] = lambda: None,
) -> Generator[list[T], None, None]:
    """Read each stream in a thread of its own, and yield the items in batches.

    The streams give one item each in turn, so the order does not depend on their speed. If a stream
    raises an exception, it is raised here after the items before it.

    Args:
        streams: Iterators, such as over decoded windows.
        batch_size: A batch ends when another item like its last would take it over this size.
        size_of: An item's size, such as its number of views.
        items_ahead: How many items of each stream may wait in memory.
        interrupt: Called when the caller stops early, to wake any stream that waits for a decoder.
    """
    with contextlib.ExitStack() as cleanup:
        readers: deque[_Reader[T]] = deque()
        for stream in streams:
            readers.append(_Reader(stream, items_ahead, interrupt))
            cleanup.callback(readers[-1].stop)
        batch: list[T] = []
        size = 0
        while readers:
            try:
                message = readers[0].queue.get(timeout=_STALL_SECONDS if batch else None)
            except queue.Empty:
                yield batch
                batch, size = [], 0
                continue
            if isinstance(message, _End):
                readers.popleft()
                if message.error is not None:
                    if batch:
                        yield batch
                    raise message.error
                continue
            readers.rotate(-1)
            batch.append(message)
            size += size_of(message)
            # Items without a size do not wait for a batch of their own.
            if size == 0 or size + size_of(message) > batch_size:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch


def read_ahead(
    stream: Iterator[T], items_ahead: int = 1, interrupt: Callable[[], None] = lambda: None
) -> Generator[T, None, None]:
    """Yield a stream's items, which a thread reads in advance. See `batches_ahead`."""
    batches = batches_ahead([stream], 1, items_ahead=items_ahead, interrupt=interrupt)
    with contextlib.closing(batches):
        for [item] in batches:
            yield item


class _Reader(Generic[T]):
    """A thread that puts a stream's items, and then an `_End`, into a bounded queue."""

    def __init__(self, stream: Iterator[T], capacity: int, interrupt: Callable[[], None]) -> None:
        self.queue: queue.Queue[T | _End] = queue.Queue(capacity)
        self._interrupt = interrupt
        self._is_stopped = False
        self._thread = threading.Thread(target=self._read, args=(stream,), daemon=True)
        self._thread.start()
        # Python may abort if it exits while a thread is inside torch or FFmpeg.
        atexit.register(self.stop)

    def stop(self) -> None:
        """End the thread, and wait for it."""
        atexit.unregister(self.stop)
        self._is_stopped = True
        # The garbage collector may call this in the thread itself.
        while self._thread.is_alive() and self._thread is not threading.current_thread():
            with contextlib.suppress(queue.Empty):
                self.queue.get_nowait()  # The thread may be waiting for room.
            self._thread.join(_POLL_SECONDS)
            if self._thread.is_alive():
                self._interrupt()

    def _read(self, stream: Iterator[T]) -> None:
        try:
            for item in stream:
                self.queue.put(item)
                if self._is_stopped:
                    break
            if isinstance(stream, Generator):
                stream.close()
            self.queue.put(_End(None))
        except BaseException as error:
            self.queue.put(_End(error))
