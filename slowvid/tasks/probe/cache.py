"""A folder of features that runs share, with a file for each video."""

import hashlib
import io
import json
import os
import zlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from slowvid.datasets import VideoDataset
from slowvid.datasets.identity.versions import file_version, video_version
from slowvid.utils import distributed as du
from slowvid.utils.errors import UserError
from slowvid.utils.files import atomic_write, is_local, require_writable
from slowvid.utils.stores.disk_cache import cache_home

_FORMAT_VERSION = 2
_CHECKSUM_BYTES = 4
# Threads hide the latency of a network drive or of object storage.
_THREADS = 16


class FeatureCache:
    """Building it is a collective.

    An entry's name is a hash of everything that decides its content. `settings` are the part of
    that which all videos share. An entry is an `.npy` file that ends in a checksum.
    """

    def __init__(self, root: str, settings: Mapping[str, Any], videos: VideoDataset) -> None:
        if not is_local(root):
            raise UserError(f"PROBE.CACHE_DIR {root} is not a local folder.")
        root = os.path.expanduser(root or os.path.join(cache_home(), "features"))
        self._settings = json.dumps({"format_version": _FORMAT_VERSION, **settings}, indent=1)
        self.folder = os.path.join(root, _hash(self._settings)[:16])
        self._videos = videos
        self._names = self._names_on_this_node()

    def open_for_writing(self) -> None:
        try:
            require_writable(self.folder)
        except UserError as error:
            raise UserError(f"{error} Set PROBE.CACHE_DIR.") from None
        with atomic_write(os.path.join(self.folder, "settings.json"), "w") as file:
            print(self._settings, file=file)

    def require_unchanged(self, index: int) -> None:
        """Call this before and after reading a video, so that its entry holds no other's."""
        if self._current_name(index) != self._names[index].decode():
            raise UserError(
                f"{self._videos.name(index)} changed while the features were being computed. "
                "Run the same command again once nothing is writing to the videos. It keeps the "
                "features that are finished."
            )

    def has(self, index: int) -> bool:
        """Tell whether a video has an entry that is not damaged."""
        return self._intact_content(index) is not None

    def read(self, index: int, mapped: bool = False) -> np.ndarray:
        """With `mapped`, the file is not read whole, so only `has` has verified its checksum."""
        try:
            if mapped:
                return np.load(self._path(index), "r")
            return np.load(io.BytesIO(self._intact_content(index) or b""))
        except (OSError, ValueError, EOFError):
            raise UserError(
                f"The cached features of {self._videos.name(index)} ({self._path(index)}) were "
                "damaged or deleted while the job ran. Run the same command again to recompute "
                "them and resume."
            ) from None

    def write(self, index: int, features: np.ndarray) -> None:
        np.save(buffer := io.BytesIO(), features)
        content = buffer.getvalue()
        with atomic_write(self._path(index)) as file:
            file.write(content + self._checksum(index, content))

    def _intact_content(self, index: int) -> bytes | None:
        try:
            with open(self._path(index), "rb") as file:
                stored = file.read()
        except OSError:
            return None
        content, checksum = stored[:-_CHECKSUM_BYTES], stored[-_CHECKSUM_BYTES:]
        return content if checksum == self._checksum(index, content) else None

    def _checksum(self, index: int, content: bytes) -> bytes:
        """It covers the name too, so that an entry cannot pass for another video's."""
        return zlib.crc32(content, zlib.crc32(self._names[index])).to_bytes(_CHECKSUM_BYTES)

    def _path(self, index: int) -> str:
        name = self._names[index].decode()
        return os.path.join(self.folder, name[:2], f"{name}.npy")

    def _names_on_this_node(self) -> np.ndarray:
        """Ranks share the work, but each node may have its own copies of local videos."""
        count = len(self._videos)
        rank, ranks = du.get_rank(), du.get_world_size()
        if any(is_local(path) for index in range(count) for path in self._videos.media(index)):
            rank, ranks = du.get_local_rank(), du.get_local_size()
        start, stop = rank * count // ranks, (rank + 1) * count // ranks
        with ThreadPoolExecutor(_THREADS) as pool:
            own_names = np.array(list(pool.map(self._current_name, range(start, stop))), "S32")
        first_rank = du.get_rank() - rank
        names_by_rank = du.all_gather_unaligned(own_names)
        return np.concatenate(names_by_rank[first_rank : first_rank + ranks])

    def _current_name(self, index: int) -> str:
        videos = self._videos
        version = video_version(videos.media(index) or [videos.name(index)], videos.allow_urls)
        # In object storage, each frame would cost a request, so there its name must do.
        frames = [
            (os.path.basename(path), file_version(path) if is_local(path) else "")
            for path in videos.listed_frames(index)
        ]
        return _hash(repr([version, frames, videos.catalog.span(index)]))


def _hash(text: str) -> str:
    return hashlib.blake2b(os.fsencode(text), digest_size=16).hexdigest()
