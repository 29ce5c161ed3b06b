"""Recognises a video by its content, wherever it is stored and whatever it is called.

A video's identity is a pair of 64-bit hashes. The first covers its content. The second covers its
content, its folder's name and its file name. Both are 0 if the video cannot be read. Checkpoints
store these hashes, so the way they are computed must never change.
"""

import hashlib
import os
import struct
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from slowvid.datasets.decoder.frame_folder import IMAGE_SUFFIXES
from slowvid.utils import distributed as du
from slowvid.utils.files import is_folder, is_local, is_store, list_folder
from slowvid.utils.progress import with_progress
from slowvid.utils.stores.ranges import StoredObject

_SAMPLE_BYTES = 16384
# Threads hide a network drive's latency.
_THREADS = 16
_VIDEOS_PER_CHUNK = 64
# The limit for all ranks together. At 25 ms a read, more would pass S3's 5,500 reads a second.
_MAX_THREADS_IN_JOB = 128
# Content under more names than this is a placeholder, such as the file of a failed download.
_MAX_COPIES = 3
# A re-encoded copy or a cut clip ends in a mark: an MP4 "free" box, which players skip. The mark
# holds the identity of the original video.
_MARK = struct.Struct(">12sqq")
_MARK_START = _MARK.size.to_bytes(4) + b"freeslvd"


def hash64(data: bytes) -> int:
    """Return a signed 64-bit hash that is the same in every process and release."""
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), signed=True)


def text_hashes(texts: Iterable[str]) -> np.ndarray:
    """Return the `hash64` of each text, as int64 of shape (N,)."""
    return np.fromiter((hash64(text.encode(errors="replace")) for text in texts), np.int64)


def url_hash(url: str) -> int:
    """Hash a URL. If the URL names a file, its query is only a signature and is left out."""
    address = url.partition("?")[0]
    has_extension = bool(os.path.splitext(address)[1])
    return hash64(os.fsencode(address if has_extension else url))


def identify(media: Sequence[str], *, as_original: bool = True) -> tuple[int, int]:
    """Compute the hashes by which a video is recognised in other splits and later runs.

    Only the size, start, middle and end of up to three files are read. A video on a web server is
    not read at all, and is identified by its URL.

    Args:
        media: The video's files, such as one video file or its frames, or one folder of frames.
        as_original: Give a prepared copy or a cut clip the identity of the video it was made from.

    Returns:
        A hash of the content, and a hash of the content together with the folder and file name.
        Both are signed 64-bit integers, and both are 0 if the video cannot be read.
    """
    if not media:
        return 0, 0
    if not (is_local(media[0]) or is_store(media[0])):
        address = url_hash(media[0])
        return address, address
    try:
        files = _images(media[0]) if is_folder(media[0]) else media
        first_middle_last = [files[0], files[len(files) // 2], files[-1]] if files else []
        content = b"".join(_sample_file(file) for file in dict.fromkeys(first_middle_last))
    except OSError:
        return 0, 0
    if not content:
        return 0, 0
    if as_original and _ends_in_mark(content):
        _, content_hash, named_hash = _MARK.unpack(content[-_MARK.size :])
        return content_hash, named_hash
    folder_and_name = "/".join(os.path.normpath(media[0]).split(os.sep)[-2:])
    return hash64(content), hash64(content + os.fsencode(folder_and_name))


def mark_as_copy(path: str, original: Sequence[str]) -> None:
    """Give an MP4 file the identity of the video that it was encoded from."""
    if not is_marked(path):
        with open(path, "ab") as file:
            file.write(mark_of(original))


def mark_of(original: Sequence[str]) -> bytes:
    """Return the bytes to append to an MP4 file whose frames come from the video `original`."""
    return _MARK.pack(_MARK_START, *identify(original))


def is_marked(path: str) -> bool:
    """Whether a file carries the identity of a video that it was made from."""
    return _ends_in_mark(_sample_file(path))


def identify_many(
    media: Callable[[int], Sequence[str]], indices: Sequence[int], threads: int = _THREADS
) -> np.ndarray:
    """Return the identity of `media(index)` for each index, as int64 of shape (N, 2)."""

    def identify_chunk(start: int) -> list[tuple[int, int]]:
        videos = [tuple(media(index)) for index in indices[start : start + _VIDEOS_PER_CHUNK]]
        # Neighbouring items are often spans of one video, which is then read once.
        identity_of = {video: identify(video) for video in set(videos)}
        return [identity_of[video] for video in videos]

    with ThreadPoolExecutor(threads) as pool:
        chunks = pool.map(identify_chunk, range(0, len(indices), _VIDEOS_PER_CHUNK))
        in_order = (identity for chunk in chunks for identity in chunk)
        identities = list(with_progress(in_order, "Hashing the videos", len(indices)))
    return np.array(identities, np.int64).reshape(-1, 2)


def identify_on_all_ranks(media: Callable[[int], Sequence[str]], count: int) -> np.ndarray:
    """As `identify_many` for `count` videos, of which each rank reads a share. A collective."""
    rank, world_size = du.get_rank(), du.get_world_size()
    share = range(rank * count // world_size, (rank + 1) * count // world_size)
    threads = max(min(_THREADS, _MAX_THREADS_IN_JOB // world_size), 1)
    return np.concatenate(du.all_gather_unaligned(identify_many(media, share, threads)))


def deduplication_keys(identities: np.ndarray) -> np.ndarray:
    """Reduce (N, 2) identities to (N,) hashes that are equal for copies, and 0 if unreadable.

    Placeholder files have the same content without being copies, so their names count too.
    """
    content_hashes, named_hashes = identities[:, 0], identities[:, 1]
    contents, num_names = np.unique(np.unique(identities, axis=0)[:, 0], return_counts=True)
    is_placeholder = np.isin(content_hashes, contents[num_names > _MAX_COPIES])
    return np.where(is_placeholder, named_hashes, content_hashes)


def known_hashes(identities: np.ndarray) -> np.ndarray:
    """Return the distinct hashes by which `find_known` recognises these videos again."""
    return np.setdiff1d(deduplication_keys(identities), [0])


def find_known(identities: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """Return the indices of the videos in `identities` that have one of these `known_hashes`."""
    return np.flatnonzero(np.isin(identities, hashes).any(axis=1))


def _images(folder: str) -> list[str]:
    names = [name for name in list_folder(folder) if name.lower().endswith(IMAGE_SUFFIXES)]
    return [os.path.join(folder, name) for name in sorted(names) if not name.startswith(".")]


def _ends_in_mark(content: bytes) -> bool:
    return content[-_MARK.size :].startswith(_MARK_START)


def _sample_file(path: str) -> bytes:
    """Return a file's size, start, middle and end. Reading all of every video would take hours."""

    def sample(size: int, read: Callable[[int, int], bytes]) -> bytes:
        if not size:
            return b""
        offsets = (0, size // 2, max(size - _SAMPLE_BYTES, 0))
        return size.to_bytes(8) + b"".join(read(offset, _SAMPLE_BYTES) for offset in offsets)

    if is_store(path):
        stored = StoredObject(path)
        return sample(stored.size, stored.read)
    if not os.path.isfile(path):
        return b""
    with open(path, "rb", buffering=0) as file:
        size = os.path.getsize(path)
        return sample(size, lambda offset, count: os.pread(file.fileno(), count, offset))
