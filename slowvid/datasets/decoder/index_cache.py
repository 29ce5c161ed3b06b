"""A per-process cache of the indexes of video files. It changes speed, but never results."""

import os
import threading
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from slowvid.datasets.decoder.packet_table import PacketTable
from slowvid.datasets.decoder.restarts import Restarts
from slowvid.datasets.decoder.video import Timing

_BYTES_BESIDE_ARRAYS = 1200


class VideoIndex(NamedTuple):
    """What is needed to read any frame of a file without decoding from its start."""

    #: None where the packets do not tell which frame each holds.
    table: PacketTable | None
    #: None until someone needs it, if the whole file must be decoded to count its frames.
    timing: Timing | None
    #: The key frames found by decoding the whole file. Only files without a table have them.
    restarts: Restarts | None = None

    @property
    def nbytes(self) -> int:
        fields = (*(self.table or ()), *(self.timing or ()), *(self.restarts or ()))
        arrays = [field for field in fields if isinstance(field, np.ndarray)]
        return _BYTES_BESIDE_ARRAYS + sum(array.nbytes for array in arrays)


def file_version(path: str) -> tuple[int, ...]:
    """Return a key that changes when the file does."""
    status = os.stat(path)
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class IndexCache:
    """A thread-safe LRU cache of indexes that holds at most `max_bytes`."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.clear()
        # Another thread may hold the lock at the moment of a fork.
        os.register_at_fork(after_in_child=self.clear)

    def clear(self) -> None:
        self.lock = threading.Lock()
        self.entries: LRUCache[object, VideoIndex] = LRUCache(
            self.max_bytes, getsizeof=lambda index: index.nbytes
        )

    def get(self, key: object) -> VideoIndex | None:
        with self.lock:
            return self.entries.get(key)

    def put(self, key: object, index: VideoIndex) -> None:
        if index.nbytes <= self.max_bytes:
            with self.lock:
                self.entries[key] = index


INDEX_CACHE = IndexCache(max_bytes=64 << 20)
