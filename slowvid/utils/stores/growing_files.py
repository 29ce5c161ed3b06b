"""Logs. An object cannot be added to, only written anew, so in a store they grow in batches."""

import contextlib
import os
import sys
import time

from slowvid.utils.errors import StoreError
from slowvid.utils.files import is_store, pathmgr
from slowvid.utils.stores.client import bucket_of

_SECONDS_BETWEEN_BATCHES = 60
# A long log, or a store that is down, takes at most about this share of the time.
_SHARE_OF_TIME = 0.05


class GrowingFile:
    def __init__(self, path: str) -> None:
        self.path, self._process = path, os.getpid()
        self._due = time.monotonic()

    def append(self, data: bytes) -> None:
        if not is_store(self.path):
            with pathmgr.open(self.path, "ab") as file:
                file.write(data)
        elif self._process == os.getpid():  # A forked worker would write over its parent's lines.
            _pending.setdefault(self, bytearray()).extend(data)
            if time.monotonic() >= self._due:
                with contextlib.suppress(StoreError):  # The next save reports it, between steps.
                    self.send()

    def send(self) -> None:
        if self in _pending:
            began = time.monotonic()
            _down.add(bucket := bucket_of(self.path))
            try:
                with pathmgr.open(self.path, "ab") as file:
                    file.write(_pending[self])
                del _pending[self]
                _down.remove(bucket)
            finally:
                now = time.monotonic()
                self._due = now + max(_SECONDS_BETWEEN_BATCHES, (now - began) / _SHARE_OF_TIME)

    def close(self) -> None:
        """Send the rest. A job that is failing keeps its own error, and does not wait again."""
        try:
            if not sys.exception():
                self.send()
            elif bucket_of(self.path) not in _down:
                with contextlib.suppress(StoreError):
                    self.send()
        finally:
            _pending.pop(self, None)


_pending: dict[GrowingFile, bytearray] = {}
# The buckets that did not take their last batch.
_down: set[str] = set()


def send_pending() -> None:
    """Call this before a save, so that a resume finds the records of every step before it."""
    for file in list(_pending):
        file.send()
