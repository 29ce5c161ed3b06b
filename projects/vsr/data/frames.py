"""Opening one clip. A folder of pictures is held to more here than in classification."""

import os
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from slowvid.datasets.decoder import (
    IMAGE_SUFFIXES,
    FrameFolder,
    SeriesError,
    Video,
    natural_key,
    open_video,
    read_image,
)
from slowvid.utils.errors import DecodeError, UserError, some_of


def open_clip(path: str, allow_urls: bool = False) -> Video:
    video = open_video(path, allow_urls=allow_urls)
    return _WholeFolder(video.path) if isinstance(video, FrameFolder) else video


class _WholeFolder(FrameFolder):
    """Refuses missing frames, and frames of another size, which would otherwise be resized."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        try:
            _check_numbering(path, [os.path.basename(file) for file in self.files])
        except SeriesError as error:  # No damage, so no other clip may take its place.
            raise UserError(str(error)) from None
        self._shape: tuple[int, ...] = np.array(read_image(self.files[0])).shape

    def _frame(self, file: str) -> np.ndarray:
        frame = np.array(read_image(file))
        if frame.shape != self._shape:
            raise DecodeError(
                f"In the clip {self.path}, {os.path.basename(file)} is {size_text(frame.shape)} "
                f"but the first frame is {size_text(self._shape)}. Give all its frames one size."
            )
        return frame


def size_text(size: Sequence[int]) -> str:
    """Write a height and width the usual way round."""
    return f"{size[1]}x{size[0]}"


def is_picture(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def _check_numbering(path: str, names: Sequence[str]) -> None:
    """Refuse a gap in names that otherwise count up evenly."""
    keys = [natural_key(os.path.splitext(name)[0])[0] for name in names]
    if any(len(key) < 2 or key[:-2] != keys[0][:-2] for key in keys):
        return
    steps = [int(after[-2]) - int(before[-2]) for before, after in pairwise(keys)]
    step = max(min(steps, default=1), 1)
    counts_evenly = 2 * steps.count(step) >= len(steps) and not any(s % step for s in steps)
    gaps = [name for name, size in zip(names, steps, strict=False) if size > step]
    if gaps and counts_evenly:
        raise UserError(
            f"The clip {path} lacks frames after {some_of(gaps)}. Restore them, or split the clip."
        )
