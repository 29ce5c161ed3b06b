"""A size-limited disk cache of bytes from object storage. It changes speed, not results.

A key's hash assigns it to one of many small subfolders, called shards, and a full shard drops its
oldest files. So any number of processes keep to the limit without a lock or an index. fsspec's own
caches have no size limit.
"""

import contextlib
import functools
import hashlib
import math
import os
import re
import shutil
import zlib

from slowvid.utils.errors import UserError

_SHARD_BYTES = 16 << 20
_DISK_BLOCK = 4096


class DiskCache:
    """Maps text keys to bytes in `folder`, in at most `limit` bytes. A limit of 0 turns it off."""

    def __init__(self, folder: str, limit: int) -> None:
        self._folder, self._num_shards = folder, math.ceil(limit / _SHARD_BYTES)
        self._shard_bytes = limit // max(self._num_shards, 1)
        if limit:
            os.makedirs(folder, mode=0o700, exist_ok=True)
            for name in os.listdir(folder):
                if name.isdigit() and int(name) >= self._num_shards:  # The limit was higher.
                    shutil.rmtree(os.path.join(folder, name), ignore_errors=True)

    @staticmethod
    def from_environment() -> "DiskCache":
        """Return this machine's cache. It is not set in the config, which all machines share."""
        home = os.environ.get("SLOWVID_STORE_CACHE_DIR") or cache_home()
        return _cache_for(home, os.environ.get("SLOWVID_STORE_CACHE_GB") or "0")

    @property
    def is_enabled(self) -> bool:
        return self._num_shards > 0

    def get(self, key: str) -> bytes | None:
        """Return the bytes under `key`, or None if they are absent or damaged."""
        if self._num_shards:
            with contextlib.suppress(OSError), open(self._path(key), "rb") as file:
                stored_checksum, data = file.read(4), file.read()
                # Another process may be writing the file, or have been killed while it did.
                if stored_checksum == _checksum(key, data) and data:
                    return data
        return None

    def put(self, key: str, data: bytes) -> None:
        """Store bytes, dropping the shard's oldest files to make room. Failures are ignored."""
        if not self._num_shards:
            return
        content = _checksum(key, data) + data
        room = self._shard_bytes - _size_on_disk(len(content))
        if room < 0:
            return
        path = self._path(key)
        shard = os.path.dirname(path)
        with contextlib.suppress(OSError):  # Such as a full disk, or a file that was just dropped.
            os.makedirs(shard, exist_ok=True)
            make_room(shard, room)
            with open(path, "wb") as file:
                file.write(content)

    def _path(self, key: str) -> str:
        name = hashlib.blake2b(key.encode(), digest_size=16).hexdigest()
        return os.path.join(self._folder, str(int(name, 16) % self._num_shards), name)


def make_room(folder: str, max_bytes: int, pattern: str = ".*") -> None:
    """Delete the oldest files whose names match `pattern`, until the rest take `max_bytes`."""
    files = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if not re.fullmatch(pattern, entry.name):
                continue
            with contextlib.suppress(FileNotFoundError):  # Another process has just dropped it.
                files.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    for _, size, path in sorted(files, reverse=True):
        max_bytes -= _size_on_disk(size)
        if max_bytes < 0:
            with contextlib.suppress(FileNotFoundError):
                os.remove(path)


def cache_home() -> str:
    """Return slowvid's folder in the user's cache, which is ~/.cache/slowvid by default."""
    return os.path.join(
        os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "slowvid"
    )


@functools.cache
def _cache_for(home: str, gigabytes: str) -> DiskCache:
    """Return the process's one cache for these values of the environment variables."""
    try:
        limit = int(float(gigabytes) * 1e9)
    except (ValueError, OverflowError):
        limit = None
    if limit is None or limit < 0:
        raise UserError(f"SLOWVID_STORE_CACHE_GB is {gigabytes!r}; it must be a number, 0 or more.")
    folder = os.path.join(os.path.expanduser(home), "store_blocks")
    try:
        return DiskCache(folder, limit)
    except OSError as error:
        raise UserError(
            f"Cannot write to {folder}: {error.strerror}. Set SLOWVID_STORE_CACHE_DIR."
        ) from None


def _checksum(key: str, data: bytes) -> bytes:
    """Return a 4-byte checksum. It covers the key too, so that no block can pass for another."""
    return zlib.crc32(data, zlib.crc32(key.encode())).to_bytes(4)


def _size_on_disk(size: int) -> int:
    return math.ceil(size / _DISK_BLOCK) * _DISK_BLOCK
