"""Reading byte ranges of an object in object storage, without downloading all of it."""

import io
import os

from cachetools import LRUCache

from slowvid.utils.errors import StoreError
from slowvid.utils.stores import client
from slowvid.utils.stores.disk_cache import DiskCache

# A request's latency is as long as the transfer of some megabytes, so smaller blocks gain nothing.
BLOCK_BYTES = 1 << 18
_MAX_BLOCKS_PER_REQUEST = 16
_BLOCKS_IN_MEMORY = 128


class StoredObject:
    """One version of an object, or a folder. Raises `FileNotFoundError` if there is neither."""

    def __init__(self, path: str) -> None:
        metadata = client.info(path)
        self.path, self.size = path, metadata["size"]
        self.is_folder = metadata["type"] == "directory"
        #: Changes when the object does. A folder has none.
        self.version = "" if self.is_folder else client.version(path, metadata)
        self._disk_cache = DiskCache.from_environment()
        self._blocks: LRUCache[int, bytes] = LRUCache(_BLOCKS_IN_MEMORY)
        self._last_fetched = range(-1, -1)

    def read(self, start: int, count: int) -> bytes:
        """Fetch these bytes and no others."""
        stop = min(start + count, self.size)
        if stop <= start:
            return b""
        data = self._disk_cache.get(self._cache_key(start, stop))
        if data is None:
            data = self._fetch(start, stop)
            self._disk_cache.put(self._cache_key(start, stop), data)
        return data

    def open(self) -> "RangeReader":
        """Return a seekable binary file that reads this object."""
        return RangeReader(self)

    def block(self, number: int) -> bytes:
        """Return a block of up to `BLOCK_BYTES`, from memory, the disk cache or the server."""
        if number not in self._blocks:
            data = self._disk_cache.get(
                self._cache_key(number * BLOCK_BYTES, (number + 1) * BLOCK_BYTES)
            )
            self._blocks[number] = self._fetch_from(number) if data is None else data
        return self._blocks[number]

    def _fetch_from(self, first: int) -> bytes:
        """Download and return block `first`. While reads are sequential, the read-ahead doubles."""
        is_sequential = first == self._last_fetched.stop
        count = min(2 * len(self._last_fetched), _MAX_BLOCKS_PER_REQUEST) if is_sequential else 1
        end = first
        while end < first + count and end not in self._blocks:
            end += 1
        self._last_fetched = range(first, end)
        start = first * BLOCK_BYTES
        data = self._fetch(start, min(end * BLOCK_BYTES, self.size))
        for number, offset in enumerate(range(0, len(data), BLOCK_BYTES), first):
            block = data[offset : offset + BLOCK_BYTES]
            self._blocks[number] = block
            block_start = start + offset
            self._disk_cache.put(self._cache_key(block_start, block_start + BLOCK_BYTES), block)
        return self._blocks[first]

    def _fetch(self, start: int, stop: int) -> bytes:
        data = client.get_range(self.path, start, stop)
        # Another version's bytes must never be cached under this version's key.
        if self._disk_cache.is_enabled and client.version(self.path) != self.version:
            raise StoreError(f"{self.path} was replaced while it was read. Run the command again.")
        return data

    def _cache_key(self, start: int, stop: int) -> str:
        return f"{self.version} {start} {min(stop, self.size)}"


class RangeReader(io.RawIOBase):
    """A seekable file that downloads blocks as they are read. A read stops at a block's end."""

    def __init__(self, stored: StoredObject) -> None:
        self.stored, self._position = stored, 0
        #: These bytes are not fetched, and read as zeros.
        self.blank = range(0)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self.stored.size}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        if not 0 <= self._position < self.stored.size:
            return 0
        if self._position in self.blank:
            data = bytes(min(len(buffer), self.blank.stop - self._position))
        else:
            number, offset = divmod(self._position, BLOCK_BYTES)
            data = self.stored.block(number)[offset : offset + len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
