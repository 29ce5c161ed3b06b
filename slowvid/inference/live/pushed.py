"""Scoring frames that a program pushes one by one, each with its time."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator

import av
import numpy as np
from torch import Tensor

from slowvid.datasets.decoder.frame_rate import playing_rate
from slowvid.datasets.decoder.video import PlaybackFrame
from slowvid.datasets.sampling.windows import WindowCutter, WindowViews
from slowvid.inference.windows import Window, WindowPredictor
from slowvid.runtime.reader import Spacing
from slowvid.runtime.still_windows import ChangeDetector
from slowvid.utils.errors import UserError

_NAME = "The pushed video"


class FpsResampler:
    """Repeats or drops frames to give a constant frame rate, without waiting for the next frame."""

    def __init__(self, fps: float) -> None:
        self.fps = fps
        self._frames_emitted = 0
        self._previous: PlaybackFrame | None = None

    def resample(self, seconds: float, pixels: Callable[[], np.ndarray]) -> Iterator[PlaybackFrame]:
        """Take one frame, and return the output frames that are due.

        Args:
            seconds: The frame's time, counted from the first frame.
            pixels: Returns the frame as H x W x 3. It is called only if the frame is needed.
        """
        position = round(seconds * self.fps)
        current = PlaybackFrame(self.fps, pixels)
        previous = current if self._previous is None else self._previous
        self._previous = current
        if position < self._frames_emitted:
            return iter([])  # An earlier frame has already filled this position.
        gap = position - self._frames_emitted
        self._frames_emitted = position + 1
        return itertools.chain(itertools.repeat(previous, gap), [current])


class FrameStream:
    """Scores windows of the frames that are pushed to it, as if they were a file's frames.

    Args:
        model: The model that scores the windows.
        fps: The approximate frame rate of the pushed frames.
        spacing: The length and stride of the windows.
    """

    _first_time: float | None
    _latest_time: float
    _latest_scores: Tensor

    def __init__(self, model: WindowPredictor, fps: float, spacing: Spacing) -> None:
        model.trained.require("scores")
        if not 0 < fps < math.inf:
            raise UserError(f"The frame rate ({fps}) is in frames a second, above 0.")
        self._model = model.in_memory_only()
        self._fps = fps
        self._window, self._stride = model.reader.window_and_stride(spacing)
        self._start_new_video()

    def push(self, frame: np.ndarray | Tensor, seconds: float | None = None) -> list[Window]:
        """Add a frame to the video.

        Args:
            frame: uint8 RGB, H x W x 3.
            seconds: The frame's time on any clock, which the windows' times then follow. By default
                the first frame is at 0, and each later frame 1 / fps after the previous frame.

        Returns:
            The scored windows that this frame completes. Usually there is none.
        """
        # Copied, because a camera's library may fill the same array again.
        pixels = np.asarray(frame.cpu() if isinstance(frame, Tensor) else frame).copy()
        if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or pixels.size == 0:
            raise UserError(f"A frame is uint8, H x W x 3, not {pixels.dtype}, {pixels.shape}.")
        if seconds is None:
            seconds = 0.0 if self._first_time is None else self._latest_time + 1 / self._fps
        if not (math.isfinite(seconds) and seconds >= self._latest_time):
            raise UserError(f"A frame at {seconds} s cannot follow one at {self._latest_time} s.")
        if self._first_time is None:
            self._first_time = seconds
        self._latest_time = seconds
        get_pixels = functools.partial(self._convert, av.VideoFrame.from_ndarray(pixels, "rgb24"))
        played_frames = self._resampler.resample(seconds - self._first_time, get_pixels)
        return self._score(
            window for played in played_frames for window in self._cutter.add(played)
        )

    def finish(self) -> list[Window]:
        """End the video. Frames that are pushed afterwards start a new video.

        Returns:
            The last window, if the video ended inside it, and otherwise an empty list.
        """
        windows = self._score(self._cutter.finish())
        self._start_new_video()
        return windows

    def _start_new_video(self) -> None:
        trained = self._model.trained
        self._cutter = WindowCutter(trained.views, self._window, self._stride)
        self._resampler = FpsResampler(playing_rate(self._fps, trained.cfg.DATA.TARGET_FPS))
        self._convert = self._model.reader.frame_converter(_NAME)
        self._changes = ChangeDetector(self._model.skip_still)
        self._first_time = None
        self._latest_time = -math.inf

    def _score(self, windows: Iterable[WindowViews]) -> list[Window]:
        offset = self._first_time or 0
        scored = []
        for window in windows:
            if self._changes.has_changed(window):
                try:
                    self._latest_scores = self._model.predict("scores", _NAME, window).values
                except BaseException:
                    self._changes.forget()  # The caller may go on pushing.
                    raise
            scores = self._latest_scores.clone()
            scored.append(Window(window.start + offset, window.end + offset, scores))
        return scored
