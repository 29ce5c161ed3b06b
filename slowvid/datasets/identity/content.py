"""Recognising a video by its content, wherever it lies and whatever it is called.

A video's identity is two 64-bit digests: of its content, and of that with its folder's and its own
name. Both are 0 if it cannot be read. Checkpoints store them, so the rule must never change.
"""

import hashlib
import os
import struct
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from slowvid.datasets.decoder.frame_folder import IMAGE_SUFFIXES
from slowvid.utils import distributed as du
from slowvid.utils.files import is_folder, is_local, is_store, list_folder
from slowvid.utils.stores.ranges import StoredObject

_SAMPLE_BYTES = 16384
# Threads hide a network drive's latency.
_THREADS, _VIDEOS_PER_JOB = 16, 64
# Of all ranks together. At 25 ms a read, more would pass S3's limit of 5,500 reads a second.
_MOST_THREADS_IN_JOB = 128
# Content under more names than this is a placeholder, such as a failed download's.
_MOST_COPIES = 3
# A re-encoded copy or a cut clip ends in an MP4 box that players skip. It holds the identity of
# the original.
_MARK = struct.Struct(">12sqq")
_MARK_START = _MARK.size.to_bytes(4) + b"freeslvd"


def digest(data: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), signed=True)


def address_digest(url: str) -> int:
    address = url.partition("?")[0]  # The query of a file's URL holds only its signature.
    return digest(os.fsencode(address if os.path.splitext(address)[1] else url))


def identify(media: Sequence[str], *, as_original: bool = True) -> tuple[int, int]:
    """Return the identity of a video that is read from these files, or from this folder.

    With `as_original`, a prepared copy or a cut clip has that of the video it was made from.
    """
    if not media:
        return 0, 0
    if not (is_local(media[0]) or is_store(media[0])):
        return (address_digest(media[0]),) * 2
    try:
        files = _images(media[0]) if is_folder(media[0]) else media
        spread = [*files[:1], *files[len(files) // 2 :][:1], *files[-1:]]
        content = b"".join(map(_sample, dict.fromkeys(spread)))
    except OSError:
        return 0, 0
    if as_original and content[-_MARK.size :].startswith(_MARK_START):
        return _MARK.unpack(content[-_MARK.size :])[1:]
    name = "/".join(os.path.normpath(media[0]).split(os.sep)[-2:])
    return (digest(content), digest(content + os.fsencode(name))) if content else (0, 0)


def mark_as_copy(path: str, original: Sequence[str]) -> None:
    """Give an MP4 file the identity of the video that it was encoded from."""
    if not is_marked(path):
        with open(path, "ab") as file:
            file.write(mark_of(original))


def mark_of(original: Sequence[str]) -> bytes:
    """Return the bytes to append to an MP4 file whose frames come from this video."""
    return _MARK.pack(_MARK_START, *identify(original))


def is_marked(path: str) -> bool:
    return _sample(path)[-_MARK.size :].startswith(_MARK_START)


def identify_many(
    media: Callable[[int], Sequence[str]], indices: Sequence[int], threads: int = _THREADS
) -> np.ndarray:
    """Return N x 2 identities."""

    def job(start: int) -> list[tuple[int, int]]:
        videos = [tuple(media(index)) for index in indices[start : start + _VIDEOS_PER_JOB]]
        known = {video: identify(video) for video in set(videos)}
        return [known[video] for video in videos]

    with ThreadPoolExecutor(threads) as pool:
        parts = pool.map(job, range(0, len(indices), _VIDEOS_PER_JOB))
        return np.array([pair for part in parts for pair in part], np.int64).reshape(-1, 2)


def identify_on_all_ranks(media: Callable[[int], Sequence[str]], count: int) -> np.ndarray:
    """Like `identify_many`, with a share of the reading for each rank. A collective."""
    first, last = ((du.get_rank() + n) * count // du.get_world_size() for n in (0, 1))
    threads = max(min(_THREADS, _MOST_THREADS_IN_JOB // du.get_world_size()), 1)
    identities = identify_many(media, range(first, last), threads)
    return np.concatenate(du.all_gather_unaligned(identities))


def deduplication_keys(identities: np.ndarray) -> np.ndarray:
    """Return one digest for each video, which its copies share. It is 0 if that is not known."""
    contents, copies = np.unique(np.unique(identities, axis=0)[:, 0], return_counts=True)
    is_placeholder = np.isin(identities[:, 0], contents[copies > _MOST_COPIES])
    return np.where(is_placeholder, identities[:, 1], identities[:, 0])


def known_hashes(identities: np.ndarray) -> np.ndarray:
    """Return the digests by which `find_known` knows these videos again."""
    return np.setdiff1d(deduplication_keys(identities), [0])


def find_known(identities: np.ndarray, digests: np.ndarray) -> np.ndarray:
    """Return the indices of the videos that these `known_hashes` digests stand for."""
    return np.flatnonzero(np.isin(identities, digests).any(1))


def _images(folder: str) -> list[str]:
    names = (name for name in list_folder(folder) if name.lower().endswith(IMAGE_SUFFIXES))
    return [os.path.join(folder, name) for name in sorted(names) if name[0] != "."]


def _sample(path: str) -> bytes:
    """Return a file's size, start, middle and end. Reading all of every video would take hours."""

    def sampled(size: int, read: Callable[[int, int], bytes]) -> bytes:
        places = (0, size // 2, max(size - _SAMPLE_BYTES, 0))
        return (
            size.to_bytes(8) + b"".join(read(at, _SAMPLE_BYTES) for at in places) if size else b""
        )

    if is_store(path):
        stored = StoredObject(path)
        return sampled(stored.size, stored.read)
    if not os.path.isfile(path):
        return b""
    with open(path, "rb", buffering=0) as file:
        return sampled(os.path.getsize(path), lambda at, count: os.pread(file.fileno(), count, at))
