"""The feature cache that runs share: which file of a `FeatureStore` belongs to which video."""

import hashlib
import json
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from slowvid.datasets import VideoDataset
from slowvid.datasets.identity.versions import file_version, video_version
from slowvid.runtime.feature_store import FeatureKey, FeatureStore, InvalidFeaturesError
from slowvid.runtime.view_cache import feature_cache_folder
from slowvid.utils import distributed as du
from slowvid.utils.errors import UserError
from slowvid.utils.files import atomic_write, is_local, require_writable
from slowvid.utils.progress import with_progress

_FORMAT_VERSION = 3
# Threads hide the latency of a network drive or of object storage.
_THREADS = 16


class FeatureCache:
    """The cached features of a data set's videos, by their index. All ranks build it together.

    The folder is named by a hash of the settings, and each file by a hash of its video, so changing
    either leads to a new file.

    Args:
        root: `PROBE.CACHE_DIR`. If it is empty, the user's cache folder is used.
        settings: Everything that decides the features, except for the videos.
        videos: The data set.
    """

    def __init__(self, root: str, settings: Mapping[str, Any], videos: VideoDataset) -> None:
        root = feature_cache_folder(root)
        self._settings = json.dumps({"format_version": _FORMAT_VERSION, **settings}, indent=1)
        self.folder = os.path.join(root, _hash(self._settings)[:16])
        self._store = FeatureStore(self.folder)
        self._videos = videos
        self._video_hashes = self._hash_all_videos()

    def open_for_writing(self) -> None:
        """Check that the folder is writable, and note in it which settings it stands for."""
        try:
            require_writable(self.folder)
        except UserError as error:
            raise UserError(f"{error} Set PROBE.CACHE_DIR.") from None
        with atomic_write(os.path.join(self.folder, "settings.json"), "w") as file:
            print(self._settings, file=file)

    def require_unchanged(self, index: int) -> None:
        """Raise an error if a video has changed since this object was built.

        Call it before and after decoding, so that no video's features get another video's hash.
        """
        if self._hash_video(index) != self._key(index).origin:
            raise UserError(
                f"{self._videos.name(index)} changed while the features were being computed. "
                "Run the same command again once nothing is writing to the videos. It keeps the "
                "features that are finished."
            )

    def has(self, index: int) -> bool:
        """Tell whether a video's features are cached and intact."""
        return self._store.has(self._key(index))

    def read(self, index: int, memory_map: bool = False) -> dict[str, np.ndarray]:
        """Return a video's arrays, as `FeatureStore.read` does."""
        key = self._key(index)
        try:
            return self._store.read(key, memory_map)
        except InvalidFeaturesError:
            raise UserError(
                f"The cached features of {self._videos.name(index)} ({self._store.path(key)}) were "
                "damaged or deleted while the job ran. Run the same command again to recompute "
                "them and resume."
            ) from None

    def write(self, index: int, arrays: Mapping[str, np.ndarray]) -> None:
        """Store a video's "features", and any other arrays."""
        self._store.write(self._key(index), arrays)

    def _key(self, index: int) -> FeatureKey:
        video_hash = self._video_hashes[index].decode()
        return FeatureKey(f"{video_hash[:2]}/{video_hash}.npz", video_hash)

    def _hash_all_videos(self) -> np.ndarray:
        """Share the hashing among the ranks, and return the hash of every video as bytes."""
        count = len(self._videos)
        rank, ranks = du.get_rank(), du.get_world_size()
        if any(is_local(path) for index in range(count) for path in self._videos.media(index)):
            # Each node may have separate copies of local videos, so only its ranks share the work.
            rank, ranks = du.get_local_rank(), du.get_local_size()
        start, stop = rank * count // ranks, (rank + 1) * count // ranks
        with ThreadPoolExecutor(_THREADS) as pool:
            hashes = pool.map(self._hash_video, range(start, stop))
            shown = with_progress(hashes, "Hashing the videos", stop - start)
            rank_hashes = np.array(list(shown), "S32")
        first_rank = du.get_rank() - rank
        hashes_by_rank = du.all_gather_unaligned(rank_hashes)
        return np.concatenate(hashes_by_rank[first_rank : first_rank + ranks])

    def _hash_video(self, index: int) -> str:
        """Return a hash of a video as it is now, and of the span that the data set takes of it."""
        videos = self._videos
        version = video_version(videos.media(index) or [videos.name(index)], videos.allow_urls)
        # In object storage each frame's version would cost a request, so only its name counts.
        frames = [
            (os.path.basename(path), file_version(path) if is_local(path) else "")
            for path in videos.listed_frames(index)
        ]
        return _hash(repr([version, frames, videos.catalog.span(index)]))


def _hash(text: str) -> str:
    return hashlib.blake2b(os.fsencode(text), digest_size=16).hexdigest()
