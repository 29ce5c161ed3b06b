"""Reading parts of an object."""

import io
import os

from cachetools import LRUCache

from slowvid.utils.errors import StoreError
from slowvid.utils.stores import client
from slowvid.utils.stores.disk_cache import DiskCache

# A request takes as long as some megabytes do, so smaller blocks would gain nothing.
BLOCK_BYTES = 1 << 18
_MOST_BLOCKS_AT_ONCE, _BLOCKS_KEPT = 16, 128


class StoredObject:
    """One version of an object, or a folder. Raises `FileNotFoundError` if there is neither."""

    def __init__(self, path: str) -> None:
        facts = client.info(path)
        self.path, self.size = path, facts["size"]
        self.is_folder = facts["type"] == "directory"
        #: Changes when the object does. A folder has none.
        self.version = "" if self.is_folder else client.version(path, facts)
        self._disk = DiskCache.from_environment()
        self._blocks: LRUCache[int, bytes] = LRUCache(_BLOCKS_KEPT)
        self._last_fetched = range(-1, -1)

    def read(self, start: int, count: int) -> bytes:
        """Fetch these bytes and no others."""
        if (stop := min(start + count, self.size)) <= start:
            return b""
        if (data := self._disk.get(self._key(start, stop))) is None:
            data = self._fetch(start, stop)
            self._disk.put(self._key(start, stop), data)
        return data

    def open(self) -> "RangeReader":
        return RangeReader(self)

    def block(self, number: int) -> bytes:
        if number not in self._blocks:
            data = self._disk.get(self._key(number * BLOCK_BYTES, (number + 1) * BLOCK_BYTES))
            self._blocks[number] = self._fetch_from(number) if data is None else data
        return self._blocks[number]

    def _fetch_from(self, first: int) -> bytes:
        """Return a block. The longer that reading has gone straight on, the more come with it."""
        last = self._last_fetched
        count = min(2 * len(last), _MOST_BLOCKS_AT_ONCE) if first == last.stop else 1
        end = next((n for n in range(first, first + count) if n in self._blocks), first + count)
        self._last_fetched = range(first, end)
        start = first * BLOCK_BYTES
        data = self._fetch(start, min(end * BLOCK_BYTES, self.size))
        for number, at in enumerate(range(0, len(data), BLOCK_BYTES), first):
            self._blocks[number] = block = data[at : at + BLOCK_BYTES]
            self._disk.put(self._key(start + at, start + at + BLOCK_BYTES), block)
        return self._blocks[first]

    def _fetch(self, start: int, stop: int) -> bytes:
        data = client.get_range(self.path, start, stop)
        # Another version's bytes must never be cached under this one's key.
        if self._disk.is_enabled and client.version(self.path) != self.version:
            raise StoreError(f"{self.path} was replaced while it was read. Run the command again.")
        return data

    def _key(self, start: int, stop: int) -> str:
        return f"{self.version} {start} {min(stop, self.size)}"


class RangeReader(io.RawIOBase):
    """A file that fetches the blocks that are read. A read ends at its block's end."""

    def __init__(self, stored: StoredObject) -> None:
        self.stored, self._position = stored, 0
        #: These bytes are not fetched, and read as zeros.
        self.blank = range(0)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.stored.size)[whence]
        return self._position

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        if not 0 <= self._position < self.stored.size:
            return 0
        if self._position in self.blank:
            data = bytes(min(len(buffer), self.blank.stop - self._position))
        else:
            number, at = divmod(self._position, BLOCK_BYTES)
            data = self.stored.block(number)[at : at + len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
