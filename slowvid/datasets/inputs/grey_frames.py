"""Small grey copies of a video's frames, on which an extra input can measure motion cheaply."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from slowvid.datasets.decoder.video import PlaybackFrame
from slowvid.utils.errors import UserError

OPENCV_PACKAGE = "opencv-python-headless"
GREY_WIDTH, GREY_HEIGHT = 80, 60
# A grey pixel is the mean of a square of this many samples a side, which evens out sensor noise.
_OVERSAMPLING = 4
# Windows start and end at whole frames, so they may reach this many frames beyond their times.
_ROUNDING_FRAMES = 2


def import_opencv() -> Any:
    """Return the module `cv2`, which is an optional dependency."""
    try:
        import cv2
    except ImportError as error:
        raise UserError(
            f"Measuring motion needs OpenCV, which cannot be imported ({error}). Install it with "
            f"`pip install {OPENCV_PACKAGE}`."
        ) from None
    return cv2


def small_grey_frame(pixels: np.ndarray) -> np.ndarray:
    """Shrink a uint8 RGB frame of H x W x 3 to float32 brightness from 0 to 255, as 60 x 80."""
    cv2 = import_opencv()
    sampled = cv2.resize(pixels, (GREY_WIDTH * _OVERSAMPLING, GREY_HEIGHT * _OVERSAMPLING))
    # The mean is taken in floating point, because a dark video has only a few grey levels.
    grey = cv2.cvtColor(sampled, cv2.COLOR_RGB2GRAY).astype(np.float32)
    return cv2.resize(grey, (GREY_WIDTH, GREY_HEIGHT), interpolation=cv2.INTER_AREA)


class RecentGreyFrames:
    """Keeps the grey frames of a playing video's latest window, so that it is decoded only once.

    Args:
        window: A window's length in seconds.
        stride: The seconds from one window's start to the next.
        delay: For how many seconds after a window's end its frames may still be asked for.
    """

    def __init__(self, window: float, stride: float, delay: float = 0) -> None:
        self._window, self._stride, self._delay = window, stride, delay
        self._frames: deque[np.ndarray] = deque()
        self._frames_seen = 0
        self._converted: PlaybackFrame | None = None
        self._latest = np.zeros((GREY_HEIGHT, GREY_WIDTH), np.float32)
        #: The time in seconds from which all kept frames are the same.
        self.still_since = 0.0

    def add(self, played: PlaybackFrame) -> None:
        """Take the next frame. One that stays on screen as the same object is converted once."""
        since_window_start = (self._frames_seen + _ROUNDING_FRAMES) % (self._stride * played.fps)
        is_in_a_window = since_window_start <= self._window * played.fps + 2 * _ROUNDING_FRAMES
        if is_in_a_window and played is not self._converted:
            self._converted, self._latest = played, small_grey_frame(played.pixels())
            self.still_since = self._frames_seen / played.fps
        self._frames.append(self._latest)
        self._frames_seen += 1
        frames_to_keep = math.ceil((self._window + self._delay) * played.fps) + _ROUNDING_FRAMES
        if len(self._frames) > frames_to_keep:
            self._frames.popleft()

    def passing_through(self, played_frames: Iterable[PlaybackFrame]) -> Iterator[PlaybackFrame]:
        """Add each frame, and then yield it."""
        for played in played_frames:
            self.add(played)
            yield played

    def at(self, positions: np.ndarray) -> np.ndarray:
        """Return the frames at N whole positions of the playback, as N x 60 x 80."""
        oldest_position = self._frames_seen - len(self._frames)
        return np.stack([self._frames[index] for index in (positions - oldest_position).tolist()])
