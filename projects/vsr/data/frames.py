"""Opening one clip. Folders of frames are checked more strictly than in classification."""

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
    """Open a video file or a folder of frames."""
    video = open_video(path, allow_urls=allow_urls, as_stored=True)
    return _StrictFrameFolder(video.path) if isinstance(video, FrameFolder) else video


class _StrictFrameFolder(FrameFolder):
    """A folder in which a missing frame, or a frame of another size, is an error."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        try:
            _check_numbering(path, [os.path.basename(file) for file in self.files])
        except SeriesError as error:
            # As a DecodeError, this would let the loader put another clip in its place.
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
    """Format a size that starts with height and width as "WIDTHxHEIGHT"."""
    return f"{size[1]}x{size[0]}"


def is_image_file(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def _check_numbering(path: str, names: Sequence[str]) -> None:
    """Raise an error for a gap in file names that otherwise count up evenly."""
    # Each name is split into alternating text and numbers, so part -2 is its last number.
    split_names = [natural_key(os.path.splitext(name)[0])[0] for name in names]
    if any(len(parts) < 2 or parts[:-2] != split_names[0][:-2] for parts in split_names):
        return  # The names are not one numbered series.
    numbers = [int(parts[-2]) for parts in split_names]
    steps = [after - before for before, after in pairwise(numbers)]
    usual_step = max(min(steps, default=1), 1)
    is_mostly_usual = 2 * steps.count(usual_step) >= len(steps)
    counts_evenly = is_mostly_usual and all(step % usual_step == 0 for step in steps)
    before_gaps = [name for name, step in zip(names, steps, strict=False) if step > usual_step]
    if before_gaps and counts_evenly:
        raise UserError(
            f"The clip {path} lacks frames after {some_of(before_gaps)}. Restore them, or split "
            "the clip."
        )
