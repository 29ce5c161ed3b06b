"""Appending to log files, also in object storage.

An object cannot be appended to, only uploaded again. So what is appended to an object is buffered,
and uploaded in batches.
"""

import contextlib
import os
import sys
import time

from slowvid.utils.errors import StoreError
from slowvid.utils.files import is_store, pathmgr
from slowvid.utils.stores.client import bucket_of

_SECONDS_BETWEEN_BATCHES = 60
# Uploading a long log, or waiting for storage that is down, takes at most about this share of time.
_SHARE_OF_TIME = 0.05


class GrowingFile:
    """An append-only file. A local file is written at once, and an object in batches."""

    def __init__(self, path: str) -> None:
        self.path, self._pid = path, os.getpid()
        self._next_upload_time = time.monotonic()

    def append(self, data: bytes) -> None:
        if not is_store(self.path):
            with pathmgr.open(self.path, "ab") as file:
                file.write(data)
        elif self._pid == os.getpid():  # A forked worker would write over its parent's lines.
            _pending.setdefault(self, bytearray()).extend(data)
            if time.monotonic() >= self._next_upload_time:
                with contextlib.suppress(StoreError):  # The next save reports it, between steps.
                    self.send()

    def send(self) -> None:
        """Upload what has been appended since the last upload."""
        if self not in _pending:
            return
        start_time, bucket = time.monotonic(), bucket_of(self.path)
        _failing_buckets.add(bucket)  # It stays there if the upload raises an error.
        try:
            with pathmgr.open(self.path, "ab") as file:
                file.write(_pending[self])
            del _pending[self]
            _failing_buckets.remove(bucket)
        finally:
            now = time.monotonic()
            pause = max(_SECONDS_BETWEEN_BATCHES, (now - start_time) / _SHARE_OF_TIME)
            self._next_upload_time = now + pause

    def close(self) -> None:
        """Upload the rest.

        If an exception is already in flight, an upload error does not replace it, and storage that
        is known to be down is not waited for again.
        """
        try:
            if not sys.exception():
                self.send()
            elif bucket_of(self.path) not in _failing_buckets:
                with contextlib.suppress(StoreError):
                    self.send()
        finally:
            _pending.pop(self, None)


# The bytes of each file that are waiting to be uploaded.
_pending: dict[GrowingFile, bytearray] = {}
# The buckets whose last upload failed.
_failing_buckets: set[str] = set()


def send_pending() -> None:
    """Upload all logs. Call this before a checkpoint, so a resume finds all earlier records."""
    for file in list(_pending):
        file.send()
