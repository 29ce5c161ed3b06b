"""`Video`, the interface of video files and frame folders, and `Timing`, their frame times."""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import av
import numpy as np
import torch

from slowvid.datasets.decoder.audio import AudioBuffer

#: The most pixels in a frame. 8K video has half as many.
MAX_PIXELS = 8192 * 8192
OVER_THE_LIMIT = f"exceed the limit of {MAX_PIXELS:,} pixels; scale it down"

#: Takes a frame's height and width, and returns the top, left, height and width of a box inside it.
Region = Callable[[int, int], tuple[int, int, int, int]]


class Timing(NamedTuple):
    """When a video's frames are shown.

    Attributes:
        num_frames: The number of frames.
        fps: The mean frame rate, or None for a folder of images.
        onsets: For a variable frame rate, when each frame appears, in units of 1 / fps from the
            first frame. None for a constant frame rate.
    """

    num_frames: int
    fps: float | None = None
    onsets: np.ndarray | None = None

    @classmethod
    def of(cls, seconds: np.ndarray, fps: float | None = None) -> "Timing":
        """Build a timing from frame times.

        Args:
            seconds: Each frame's time since the first frame, of shape (num_frames,).
            fps: The mean frame rate. By default it is computed from `seconds`.

        Returns:
            The timing. It has `onsets` only if some frame is half a frame or more away from
            where a constant frame rate would put it.
        """
        fps = fps or (len(seconds) - 1) / float(seconds[-1])
        onsets = seconds * fps
        steady = np.abs(onsets - np.arange(len(seconds))).max() < 0.5
        return cls(len(seconds), fps, None if steady else onsets)

    def seconds(self, default_fps: float) -> np.ndarray:
        """Return each frame's time since the first frame.

        Args:
            default_fps: The frame rate to assume for a folder of images.

        Returns:
            Seconds, of shape (num_frames,).
        """
        onsets = np.arange(self.num_frames) if self.onsets is None else self.onsets
        return onsets / (self.fps or default_fps)

    def frames_at(self, positions: np.ndarray) -> np.ndarray:
        """Return the frames that are on screen at the given times.

        Args:
            positions: Times since the first frame, in units of 1 / fps, of any shape.

        Returns:
            int64 frame indices of the same shape, clamped to the video's frames.
        """
        if self.onsets is not None:
            positions = np.searchsorted(self.onsets, positions + 1e-3, side="right") - 1
        return np.clip(positions, 0, self.num_frames - 1).astype(np.int64)


class PlaybackFrame(NamedTuple):
    """One frame of a video that is played at the constant frame rate `fps`."""

    fps: float
    #: Returns the uint8 RGB frame, H x W x 3. Frames are converted only when this is called.
    pixels: Callable[[], np.ndarray]


