"""Frames that come one by one, each with its time."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator

import av
import numpy as np
from torch import Tensor

from slowvid.datasets.decoder.frame_rate import playing_rate
from slowvid.datasets.decoder.pictures import FrameConverter
from slowvid.datasets.decoder.video import Tick
from slowvid.datasets.sampling.windows import WindowCutter, WindowViews
from slowvid.inference.viewer import Spacing, Viewer, Window
from slowvid.utils.errors import UserError


class FpsResampler:
    """Repeats or drops frames, for a steady rate. No frame waits for the next one."""

    def __init__(self, fps: float) -> None:
        self.fps, self._beats = fps, 0
        self._shown: Tick | None = None

    def ticks(self, seconds: float, pixels: Callable[[], np.ndarray]) -> Iterator[Tick]:
        """`seconds` count from the first frame."""
        due, tick = round(seconds * self.fps), Tick(self.fps, pixels)
        paused = itertools.repeat(self._shown or tick, due - self._beats)
        ticks = itertools.chain(paused, [tick] if due >= self._beats else [])
        self._beats, self._shown = max(self._beats, due + 1), tick
        return ticks


class FrameStream:
    """Scores windows of the frames that are pushed to it, as if they were a file's."""

    # The times of the first frame, and of the latest.
    _first: float | None
    _last: float

    def __init__(self, viewer: Viewer, fps: float, spacing: Spacing) -> None:
        viewer.trained.require("scores")
        if not 0 < fps < math.inf:
            raise UserError(f"The rate ({fps}) is in frames a second, above 0.")
        self._viewer, self._fps, self._spacing = viewer, fps, viewer.filled(spacing)
        self._begin()

    def push(self, frame: np.ndarray | Tensor, seconds: float | None = None) -> list[Window]:
        """Take a uint8 RGB frame, H x W x 3, and return the windows that it completes.

        `seconds` is its time on any clock, which the windows then follow. By default it is 1 / fps
        after the last frame's, from 0.
        """
        # A copy, as a camera's library may fill the same array again.
        pixels = np.asarray(frame.cpu() if isinstance(frame, Tensor) else frame).copy()
        if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:
            raise UserError(f"A frame is uint8, H x W x 3, not {pixels.dtype}, {pixels.shape}.")
        if seconds is None:
            seconds = 0.0 if self._first is None else self._last + 1 / self._fps
        if not (math.isfinite(seconds) and seconds >= self._last):
            raise UserError(f"A frame at {seconds} s cannot follow one at {self._last} s.")
        self._first, self._last = seconds if self._first is None else self._first, seconds
        picture = functools.partial(self._convert, av.VideoFrame.from_ndarray(pixels, "rgb24"))
        ticks = self._metronome.ticks(seconds - self._first, picture)
        return self._scored(views for tick in ticks for views in self._cutter.add(tick))

    def finish(self) -> list[Window]:
        """Return the last window, if it is cut short. Frames that follow start a new video."""
        windows = self._scored(self._cutter.finish())
        self._begin()
        return windows

    def _begin(self) -> None:
        trained = self._viewer.trained
        self._cutter = WindowCutter(trained.views, *self._spacing)
        self._metronome = FpsResampler(playing_rate(self._fps, trained.cfg.DATA.TARGET_FPS))
        self._convert = FrameConverter(trained.pipeline.decoding_short_side)
        self._first, self._last = None, -math.inf

    def _scored(self, windows: Iterable[WindowViews]) -> list[Window]:
        moved = (views.later_by(self._first or 0) for views in windows)
        return [self._viewer.evaluate("scores", "The pushed video", views) for views in moved]
