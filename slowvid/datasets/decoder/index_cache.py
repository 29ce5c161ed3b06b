"""What a process remembers of the files that it has read. It changes speed, never results."""

import os
import threading
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from slowvid.datasets.decoder.packet_table import PacketTable
from slowvid.datasets.decoder.restarts import Restarts
from slowvid.datasets.decoder.video import Timing

_BYTES_BESIDE_ARRAYS = 1200


class Index(NamedTuple):
    #: None where the packets do not tell which frame each holds.
    table: PacketTable | None
    #: None until someone needs it, if that takes decoding the whole file.
    timing: Timing | None
    #: What that decoding found.
    restarts: Restarts | None = None

    @property
    def nbytes(self) -> int:
        fields = (*(self.table or ()), *(self.timing or ()), *(self.restarts or ()))
        return _BYTES_BESIDE_ARRAYS + sum(x.nbytes for x in fields if isinstance(x, np.ndarray))


def file_version(path: str) -> tuple[int, ...]:
    """Return a key that changes when the file does."""
    status = os.stat(path)
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class IndexCache:
    """Drops the least recently used beyond `max_bytes`."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.clear()
        # Another thread may hold the lock at the moment of a fork.
        os.register_at_fork(after_in_child=self.clear)

    def clear(self) -> None:
        self.lock = threading.Lock()
        self.entries: LRUCache[object, Index] = LRUCache(self.max_bytes, lambda it: it.nbytes)

    def get(self, key: object) -> Index | None:
        with self.lock:
            return self.entries.get(key)

    def put(self, key: object, index: Index) -> None:
        if index.nbytes <= self.max_bytes:
            with self.lock:
                self.entries[key] = index


INDEX_CACHE = IndexCache(max_bytes=64 << 20)
