"""A time range of a video, read as if it were a whole video."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator

import av
import numpy as np
import torch

from slowvid.datasets.decoder.frame_rate import playing_rate
from slowvid.datasets.decoder.video import PlaybackFrame, Timing, Video
from slowvid.utils.errors import UserError

#: Annotation files round the end of a video up to a whole second.
OVERSHOOT_SECONDS = 1
# Annotation files give a frame's time to the millisecond, as many containers do.
_ROUNDING_SECONDS = 1e-3


class SpanError(UserError):
    """Raised for a span outside its video. The annotation is wrong, so loaders do not skip it."""


class Span(Video):
    """A `Video` of the frames that appear from `start` up to, but not at, `end`.

    The constructor reads nothing, so a span outside the video raises `SpanError` on first use.

    Args:
        whole: The whole video.
        start: The start, in seconds from the whole video's first frame.
        end: The end in seconds, or None for the end of the video.
        default_fps: The frame rate to assume for a folder of images.
    """

    def __init__(self, whole: Video, start: float, end: float | None, default_fps: float) -> None:
        super().__init__(whole.path, whole.short_side, whole.as_stored)
        self.whole, self.start, self.end, self.default_fps = whole, start, end, default_fps
        if not 0 <= start < (math.inf if end is None else end):
            raise SpanError(f"{self._name} must start at 0 or later, and before its end.")

    @property
    def sequential(self) -> bool:
        """Whether each process must decode the whole file before it can read a clip."""
        return self.whole.sequential

    def timing(self, on_frame: Callable[[], None] = lambda: None) -> Timing:
        """Return the timing of the span's frames. `on_frame` is as in `Video.timing`."""
        self.whole.timing(on_frame)
        return self._frames_and_timing[1]

    def __iter__(self) -> Iterator[torch.Tensor]:
        return (torch.from_numpy(frame.copy()) for frame in self.whole.pick(list(self._frames)))

    def stored_frames(self, part: range | None = None) -> Iterator[av.VideoFrame]:
        """Yield the span's frames, or the range `part` of them, as unconverted PyAV frames."""
        frames = self._frames if part is None else self._frames[part.start : part.stop]
        return self.whole.stored_frames(frames)

    def pick(self, indices: list[int]) -> Iterator[np.ndarray]:
        """Yield a uint8 RGB frame, H x W x 3, for each of the ascending, distinct `indices`."""
        frames = self._frames
        wanted = [frames[index] for index in indices if index < len(frames) - 1]
        num_before_last = len(wanted)
        # All the other indices give the span's last frame, which is decoded only once.
        last_repeats = len(indices) - num_before_last
        if last_repeats:
            wanted.append(frames[-1])
        for position, pixels in enumerate(self.whole.pick(wanted)):
            if position < num_before_last:
                yield pixels
            else:
                yield from itertools.repeat(pixels, last_repeats)

    def play(self, target_fps: float) -> Iterator[PlaybackFrame]:
        """Yield the span's frames at a constant frame rate. `target_fps` is as in `Video.play`."""
        timing = self.timing()
        native_fps = timing.fps or target_fps
        fps = playing_rate(native_fps, target_fps)
        positions = np.arange(round(timing.num_frames * fps / native_fps))
        indices = timing.frames_at(positions * native_fps / fps + 1e-6)
        shown, counts = np.unique(indices, return_counts=True)
        for pixels, count in zip(self.pick(shown.tolist()), counts.tolist(), strict=True):
            yield from [PlaybackFrame(fps, functools.partial(np.asarray, pixels))] * count

    def place_in_whole(self) -> tuple[Video, int, float]:
        """Return the whole video, the number of the span's first frame, and when it is shown."""
        first = self._frames[0]
        onset = float(self.whole.timing().seconds(self.default_fps)[first])
        starts_in_a_pause = onset < self.start - _ROUNDING_SECONDS
        return self.whole, first, self.start if starts_in_a_pause else onset

    @property
    def _name(self) -> str:
        end = "its end" if self.end is None else f"{self.end:g} s"
        return f"{self.path}: the span from {self.start:g} s to {end}"

    @property
    def _frames(self) -> range:
        return self._frames_and_timing[0]

    @functools.cached_property
    def _frames_and_timing(self) -> tuple[range, Timing]:
        """Return the frames' numbers in the whole video, and the span's timing."""
        num_frames, native_fps, onsets = self.whole.timing()
        fps = native_fps or self.default_fps
        duration = num_frames / fps
        end = duration if self.end is None else self.end
        if self.start >= duration or end >= duration + OVERSHOOT_SECONDS:
            raise SpanError(
                f"{self._name} is outside the video, which lasts {duration:.2f} s. "
                "Times are seconds from its first frame."
            )
        bounds = (np.array([self.start, end]) - min(_ROUNDING_SECONDS, 0.25 / fps)) * fps
        numbers = np.ceil(bounds) if onsets is None else np.searchsorted(onsets, bounds)
        first, stop = (min(int(number), num_frames) for number in numbers)
        if first == stop:
            # No frame appears during the span, so it gets the frame that is still on screen.
            return range(max(first - 1, 0), max(first, 1)), Timing(1, native_fps)
        if onsets is None:
            return range(first, stop), Timing(stop - first, native_fps)
        seconds = onsets[first:stop] / fps
        usual_gap = np.median(np.diff(seconds)) if len(seconds) > 1 else 1 / fps
        if seconds[0] - self.start > 1.5 * usual_gap:
            # The span starts in a pause, so it includes the frame shown during the pause.
            first, seconds = first - 1, np.r_[self.start, seconds]
        # One frame is too few to measure a frame rate.
        known_fps = fps if len(seconds) < 2 else None
        return range(first, stop), Timing.of(seconds - seconds[0], known_fps)
