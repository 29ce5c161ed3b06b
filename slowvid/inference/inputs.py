"""Turning what a command or `Predictor` was given into videos."""

import math
import os
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np
from torch import Tensor

from slowvid.datasets.catalog.folders import find_videos
from slowvid.datasets.decoder.in_memory import InMemoryVideo
from slowvid.runtime.reader import Path
from slowvid.utils.errors import UserError
from slowvid.utils.files import is_folder

#: A video in any form that `Predictor` takes.
VideoInput = str | os.PathLike[str] | bytes | BinaryIO | np.ndarray | Tensor


def list_videos(inputs: Sequence[str], skip: str = "") -> list[str]:
    """Replace each folder by the videos below it, and drop repeated paths.

    The folder `skip` is left out. A folder without videos stays in the list: it is either a folder
    of frames, or a mistake that reading it will report.
    """
    videos = []
    for path in map(os.path.expanduser, inputs):
        found = list(find_videos(path, skip, strict=False)) if is_folder(path) else []
        if found:
            videos += [os.path.join(path, name) for name in found]
        else:
            videos.append(path)
    by_absolute_path: dict[str, str] = {}
    for video in videos:
        by_absolute_path.setdefault(os.path.abspath(video), video)
    return list(by_absolute_path.values())


def is_batch(videos: Any) -> bool:
    """Tell whether an argument holds several videos: a list, a tuple, or a 5-D array or tensor."""
    return isinstance(videos, list | tuple) or getattr(videos, "ndim", 0) == 5


def as_sources(videos: Any, fps: float | None) -> list[Path]:
    """Apply `as_source` to each video of a batch, or to a single video."""
    if not is_batch(videos):
        return [as_source(videos, fps)]
    # Files in a list keep their own frame rates, if there is also an array that `fps` is for.
    has_frames = any(_is_frames(video) for video in videos)
    return [
        as_source(video, None if has_frames and not _is_frames(video) else fps, f"videos[{index}]")
        for index, video in enumerate(videos)
    ]


def as_source(video: Any, fps: float | None, name: str = "The video") -> Path:
    """Return what `VideoReader` can open.

    Args:
        video: One video, as `Predictor` describes it.
        fps: The frame rate of an array or a tensor.
        name: What messages call the video, if it has no path.
    """
    if is_batch(video):
        raise UserError(
            f"{name} must be one video. Give several videos one by one, and join a list of frames "
            "with `numpy.stack`."
        )
    if _is_frames(video):
        if fps is not None and not 0 < fps < math.inf:
            raise UserError(f"The frame rate ({fps}) is in frames a second, above 0.")
        return InMemoryVideo(name, _as_frames(video, name), fps)
    source = video if isinstance(video, str | os.PathLike) else _read_content(video, name)
    if fps is not None:
        raise UserError("`fps` is for arrays and tensors. A file has its own frame rate.")
    return source


def _is_frames(video: Any) -> bool:
    return isinstance(video, np.ndarray | Tensor)


def _read_content(video: Any, name: str) -> InMemoryVideo:
    """Take the bytes of a video file, or read them from a file object."""
    content = video.read() if hasattr(video, "read") and not hasattr(video, "encoding") else video
    if not isinstance(content, bytes | bytearray | memoryview):
        raise UserError(
            f"{name} is a {type(video).__name__}. Give a path, bytes, a file that was opened with "
            'the mode "rb", or an array or tensor of frames.'
        )
    return InMemoryVideo(name, bytes(content))


def _as_frames(video: np.ndarray | Tensor, name: str) -> np.ndarray:
    """Return uint8 T x H x W x 3, without a copy if the frames are on the CPU."""
    is_uint8 = str(video.dtype).removeprefix("torch.") == "uint8"
    has_colours = video.ndim == 4 and 3 in (video.shape[1], video.shape[3])
    if not is_uint8 or not has_colours or 0 in video.shape:
        advice = " Join a list of single frames with `numpy.stack`." if video.ndim == 3 else ""
        raise UserError(
            f"{name} is {video.dtype} of the shape {tuple(video.shape)}. Frames must be uint8 RGB "
            f"from 0 to 255, as T x H x W x 3 or T x 3 x H x W.{advice}"
        )
    frames = video.cpu().numpy() if isinstance(video, Tensor) else video
    return frames if frames.shape[3] == 3 else frames.transpose(0, 2, 3, 1)
