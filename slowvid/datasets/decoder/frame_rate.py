"""A video's timing, from its frames' timestamps."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from av import VideoFrame
from av.video.stream import VideoStream

from slowvid.datasets.decoder.video import Timing

_FFMPEG_DEFAULT_FPS = 25
_FASTEST_PLAYING_RATE = 1000


def measure_timing(stream: VideoStream, timestamps: Sequence[int | None] | np.ndarray) -> Timing:
    """Where the frames' `timestamps` are missing or out of order, the header's rate holds."""
    stamps = np.array(timestamps, dtype=np.float64)  # None becomes NaN, which is never in order.
    count = len(stamps)
    stated = stated_rate(stream)
    if count < 2 or not stream.time_base or not (np.diff(stamps) > 0).all():
        return Timing(count, stated)
    tick = float(stream.time_base)
    seconds = (stamps - stamps[0]) * tick
    # Timestamps are rounded to a tick, so the stated rate is the more exact where they bear it out.
    agrees = abs((count - 1) / stated - seconds[-1]) <= tick
    return Timing.of(seconds, stated if agrees else None)


def playing_rate(fps: float, target_fps: float) -> float:
    """Return `fps`, or its first multiple that is not much below `target_fps`.

    A screen recording's mean rate can be far below that of its busy moments. Other files state
    their clock's rate, such as 90,000.
    """
    # Rates near the target, such as 24 for 30, stay as they are.
    return min(fps * math.ceil(0.75 * target_fps / fps), _FASTEST_PLAYING_RATE)


def at_steady_rate(
    frames: Iterable[VideoFrame], stream: VideoStream, fps: float
) -> Iterator[VideoFrame]:
    """Yield the frame on show at each multiple of 1 / `fps`, repeating or dropping some.

    From the first timestamp that is missing or out of order, the header's rate holds.
    """
    per_stamp, per_frame = float(stream.time_base or 0) * fps, fps / stated_rate(stream)
    ticks, first_stamp, in_order = 0, 0, bool(per_stamp)
    shown: VideoFrame | None = None
    for number, frame in enumerate(frames):
        stamp = frame.pts or 0
        in_order &= frame.pts is not None and (shown is None or stamp > (shown.pts or 0))
        if shown is None:
            first_stamp = stamp
        else:
            due = round((stamp - first_stamp) * per_stamp if in_order else number * per_frame)
            for _ in range(ticks, due):
                yield shown
            ticks = max(ticks, due)
        shown = frame
    if shown is not None:
        yield shown


def stated_rate(stream: VideoStream) -> float:
    return float(stream.average_rate or stream.guessed_rate or _FFMPEG_DEFAULT_FPS)
