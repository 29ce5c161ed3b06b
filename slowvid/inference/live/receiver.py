"""Keeping up with a live source while the model works: dropping windows, and reconnecting."""

import contextlib
import logging
import math
import threading
import time
from collections import deque
from collections.abc import Sequence
from typing import Self

from slowvid.datasets.sampling.windows import WindowViews
from slowvid.inference.live.reading import LiveDecoder, LiveWindow
from slowvid.utils.errors import DecodeError, UserError
from slowvid.utils.workers import WorkerPool

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 0.5
_POLL_SECONDS = 0.1


class WindowQueue:
    """A queue between two threads that holds at most one window, and any breaks, which are None.

    While a window is queued, `put` blocks. Once the model has been busy with one batch for
    `patience` seconds, the new window replaces the queued one, which counts as `skipped`.

    Args:
        patience: In seconds.
        changed: The condition of all queues that feed one model, as `take_batch` needs it.
    """

    def __init__(self, patience: float, changed: threading.Condition) -> None:
        self.patience = patience
        self.skipped = 0
        self.is_closed = False
        self._items: deque[WindowViews | None] = deque()
        # When the model took its current batch. Infinite while the model is idle.
        self._busy_since = math.inf
        self._changed = changed

    @property
    def is_finished(self) -> bool:
        """Whether the queue is closed, and everything has been taken from it."""
        with self._changed:
            return self.is_closed and not self._items

    def put(self, item: WindowViews | None) -> None:
        """Add a window, or None for a break."""
        with self._changed:
            while item is not None and self._holds_a_window() and not self.is_closed:
                patience_left = self._busy_since + self.patience - time.monotonic()
                if patience_left > 0:
                    self._changed.wait(min(patience_left, _POLL_SECONDS))
                else:
                    # Drop the queued window, and keep the breaks.
                    self._items = deque(queued for queued in self._items if queued is None)
                    self.skipped += 1
            self._items.append(item)
            self._changed.notify_all()

    def close(self) -> None:
        """Say that the source has ended, and stop `put` from blocking."""
        with self._changed:
            self.is_closed = True
            self._changed.notify_all()

    def _holds_a_window(self) -> bool:
        return any(queued is not None for queued in self._items)


def take_batch(queues: Sequence[WindowQueue]) -> dict[int, WindowViews | None]:
    """Take the next item of every queue that has one, by the queue's index.

    It never waits for a slow queue while another has an item. If all are empty, it waits briefly
    and may return nothing. The model counts as busy until this is called again.
    """
    changed = queues[0]._changed
    with changed:
        for queue in queues:
            queue._busy_since = math.inf
        changed.wait_for(lambda: any(queue._items for queue in queues), _POLL_SECONDS)
        batch = {
            index: queue._items.popleft() for index, queue in enumerate(queues) if queue._items
        }
        if batch:
            for queue in queues:
                queue._busy_since = time.monotonic()
            changed.notify_all()
        return batch


class Receiver:
    """Delivers a live source's windows, with times that count from its very first frame.

    A worker process decodes. A thread queues the worker's windows, and reconnects when the source
    is lost. Use this as a context manager, which starts and ends both.

    Args:
        decoder: What the worker runs for each connection.
        timeout: The seconds without a frame after which the source is given up.
        changed: As for `WindowQueue`.
        may_skip: Drop windows when the model lags, instead of falling behind.

    Attributes:
        queue: Gets the windows, and None for each break. It is closed when the source has ended.
        error: Why the source was given up, if it was. It is set before the queue is closed.
    """

    def __init__(
        self,
        decoder: LiveDecoder,
        timeout: float,
        changed: threading.Condition,
        may_skip: bool = True,
    ) -> None:
        self.source = decoder.source
        self.timeout = timeout
        # A model that needs no longer than a stride for a batch catches up by itself.
        self.queue = WindowQueue(decoder.stride if may_skip else math.inf, changed)
        self._decoder = WorkerPool(decoder, timeout)
        self._thread = threading.Thread(target=self._receive, daemon=True)
        self.error: Exception | None = None
        self._latest_window: LiveWindow | None = None
        # When the latest window's segment starts, in seconds from the very first frame.
        self._segment_start = 0.0
        self._is_in_segment = False
        # So that a reason for reconnecting is logged once, and not at each attempt.
        self._logged_error = ""

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Disconnect, and end the worker and the thread."""
        self.queue.close()
        while True:  # The thread may be starting another worker, so kill until the thread ends.
            self._thread.join(_POLL_SECONDS)
            self._decoder.close()
            if not self._thread.is_alive():
                return

    def _receive(self) -> None:
        """In the thread: connect again and again, until the source has ended or is given up."""
        self._last_received = time.monotonic()
        with contextlib.closing(self.queue):
            try:
                while not self.queue.is_closed:
                    has_ended = self._read_one_connection()
                    if has_ended:
                        return
                    time.sleep(_RETRY_SECONDS)
            except Exception as error:
                self.error = error

    def _read_one_connection(self) -> bool:
        """Return True if the source has ended, and False if it was lost and may come back."""
        try:
            for window in self._decoder.stream(self.source.name):
                if window is None:
                    self._end_segment()
                else:
                    self._queue_window(window)
                # A segment's end counts too, because the stride may be longer than the timeout.
                self._last_received = time.monotonic()
            return True
        except UserError as error:
            if not self._should_reconnect(error):
                raise
            if time.monotonic() - self._last_received >= self.timeout:
                raise UserError(f"{error} Gave up after {self.timeout:g} s (--timeout).") from None
            if str(error) != self._logged_error:
                logger.warning(f"{error} Trying again.")
                self._logged_error = str(error)
            self._end_segment()
            return False

    def _should_reconnect(self, error: UserError) -> bool:
        if self.queue.is_closed or not self.source.can_reconnect:
            return False
        if self._latest_window is None:
            # Before the first window, any other error means that the address is wrong.
            return isinstance(error, DecodeError)
        return not self._latest_window.is_file

    def _end_segment(self) -> None:
        if self._is_in_segment:
            self.queue.put(None)
        self._is_in_segment = False

    def _queue_window(self, window: LiveWindow) -> None:
        previous = self._latest_window
        if not self._is_in_segment and previous is not None:
            # The new timestamps say nothing about the length of the outage, but the clock does.
            elapsed = window.segment_began - previous.segment_began
            self._segment_start += max(elapsed, previous.views.end)
            logger.warning(f"{self.source.name}: going on at {self._segment_start:.1f} s.")
        self._is_in_segment = True
        if window.is_file:
            self.queue.patience = math.inf  # A file can wait for the model.
        self._latest_window = window
        self._logged_error = ""
        self.queue.put(window.views.later_by(self._segment_start))
