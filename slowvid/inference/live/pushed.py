"""Scoring frames that a program pushes one by one, each with its time."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping

import av
import numpy as np
from torch import Tensor

from slowvid.datasets.decoder.audio import AudioBuffer
from slowvid.datasets.decoder.frame_rate import playing_rate
from slowvid.datasets.decoder.video import PlaybackFrame
from slowvid.datasets.sampling.windows import WindowViews
from slowvid.inference.live.extra_inputs import MAX_AUDIO_LAG, LiveWindowCutter, RecentSource
from slowvid.inference.windows import Window, WindowPredictor
from slowvid.runtime.reader import Spacing
from slowvid.runtime.still_windows import ChangeDetector
from slowvid.utils.errors import UserError

_NAME = "The pushed video"
# An array with more columns must be channels x samples.
_MAX_CHANNELS = 32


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

    A model with extra inputs also needs `push_audio`, or the `rows` of each frame.

    Args:
        model: The model that scores the windows.
        fps: The approximate frame rate of the pushed frames.
        spacing: The length and stride of the windows.
    """

    _first_time: float | None
    _latest_time: float
    _latest_scores: Tensor
    _latest_rows: Mapping[str, np.ndarray]
    _convert: Callable[[av.VideoFrame], np.ndarray]
    _resampler: FpsResampler
    _cutter: LiveWindowCutter

    def __init__(self, model: WindowPredictor, fps: float, spacing: Spacing) -> None:
        model.trained.require("scores")
        if not 0 < fps < math.inf:
            raise UserError(f"The frame rate ({fps}) is in frames a second, above 0.")
        self._model = model.in_memory_only()
        self._inputs = model.trained.pipeline.inputs
        self._fps = fps
        self._window, self._stride = model.reader.window_and_stride(spacing)
        self._start_new_video()

    def push(
        self,
        frame: np.ndarray | Tensor,
        seconds: float | None = None,
        rows: Mapping[str, np.ndarray | Tensor] | None = None,
    ) -> list[Window]:
        """Add a frame to the video.

        Args:
            frame: uint8 RGB, H x W x 3.
            seconds: The frame's time on any clock, which the windows' times then follow. By default
                the first frame is at 0, and each later frame 1 / fps after the previous frame.
            rows: For each input that is a per-frame array, such as "pose", this frame's row.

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
        new_rows = self._rows_by_suffix(rows or {})
        if self._first_time is None:
            self._first_time = self._recent.origin = seconds
        self._latest_time = seconds
        get_pixels = functools.partial(self._convert, av.VideoFrame.from_ndarray(pixels, "rgb24"))
        played_frames = self._resampler.resample(seconds - self._first_time, get_pixels)
        # A gap before this frame is filled with the previous frame.
        old_rows, self._latest_rows = self._latest_rows, new_rows
        return self._score(
            window
            for played in played_frames
            for window in self._cutter.add(
                played, new_rows if played.pixels is get_pixels else old_rows
            )
        )

    def push_audio(
        self, samples: np.ndarray | Tensor, sample_rate: int, seconds: float | None = None
    ) -> list[Window]:
        """Add audio, for a model that needs it. It may lag up to 3 seconds behind the frames.

        Args:
            samples: Samples, or samples x channels: floats from -1 to 1, or int16.
            sample_rate: The samples a second.
            seconds: The first sample's time, on the clock of the frames. By default the first call
                starts at 0, and each later call where the previous call's samples end.

        Returns:
            The scored windows that were waiting for this audio.
        """
        if not self._inputs.needs_audio:
            raise UserError("This model reads no audio. Push only frames.")
        array = np.asarray(samples.cpu() if isinstance(samples, Tensor) else samples)
        array = array[:, None] if array.ndim == 1 else array
        is_audio_dtype = array.dtype.kind == "f" or array.dtype == np.int16
        if not (is_audio_dtype and array.ndim == 2 and 0 < array.shape[1] <= _MAX_CHANNELS):
            raise UserError(
                f"Audio is float or int16, samples x channels, not {array.dtype}, {array.shape}."
            )
        if not (1 <= sample_rate < math.inf and math.isfinite(seconds or 0)):
            raise UserError(f"Audio cannot have the sample rate {sample_rate} at {seconds} s.")
        self._audio.add(array, int(sample_rate), seconds)
        return self._score(self._cutter.ready_windows())

    def finish(self) -> list[Window]:
        """End the video. Frames that are pushed afterwards start a new video.

        Returns:
            The last window if the video ended inside it, after any that waited for audio.
        """
        try:
            return self._score(self._cutter.finish())
        finally:
            self._start_new_video()

    def _start_new_video(self) -> None:
        trained = self._model.trained
        self._audio = audio = AudioBuffer()
        self._recent = RecentSource(_NAME, (lambda: audio) if self._inputs.needs_audio else None)
        self._latest_rows = {}
        self._cutter = LiveWindowCutter(trained.pipeline, self._window, self._stride, self._recent)
        self._resampler = FpsResampler(playing_rate(self._fps, trained.cfg.DATA.TARGET_FPS))
        self._convert = self._model.reader.frame_converter(_NAME)
        self._changes = ChangeDetector(self._model.skip_still)
        self._first_time = None
        self._latest_time = -math.inf

    def _rows_by_suffix(self, rows: Mapping[str, np.ndarray | Tensor]) -> dict[str, np.ndarray]:
        """Check that a frame has a row for each input that would read a file, and copy the rows."""
        suffixes = {name: extra.suffixes for name, extra in self._inputs.inputs.items()}
        needed = sorted(name for name in suffixes if suffixes[name])
        if sorted(rows) != needed:
            raise UserError(
                f"This model needs the `rows` {needed} with each frame, not {sorted(rows)}."
            )
        return {
            suffixes[name][0]: np.array(
                row.cpu().numpy() if isinstance(row, Tensor) else row, np.float32
            )
            for name, row in rows.items()
        }

    def _score(self, windows: Iterable[WindowViews]) -> list[Window]:
        offset = self._first_time or 0
        scored = []
        for window in windows:
            if self._inputs.needs_audio and not self._recent.has_audio_between(
                window.start, window.end
            ):
                raise UserError(
                    f"This model needs audio, but none was pushed for the frames from "
                    f"{window.start + offset:g} s on. Call `push_audio` within {MAX_AUDIO_LAG} s "
                    "of each frame, with times on the clock of the frames."
                )
            if self._changes.has_changed(window):
                try:
                    self._latest_scores = self._model.predict("scores", _NAME, window).values
                except BaseException:
                    self._changes.forget()  # The caller may go on pushing.
                    raise
            scores = self._latest_scores.clone()
            scored.append(Window(window.start + offset, window.end + offset, scores))
        return scored
