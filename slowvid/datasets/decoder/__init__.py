"""The video decoder. It reads a video file or a folder of images as upright uint8 RGB frames."""

import os
from collections.abc import Iterable, Iterator

import torch

from slowvid.datasets.decoder.frame_folder import (
    IMAGE_SUFFIXES,
    FrameFolder,
    natural_key,
    read_image,
)
from slowvid.datasets.decoder.series import SeriesError
from slowvid.datasets.decoder.span import Span, SpanError
from slowvid.datasets.decoder.video import Timing, Video
from slowvid.datasets.decoder.video_file import VideoFile
from slowvid.utils.errors import DecodeError
from slowvid.utils.files import handler_of, is_local, is_store, pathmgr
from slowvid.utils.stores.ranges import StoredObject

__all__ = [
    "IMAGE_SUFFIXES",
    "FrameFolder",
    "SeriesError",
    "Span",
    "SpanError",
    "Timing",
    "Video",
    "iter_frames",
    "natural_key",
    "open_video",
    "read_frames",
    "read_image",
]


def open_video(
    path: str | os.PathLike[str],
    *,
    short_side: int = 0,
    allow_urls: bool = False,
    as_stored: bool = False,
) -> Video:
    """Open a video file or a folder of images.

    Args:
        path: A local path, or a path in object storage, or a URL.
        short_side: Frames whose short side is more than twice this size are shrunk to this size
            as they are decoded. 0 keeps the stored size.
        allow_urls: Whether a URL may be downloaded. Object storage does not need this, because
            the code that reads a list of videos checks which buckets the list names.
        as_stored: By default, frames look as a player shows them. With True, HDR is not
            tone-mapped, pixels that are not square stay so, and every frame is turned like the
            first frame and stretched to its size.

    Returns:
        A reader, which holds no open file between calls.

    Raises:
        DecodeError: If the path cannot be fetched. Most problems with a local file are raised
            only when the reader is first used.
    """
    path = os.fspath(path)
    if is_store(path):
        try:
            stored = StoredObject(path)
        except FileNotFoundError as error:
            raise DecodeError(f"{path}: {error.strerror}.") from None
        if stored.is_folder:
            return FrameFolder(path, short_side, as_stored)
        return VideoFile(stored, short_side, as_stored)
    if is_local(path) or os.path.exists(path):
        local_path = path
    elif not handler_of(path):
        raise DecodeError(f"{path}: no such file, and URLs of this kind cannot be read.")
    elif allow_urls:
        try:
            local_path = pathmgr.get_local_path(path)
        except OSError as error:
            raise DecodeError(f"{path}: cannot be fetched ({error}).") from None
    else:
        raise DecodeError(
            f"{path}: no such file. To fetch URLs, set DATA.ALLOW_URLS True (after --opts, in a "
            "command that has it)."
        )
    if os.path.isdir(local_path):
        return FrameFolder(local_path, short_side, as_stored)
    return VideoFile(local_path, short_side, as_stored)


def read_frames(path: str | os.PathLike[str], indices: Iterable[int]) -> torch.Tensor:
    """Read some frames of a video file or of a folder of images.

    Args:
        path: The video.
        indices: Frame numbers from 0, in display order. They may repeat and come in any order.
            An index past the end gives the last frame.

    Returns:
        uint8 RGB frames, T x H x W x 3, with one frame for each index.

    Raises:
        DecodeError: If the file cannot be read as far as these frames.
    """
    return open_video(path).read(indices)


def iter_frames(path: str | os.PathLike[str]) -> Iterator[torch.Tensor]:
    """Iterate over every frame of a video in display order, in bounded memory.

    Args:
        path: A video file or a folder of images.

    Returns:
        An iterator of uint8 RGB frames, H x W x 3. A damaged frame repeats the one before it.
        For a file that is cut off, it yields the frames before the cut and raises `DecodeError`.
    """
    return iter(open_video(path))
