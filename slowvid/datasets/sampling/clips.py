"""Choosing the frames of a clip from a whole video, by PySlowFast's rule."""

from dataclasses import dataclass

import numpy as np
import torch

from slowvid.datasets.decoder import Timing


def uniform(low: float, high: float) -> float:
    """Draw a number between `low` and `high` from torch's global generator."""
    return low + (high - low) * torch.rand((), dtype=torch.float64).item()


def float32_linspace(start: float, end: float, count: int) -> np.ndarray:
    """Return `torch.linspace` in float32, bit for bit. An export's script has no torch."""
    first, last = np.float32(start), np.float32(end)
    if count == 1:
        return np.array([first])
    step = float((last - first) / np.float32(count - 1))
    # Torch counts each half from its own end, and rounds once, after the multiplication and sum.
    index = np.arange(count)
    from_first, from_last = float(first) + step * index, float(last) - step * index[::-1]
    return np.where(index < count // 2, from_first, from_last).astype(np.float32)


@dataclass(frozen=True)
class ClipSampler:
    """Clips of `num_frames` frames that last `num_frames * sampling_rate / target_fps` seconds.

    The frames are evenly spaced in time. A video that is shorter than a clip repeats its last
    frame. With a `sampling_rate` of 0, a clip has a frame from each of `num_frames` equal parts of
    the video.
    """

    num_frames: int
    sampling_rate: int
    target_fps: float = 30
    #: A random clip adds up to this much to `target_fps`.
    jitter_fps: float = 0
    #: Spread clips from one end of the video to the other, up to rounding down their spacing.
    #: Otherwise they stop short of its end.
    cover_both_ends: bool = False
    #: Take a single evaluation clip from the video's start, as PySlowFast does, not its centre.
    #: It is ignored with `cover_both_ends`.
    single_clip_at_start: bool = False

    @property
    def centres_single_clip(self) -> bool:
        """Whether an evaluation with one clip takes that clip from the video's centre."""
        return self.cover_both_ends or not self.single_clip_at_start

    def span(self, timing: Timing, extra_fps: float = 0) -> float:
        """Return a clip's length in source frames. A frame folder counts as at `target_fps`."""
        if not self.sampling_rate:  # From the first frame of the first part to that of the last.
            return timing.num_frames - timing.num_frames / self.num_frames + 1
        fps = timing.fps or self.target_fps
        return max(1.0, self.num_frames * self.sampling_rate * fps / (self.target_fps + extra_fps))

    def random(self, timing: Timing) -> np.ndarray:
        """Return the T frame indices of a training clip at a random position."""
        span = self.span(timing, uniform(0, self.jitter_fps))
        return self._clip(timing, uniform(0, max(timing.num_frames - span, 0)), span)

    def centre(self, timing: Timing) -> np.ndarray:
        """Return the T frame indices of the clip at the video's centre."""
        span = self.span(timing)
        return self._clip(timing, max(timing.num_frames - span, 0) // 2, span)

    def spread(self, timing: Timing, count: int) -> np.ndarray:
        """Return the frame indices of evenly spaced clips, as `count` x T."""
        if count == 1 and self.centres_single_clip:
            return self.centre(timing)[None]
        span = self.span(timing)
        latest_start = max(timing.num_frames - span, 0)
        if self.cover_both_ends:
            starts = [clip * (latest_start // (count - 1)) for clip in range(count)]
        else:
            starts = [latest_start * clip / count for clip in range(count)]
        return np.stack([self._clip(timing, start, span) for start in starts])

    def _clip(self, timing: Timing, start: float, span: float) -> np.ndarray:
        # In float32, whose rounding decides some of the frames that published models were given.
        return timing.frames_at(float32_linspace(start, start + span - 1, self.num_frames))
