"""A stretch of a video, read as a video of its own."""

import functools
import math
from collections.abc import Callable, Iterator

import av
import numpy as np
import torch

from slowvid.datasets.decoder.frame_rate import playing_rate
from slowvid.datasets.decoder.video import Tick, Timing, Video
from slowvid.utils.errors import UserError

# Lists round the end of a video up to a whole second.
_OVERSHOOT_SECONDS = 1
# They give a frame's time to the millisecond, as many containers do.
_ROUNDING_SECONDS = 1e-3


class SpanError(UserError):
    """A span that its video does not have. The list is at fault, so no loader survives it."""


class Span(Video):
    """The frames that appear from `start` up to, but not at, `end`, in seconds from the first.

    None is the video's end, and `default_fps` is the rate of a frame folder. Nothing is read yet,
    so a span outside the video raises `SpanError` when it is first used.
    """

    def __init__(self, whole: Video, start: float, end: float | None, default_fps: float) -> None:
        super().__init__(whole.path, whole.short_side)
        self.whole, self.start, self.end, self.default_fps = whole, start, end, default_fps
        if not 0 <= start < (math.inf if end is None else end):
            raise SpanError(f"{self._name} must start at 0 or later, and before its end.")

    @property
    def sequential(self) -> bool:
        return self.whole.sequential

    def timing(self, on_frame: Callable[[], None] = lambda: None) -> Timing:
        self.whole.timing(on_frame)
        return self._located[1]

    def __iter__(self) -> Iterator[torch.Tensor]:
        return (torch.from_numpy(frame.copy()) for frame in self.whole.pick(list(self._frames)))

    def stored_frames(self, part: range | None = None) -> Iterator[av.VideoFrame]:
        frames = self._frames if part is None else self._frames[part.start : part.stop]
        return self.whole.stored_frames(frames)

    def pick(self, indices: list[int]) -> Iterator[np.ndarray]:
        frames = self._frames
        inside = [frames[index] for index in indices if index < len(frames) - 1]
        at_end = len(indices) - len(inside)
        for number, pixels in enumerate(self.whole.pick(inside + [frames[-1]] * bool(at_end))):
            yield from [pixels] * (1 if number < len(inside) else at_end)

    def play(self, target_fps: float) -> Iterator[Tick]:
        timing = self.timing()
        own_fps = timing.fps or target_fps
        fps = playing_rate(own_fps, target_fps)
        ticks = np.arange(round(timing.num_frames * fps / own_fps))
        shown, counts = np.unique(
            timing.frames_at(ticks * own_fps / fps + 1e-6), return_counts=True
        )
        for pixels, count in zip(self.pick(shown.tolist()), counts.tolist(), strict=True):
            yield from [Tick(fps, functools.partial(np.asarray, pixels))] * count

    @property
    def _name(self) -> str:
        end = "its end" if self.end is None else f"{self.end:g} s"
        return f"{self.path}: the span from {self.start:g} s to {end}"

    @property
    def _frames(self) -> range:
        return self._located[0]

    @functools.cached_property
    def _located(self) -> tuple[range, Timing]:
        """Return the frames' numbers in the whole video, and the span's own timing."""
        count, own_fps, onsets = self.whole.timing()
        fps = own_fps or self.default_fps
        duration = count / fps
        end = duration if self.end is None else self.end
        if self.start >= duration or end >= duration + _OVERSHOOT_SECONDS:
            raise SpanError(
                f"{self._name} is outside the video, which lasts {duration:.2f} s. "
                "Times are seconds from its first frame."
            )
        bounds = (np.array([self.start, end]) - min(_ROUNDING_SECONDS, 0.25 / fps)) * fps
        numbers = np.ceil(bounds) if onsets is None else np.searchsorted(onsets, bounds)
        first, stop = (min(int(number), count) for number in numbers)
        if first == stop:
            # No frame appears during the span, so it has the one that stays on show.
            return range(max(first - 1, 0), max(first, 1)), Timing(1, own_fps)
        if onsets is None:
            return range(first, stop), Timing(stop - first, own_fps)
        seconds = onsets[first:stop] / fps
        usual_gap = np.median(np.diff(seconds)) if len(seconds) > 1 else 1 / fps
        if seconds[0] - self.start > 1.5 * usual_gap:
            # The span starts in a pause, and the picture of that pause is part of it.
            first, seconds = first - 1, np.r_[self.start, seconds]
        return range(first, stop), Timing.of(
            seconds - seconds[0], fps if len(seconds) < 2 else None
        )
