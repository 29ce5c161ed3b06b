"""What video files and frame folders have in common."""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import av
import numpy as np
import torch

#: The most pixels in a frame. 8K video has half as many.
MAX_PIXELS = 8192 * 8192
OVER_THE_LIMIT = f"exceed the limit of {MAX_PIXELS:,} pixels; scale it down"

#: Takes a frame's height and width, and returns the top, left, height and width of a box inside it.
Region = Callable[[int, int], tuple[int, int, int, int]]


class Timing(NamedTuple):
    """When a video's frames are shown."""

    num_frames: int
    #: The mean rate. A frame folder has none.
    fps: float | None = None
    #: Only at a variable rate: when each frame appears, in units of 1 / fps from the first.
    onsets: np.ndarray | None = None

    @classmethod
    def of(cls, seconds: np.ndarray, fps: float | None = None) -> "Timing":
        """From each frame's time since the first. `fps` is the mean rate, if it is known."""
        fps = fps or (len(seconds) - 1) / float(seconds[-1])
        onsets = seconds * fps
        steady = np.abs(onsets - np.arange(len(seconds))).max() < 0.5
        return cls(len(seconds), fps, None if steady else onsets)

    def seconds(self, default_fps: float) -> np.ndarray:
        """Return each frame's time since the first. `default_fps` is a frame folder's rate."""
        onsets = np.arange(self.num_frames) if self.onsets is None else self.onsets
        return onsets / (self.fps or default_fps)

    def frames_at(self, positions: np.ndarray) -> np.ndarray:
        """Return the frame on show at each position, which is in units of 1 / fps."""
        if self.onsets is not None:
            positions = np.searchsorted(self.onsets, positions + 1e-3, side="right") - 1
        return np.clip(positions, 0, self.num_frames - 1).astype(np.int64)


class Tick(NamedTuple):
    """One beat of a video that plays at `fps`."""

    fps: float
    #: Returns the H x W x 3 frame then on show. A frame that nobody asks for is never converted.
    pixels: Callable[[], np.ndarray]


class Video:
    """A source of upright uint8 RGB frames, all of the first frame's size."""

    def __init__(self, path: str, short_side: int = 0) -> None:
        self.path = path
        self.short_side = short_side

    @property
    def sequential(self) -> bool:
        """Whether each process must decode the whole file before it can read a clip."""
        return False

    def timing(self, on_frame: Callable[[], None] = lambda: None) -> Timing:
        """Raises `DecodeError` for a video that is known not to be whole.

        Some files must be decoded to be counted, and then `on_frame` is called for each frame.
        """
        raise NotImplementedError

    def __iter__(self) -> Iterator[torch.Tensor]:
        """Yield every frame, H x W x 3."""
        raise NotImplementedError

    def stored_frames(self, part: range | None = None) -> Iterator[av.VideoFrame]:
        """Yield every frame, or a consecutive `part`, in its stored size, turn and pixel format."""
        raise NotImplementedError

    def pick(self, indices: list[int]) -> Iterator[np.ndarray]:
        """Yield an H x W x 3 frame for each of the ascending, distinct `indices`."""
        raise NotImplementedError

    def play(self, target_fps: float) -> Iterator[Tick]:
        """Yield what is on show at a steady rate, decoding once and counting nothing beforehand.

        A folder plays at `target_fps`, and no file much slower than that.
        """
        for number in range(self.timing().num_frames):
            yield Tick(target_fps, functools.partial(self._frame_at, number))

    def _frame_at(self, index: int) -> np.ndarray:
        return next(self.pick([index]))

    def read(self, indices: Iterable[int], region: Region | None = None) -> torch.Tensor:
        """Return T x H x W x 3. An index past the end gives the last frame.

        `region` is asked once, and only that part of each frame is kept.
        """
        slots: dict[int, list[int]] = {}
        order = [operator.index(index) for index in indices]
        for slot, index in enumerate(order):
            if index < 0:
                raise IndexError(f"Frame indices count from 0, but {index} was asked for.")
            slots.setdefault(index, []).append(slot)
        if not order:
            return self.read([0], region)[:0]
        wanted = sorted(slots)
        clip = None
        for index, frame in zip(wanted, self.pick(wanted), strict=True):
            if clip is None:
                height, width, _ = frame.shape
                top, left, rows, columns = (
                    region(height, width) if region else (0, 0, height, width)
                )
                clip = np.empty((len(order), rows, columns, 3), np.uint8)
            for slot in slots[index]:
                clip[slot] = frame[top : top + rows, left : left + columns]
        return torch.from_numpy(clip)


def decoded_size(width: int, height: int, short_side: int) -> tuple[int, int]:
    """Return the width and height to decode to. A small reduction costs more than it saves."""
    shortest = min(width, height)
    if not short_side or shortest <= 2 * short_side:
        return width, height
    return width * short_side // shortest, height * short_side // shortest


def size_problem(width: int, height: int) -> str:
    """Say why frames of this size are refused, or nothing."""
    if width * height <= MAX_PIXELS:
        return ""
    return f"its {width}x{height} frames {OVER_THE_LIMIT}"
