"""Decoding many videos into batches of windows, ahead of the network that runs them."""

import contextlib
import math
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import NamedTuple, TypeVar

from slowvid.datasets.sampling.windows import WindowViews
from slowvid.runtime.read_ahead import batches_ahead
from slowvid.runtime.reader import Path
from slowvid.utils.errors import DecodeError
from slowvid.utils.workers import WorkerHeartbeat, WorkerPool

Part = TypeVar("Part")


class VideoEnd(NamedTuple):
    """Follows a video's last window."""

    #: Why the video ended early, or None if it was read to its end.
    error: DecodeError | None = None


class _Cancelled(BaseException):
    """Ends decoding in a thread, from inside its heartbeat, when nobody wants the result."""


def decode_in_batches(
    read: Callable[[Path, WorkerHeartbeat], Iterator[Part]],
    videos: Sequence[Path],
    views_per_batch: int,
    windows_per_batch: int,
    workers: int,
    timeout: float,
) -> Generator[list[tuple[int, Part | VideoEnd]], None, None]:
    """Decode videos in the background, about one batch ahead. Closing the generator ends that.

    Args:
        read: Yields the parts of one video, which are mostly `WindowViews`.
        videos: The videos. They must be paths if there are workers.
        views_per_batch: The most views in a batch, unless a single window has more.
        windows_per_batch: About how many windows a batch has.
        workers: The number of processes that decode. With 0, a thread of this process does.
        timeout: The seconds without a frame after which a worker counts as hung.

    Yields:
        Lists of a video's index with one of its parts, or with its `VideoEnd`.
    """
    pools = [WorkerPool(read, timeout) for _ in range(min(workers, len(videos)))]
    is_cancelled = False

    def cancel() -> None:
        nonlocal is_cancelled
        is_cancelled = True
        for pool in pools:
            pool.close()

    def raise_if_cancelled(grace: float = 0) -> None:
        if is_cancelled:
            raise _Cancelled

    def decode(indices: range, pool: WorkerPool | None) -> Iterator[tuple[int, Part | VideoEnd]]:
        with pool or contextlib.nullcontext():
            for index in indices:
                video = videos[index]
                parts = pool.stream(str(video)) if pool else read(video, raise_if_cancelled)
                try:
                    for part in parts:
                        yield index, part
                except DecodeError as error:
                    yield index, VideoEnd(error)
                else:
                    yield index, VideoEnd()

    def count_views(entry: tuple[int, Part | VideoEnd]) -> int:
        _, part = entry
        return len(part.views) if isinstance(part, WindowViews) else 0

    decoders: Sequence[WorkerPool | None] = pools or [None]
    streams = [
        decode(range(first, len(videos), len(decoders)), pool)
        for first, pool in enumerate(decoders)
    ]
    # Twice the windows, because each may be a whole video, with a `VideoEnd` after it.
    parts_ahead = math.ceil(2 * windows_per_batch / len(streams))
    yield from batches_ahead(streams, views_per_batch, count_views, parts_ahead, cancel)
