"""The one decoder: frames of a video file or of a folder of images, as upright uint8 RGB."""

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
    path: str | os.PathLike[str], *, short_side: int = 0, allow_urls: bool = False
) -> Video:
    """Return a reader, which holds no open file between calls.

    Frames whose short side is more than twice `short_side` are shrunk to it as they are decoded.
    An object store needs no `allow_urls`: whoever reads a list checks the buckets that it names.
    """
    path = os.fspath(path)
    if is_store(path):
        try:
            stored = StoredObject(path)
        except FileNotFoundError as error:
            raise DecodeError(f"{path}: {error.strerror}.") from None
        return FrameFolder(path, short_side) if stored.is_folder else VideoFile(stored, short_side)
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
        raise DecodeError(f"{path}: no such file. To fetch URLs, set DATA.ALLOW_URLS True.")
    reader = FrameFolder if os.path.isdir(local_path) else VideoFile
    return reader(local_path, short_side)


def read_frames(path: str | os.PathLike[str], indices: Iterable[int]) -> torch.Tensor:
    """Return the frames at `indices`, which count in display order: uint8 RGB, T x H x W x 3.

    Indices may repeat and come in any order. One past the end gives the last frame. Raises
    `DecodeError` if the file cannot be read, or is damaged where these frames are.
    """
    return open_video(path).read(indices)


def iter_frames(path: str | os.PathLike[str]) -> Iterator[torch.Tensor]:
    """Yield every frame in display order, in bounded memory: uint8 RGB, H x W x 3.

    A damaged file yields the frames before the damage, and then raises `DecodeError`.
    """
    return iter(open_video(path))
