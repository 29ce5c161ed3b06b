"""Keeping up with a live source while the model works: skipping, reconnecting, and true times."""

import contextlib
import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Self

from slowvid.datasets.sampling.windows import WindowViews
from slowvid.inference.live.reading import Connection, Received
from slowvid.utils.errors import DecodeError, UserError
from slowvid.utils.workers import WorkerPool

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 0.5
_POLL_SECONDS = 0.1


class WindowQueue:
    """Holds one window for the model, and the breaks between windows, which are None.

    The next window waits for its turn, until the model has been busy for `patience` seconds. Then
    it takes the place of the one that is held.
    """

    def __init__(self, patience: float) -> None:
        self.patience, self.skipped, self.is_closed = patience, 0, False
        self._held: deque[WindowViews | None] = deque()
        self._busy_since = math.inf
        self._changed = threading.Condition()

    def put(self, item: WindowViews | None) -> None:
        with self._changed:
            while item and (older := next(filter(None, self._held), None)) and not self.is_closed:
                left = self._busy_since + self.patience - time.monotonic()
                if left > 0:
                    self._changed.wait(min(left, _POLL_SECONDS))
                else:
                    self._held = deque(it for it in self._held if it is not older)
                    self.skipped += 1
            self._held.append(item)
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self.is_closed = True
            self._changed.notify_all()

    def take(self, should_stop: Callable[[], object]) -> Iterator[WindowViews | None]:
        while not should_stop():
            with self._changed:
                if not self._held:
                    if self.is_closed:
                        return
                    self._busy_since = math.inf
                    self._changed.wait(_POLL_SECONDS)
                    continue
                item, self._busy_since = self._held.popleft(), time.monotonic()
                self._changed.notify_all()
            yield item


class Receiver:
    """A process decodes, and a thread takes its windows. Times count from the very first frame."""

    def __init__(self, connection: Connection, timeout: float, may_skip: bool = True) -> None:
        self.live, self.timeout = connection.live, timeout
        # A model that needs no longer than a stride catches up by itself.
        self.handover = WindowQueue(connection.spacing[1] if may_skip else math.inf)
        self._decoder = WorkerPool(connection, timeout)
        self._thread = threading.Thread(target=self._receive, daemon=True)
        self._error: Exception | None = None
        self._latest: Received | None = None
        # When the current stretch starts. None between stretches.
        self._offset: float | None = None
        self._latest_offset, self._cause = 0.0, ""

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.handover.close()
        while True:  # The thread may be starting another process.
            self._thread.join(_POLL_SECONDS)
            self._decoder.close()
            if not self._thread.is_alive():
                return

    def windows(self, should_stop: Callable[[], object]) -> Iterator[WindowViews | None]:
        """None marks a break in the video. Raises `UserError` once the source is given up."""
        yield from self.handover.take(should_stop)
        if self._error and not should_stop():
            raise self._error

    def _receive(self) -> None:
        self._heard = time.monotonic()
        with contextlib.closing(self.handover):
            try:
                while not (self.handover.is_closed or self._is_read_to_its_end()):
                    time.sleep(_RETRY_SECONDS)
            except Exception as error:
                self._error = error

    def _is_read_to_its_end(self) -> bool:
        try:
            for received in self._decoder.stream(self.live.name):
                self._hand_over(received)
                self._heard = time.monotonic()  # At a stretch's end too, as windows may be rare.
            return True
        except UserError as error:
            is_passing = self._latest or isinstance(error, DecodeError)
            is_file = self._latest and self._latest.is_file
            if self.handover.is_closed or is_file or not (is_passing and self.live.may_return):
                raise
            if time.monotonic() - self._heard >= self.timeout:
                raise UserError(f"{error} Gave up after {self.timeout:g} s (--timeout).") from None
            if str(error) != self._cause:
                logger.warning(f"{error} Trying again.")
            self._cause = str(error)
            self._hand_over(None)
            return False

    def _hand_over(self, received: Received | None) -> None:
        if received is None:
            if self._offset is not None:
                self.handover.put(None)
            self._offset = None
            return
        if self._offset is None:
            self._offset = 0.0
            if before := self._latest:
                # The new frames' timestamps say nothing of the time away, but our clock does.
                passed = max(received.began - before.began, before.views.end)
                self._offset = self._latest_offset + passed
                logger.warning(f"{self.live.name}: going on at {self._offset:.1f} s.")
        if received.is_file:
            self.handover.patience = math.inf
        self._latest, self._latest_offset, self._cause = received, self._offset, ""
        self.handover.put(received.views.later_by(self._offset))