class Video:
    """A source of upright uint8 RGB frames, which all have the size of the first frame.

    Get one from `open_video`. Frame indices count from 0, in display order.

    Args:
        path: The video file or the folder of images.
        short_side: As in `open_video`.
        as_stored: As in `open_video`.
    """

    def __init__(self, path: str, short_side: int = 0, as_stored: bool = False) -> None:
        self.path = path
        self.short_side = short_side
        self.as_stored = as_stored

    @property
    def sequential(self) -> bool:
        """Whether each process must decode the whole file before it can read a clip."""
        return False

    @functools.cached_property
    def frame_size(self) -> tuple[int, int]:
        """The height and width of the decoded frames."""
        height, width, _ = next(self.pick([0])).shape
        return height, width

    def place_in_whole(self) -> tuple["Video", int, float]:
        """Say where this video lies in the whole video, of which it may be a span.

        Returns:
            The whole video, and the number and the time in seconds of this video's first frame.
        """
        return self, 0, 0.0

    @property
    def has_audio(self) -> bool:
        """Whether this is a whole video with an audio stream."""
        return False

    def decode_audio(self, start: float, end: float) -> AudioBuffer:
        """Decode the audio of a time range.

        Args:
            start: Seconds from the first frame.
            end: Seconds from the first frame.

        Returns:
            A buffer from which that range can be read. It is empty if there is no audio.
        """
        return AudioBuffer()

    def timing(self, on_frame: Callable[[], None] = lambda: None) -> Timing:
        """Count the frames and find when each is shown.

        Args:
            on_frame: Called for each frame, if the file must be decoded to count its frames.

        Returns:
            The video's timing.

        Raises:
            DecodeError: If the video is known to be unreadable or cut off.
        """
        raise NotImplementedError

    def __iter__(self) -> Iterator[torch.Tensor]:
        """Yield every frame, H x W x 3."""
        raise NotImplementedError

    def stored_frames(self, part: range | None = None) -> Iterator[av.VideoFrame]:
        """Iterate over frames without resizing, rotating or converting them.

        Args:
            part: A range of consecutive frame indices, or None for all frames.

        Returns:
            An iterator of PyAV frames in their stored size, orientation and pixel format.
        """
        raise NotImplementedError

    def pick(self, indices: list[int]) -> Iterator[np.ndarray]:
        """Iterate over some frames, without holding them all in memory.

        Args:
            indices: Ascending, distinct frame indices. An index past the end gives the last frame.

        Returns:
            An iterator with one uint8 RGB array, H x W x 3, for each index.
        """
        raise NotImplementedError

    def play(self, target_fps: float) -> Iterator[PlaybackFrame]:
        """Play the video at a constant frame rate, in one pass and without counting frames first.

        Args:
            target_fps: The frame rate at which a folder of images plays. A file plays at its usual
                frame rate, or at a multiple of it if that is much lower than `target_fps`.

        Returns:
            An iterator of frames, each with `fps` and a function `pixels` that gives H x W x 3.
        """
        for number in range(self.timing().num_frames):
            yield PlaybackFrame(target_fps, functools.partial(self._frame_at, number))

    def _frame_at(self, index: int) -> np.ndarray:
        return next(self.pick([index]))

    def read(self, indices: Iterable[int], region: Region | None = None) -> torch.Tensor:
        """Read some frames into one tensor.

        Args:
            indices: Frame indices, which may repeat and come in any order. An index past the end
                gives the last frame.
            region: Called once with the frames' height and width. It returns the top, left, height
                and width of the box to keep of each frame. By default whole frames are kept.

        Returns:
            uint8 RGB frames, T x H x W x 3, with one frame for each index.
        """
        requested = [operator.index(index) for index in indices]
        positions_by_index: dict[int, list[int]] = {}
        for position, index in enumerate(requested):
            if index < 0:
                raise IndexError(f"Frame indices count from 0, but {index} was asked for.")
            positions_by_index.setdefault(index, []).append(position)
        if not requested:
            # An empty clip still needs the height and width of a frame.
            return self.read([0], region)[:0]
        wanted = sorted(positions_by_index)
        clip = None
        for index, frame in zip(wanted, self.pick(wanted), strict=True):
            if clip is None:
                height, width, _ = frame.shape
                self.frame_size = height, width
                box = region(height, width) if region else (0, 0, height, width)
                top, left, rows, columns = box
                clip = np.empty((len(requested), rows, columns, 3), np.uint8)
            for position in positions_by_index[index]:
                clip[position] = frame[top : top + rows, left : left + columns]
        return torch.from_numpy(clip)


def decoded_size(width: int, height: int, short_side: int) -> tuple[int, int]:
    """Return the width and height to decode to. A small reduction costs more than it saves."""
    shortest = min(width, height)
    if not short_side or shortest <= 2 * short_side:
        return width, height
    return width * short_side // shortest, height * short_side // shortest


def size_problem(width: int, height: int) -> str:
    """Return why frames of this size cannot be decoded, or an empty string if they can."""
    if width * height <= MAX_PIXELS:
        return ""
    return f"its {width}x{height} frames {OVER_THE_LIMIT}"
