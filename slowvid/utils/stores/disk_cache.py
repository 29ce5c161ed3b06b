"""Fetched bytes on a local disk, within a limit. It changes speed, never results.

A key's hash gives it one of many small shelves, and a full shelf drops its oldest files. So any
number of processes keep the limit without a lock or an index. fsspec's own caches have no limit.
"""

import contextlib
import functools
import hashlib
import math
import os
import shutil
import zlib

from slowvid.utils.errors import UserError

_SHELF_BYTES = 16 << 20
_DISK_BLOCK = 4096


class DiskCache:
    def __init__(self, folder: str, limit: int) -> None:
        self._folder, self._num_shelves = folder, math.ceil(limit / _SHELF_BYTES)
        self._shelf_bytes = limit // max(self._num_shelves, 1)
        if limit:
            os.makedirs(folder, mode=0o700, exist_ok=True)
            for name in os.listdir(folder):
                if name.isdigit() and int(name) >= self._num_shelves:  # The limit was higher.
                    shutil.rmtree(os.path.join(folder, name), ignore_errors=True)

    @staticmethod
    def from_environment() -> "DiskCache":
        """A machine's disks are no matter of a run's config, which all machines share."""
        home = os.environ.get("SLOWVID_STORE_CACHE_DIR") or cache_home()
        return _shared(home, os.environ.get("SLOWVID_STORE_CACHE_GB") or "0")

    @property
    def is_enabled(self) -> bool:
        return self._num_shelves > 0

    def get(self, key: str) -> bytes | None:
        if self._num_shelves:
            with contextlib.suppress(OSError), open(self._path(key), "rb") as file:
                stated, data = file.read(4), file.read()
                # Another process may be writing it, or have been killed as it did.
                if stated == _checksum(key, data) and data:
                    return data
        return None

    def put(self, key: str, data: bytes) -> None:
        if not self._num_shelves or (room := self._shelf_bytes - _on_disk(4 + len(data))) < 0:
            return
        path = self._path(key)
        with contextlib.suppress(OSError):  # Such as a full disk, or a file that another dropped.
            os.makedirs(shelf := os.path.dirname(path), exist_ok=True)
            with os.scandir(shelf) as files:
                newest_first = sorted(files, key=lambda file: -file.stat().st_mtime_ns)
            for old in newest_first:
                if (room := room - _on_disk(old.stat().st_size)) < 0:
                    os.remove(old)
            with open(path, "wb") as file:
                file.write(_checksum(key, data) + data)

    def _path(self, key: str) -> str:
        name = hashlib.blake2b(key.encode(), digest_size=16).hexdigest()
        return os.path.join(self._folder, str(int(name, 16) % self._num_shelves), name)


def cache_home() -> str:
    return os.path.join(
        os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "slowvid"
    )


@functools.cache
def _shared(home: str, gigabytes: str) -> DiskCache:
    folder = os.path.join(os.path.expanduser(home), "store_blocks")
    with contextlib.suppress(ValueError, OverflowError):
        if (limit := int(float(gigabytes) * 1e9)) >= 0:
            try:
                return DiskCache(folder, limit)
            except OSError as error:
                raise UserError(
                    f"Cannot write to {folder}: {error.strerror}. Set SLOWVID_STORE_CACHE_DIR."
                ) from None
    raise UserError(f"SLOWVID_STORE_CACHE_GB is {gigabytes!r}, which is no number from 0.")


def _checksum(key: str, data: bytes) -> bytes:
    """It covers the key too, so that a block cannot pass for another."""
    return zlib.crc32(data, zlib.crc32(key.encode())).to_bytes(4)


def _on_disk(size: int) -> int:
    return math.ceil(size / _DISK_BLOCK) * _DISK_BLOCK
