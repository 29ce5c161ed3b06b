"""When a file's frames are shown, from timestamps that may repeat, jump or be missing."""

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from av import VideoFrame

from slowvid.datasets.decoder.container import OpenedVideo
from slowvid.datasets.decoder.video import Timing

_FFMPEG_DEFAULT_FPS = 25
# A file that states this much or more states the rate of its clock.
_FASTEST_RATE = 1000
# Where the format lets a clock jump, FFmpeg takes a longer gap for a jump and not for a pause.
_LONGEST_PAUSE_SECONDS = 10
# A smaller step back is disorder among neighbours.
_RESTART_SECONDS = 0.25
# How many frames tell the rate at which a file begins.
_HEAD_FRAMES = 8

#: A decoded frame's `pts` and `dts`.
Stamps = tuple[int | None, int | None]


class TimestampClock:
    """Turns the timestamps of one stream, in seconds, into times that run on from `start`."""

    def __init__(self, may_jump: bool, start: float = 0) -> None:
        self.longest_pause = _LONGEST_PAUSE_SECONDS if may_jump else math.inf
        self.due = start
        self.latest = -math.inf
        self.offset: float | None = None

    def time_of(self, stamp: float | None, step: float) -> float:
        """`step` is how long this frame lasts, unless the next timestamp says otherwise."""
        time = self.due
        if stamp is not None:
            gap = stamp - self.latest
            jumped = gap < -_RESTART_SECONDS or (gap > self.longest_pause and gap > 3 * step)
            if self.offset is None or jumped:
                self.offset, self.latest = time - stamp, stamp
            elif gap > 0:
                time, self.latest = stamp + self.offset, stamp
        self.due = time + step
        return time


def timing_of_frames(source: OpenedVideo, stamps: Sequence[Stamps]) -> Timing:
    return measure_timing(source, list(map(_choose_stamp(source, stamps), stamps)))


def measure_timing(source: OpenedVideo, timestamps: Sequence[int | None]) -> Timing:
    """`timestamps` has one for each frame, in display order."""
    count, tick = len(timestamps), _tick(source)
    rate = _usual_rate(source, timestamps)
    clock, step = TimestampClock(source.clock_may_jump), 1 / rate
    times = [clock.time_of(None if stamp is None else stamp * tick, step) for stamp in timestamps]
    # A frame that was given the usual step must not pass the next one with a time of its own.
    seconds = np.minimum.accumulate(times[::-1])[::-1]
    if not seconds[-1]:
        return Timing(count, rate)
    # Timestamps are rounded to a tick, so a stated rate is the more exact where they bear it out.
    rates = (*_stated_rates(source), rate)
    exact = (fps for fps in rates if abs((count - 1) / fps - seconds[-1]) < 0.999 * tick)
    return Timing.of(seconds, next(exact, None))


def playing_rate(fps: float, target_fps: float) -> float:
    """Return `fps`, or its first multiple that is not much below `target_fps`.

    A screen recording's usual rate can be far below that of its busy moments.
    """
    # Rates near the target, such as 24 for 30, stay as they are.
    return min(fps * math.ceil(0.75 * target_fps / fps), _FASTEST_RATE)


def at_steady_rate(
    frames: Iterator[VideoFrame], source: OpenedVideo, target_fps: float
) -> Iterator[tuple[float, VideoFrame]]:
    """Yield a playing rate and the frame on show at each of its beats, repeating or dropping."""
    head = list(itertools.islice(frames, _HEAD_FRAMES))
    stamps = [(frame.pts, frame.dts) for frame in head]
    choose = _choose_stamp(source, stamps)
    rate = _usual_rate(source, list(map(choose, stamps)))
    fps, clock, tick = (
        playing_rate(rate, target_fps),
        TimestampClock(source.clock_may_jump),
        _tick(source),
    )
    beats, shown = 0, head[0]
    frames = itertools.chain(iter(head), frames)
    del head
    for frame in frames:
        stamp = choose((frame.pts, frame.dts))
        due = round(clock.time_of(None if stamp is None else stamp * tick, 1 / rate) * fps)
        yield from itertools.repeat((fps, shown), due - beats)
        beats, shown = max(beats, due), frame
    yield fps, shown


def _choose_stamp(source: OpenedVideo, stamps: Sequence[Stamps]) -> Callable[[Stamps], int | None]:
    """Choose `pts`, or like FFmpeg `dts` if they are in better order, or neither."""
    kinds = [[stamp for stamp in kind if stamp is not None] for kind in zip(*stamps, strict=True)]
    faults = [_steps_back(kind) for kind in kinds]
    # AVI stores no `pts`, so they are guesses.
    chosen = int(bool(kinds[1]) and (source.format == "avi" or faults[1] < faults[0]))
    # Joined recordings step back now and then, and frames stamped in file order all the time.
    in_disorder = faults[chosen] > max(1, len(stamps) / _HEAD_FRAMES)
    return (lambda pair: None) if in_disorder else operator.itemgetter(chosen)


def _steps_back(stamps: Iterable[int]) -> int:
    return sum(after < before for before, after in itertools.pairwise(stamps))


def _usual_rate(source: OpenedVideo, timestamps: Sequence[int | None]) -> float:
    """Return the rate between pauses. Where the timestamps do not tell it, FFmpeg's guess holds."""
    stamps = np.array(timestamps, dtype=np.float64)  # None becomes NaN.
    # Of frames with the same timestamp, it belongs to the first.
    numbers = np.flatnonzero(~np.isnan(stamps) & (np.diff(stamps, prepend=np.nan) != 0))
    gaps = np.diff(stamps[numbers]) / np.diff(numbers) * (tick := _tick(source))
    gaps, stated = np.sort(gaps[gaps > 0]), _stated_rates(source)
    if not len(gaps):
        return stated[0] if stated else _FFMPEG_DEFAULT_FPS
    gap = float(gaps[(len(gaps) - 1) // 2])
    # A stream that was copied from Matroska stays rounded to the millisecond.
    rounding = min(max(tick, 1e-3), gap / 5)
    return next((fps for fps in stated if abs(1 / fps - gap) <= rounding), 1 / gap)


def _stated_rates(source: OpenedVideo) -> list[float]:
    rates = source.stream.guessed_rate, source.stream.average_rate
    return [float(rate) for rate in rates if rate and 0 < rate < _FASTEST_RATE]


def _tick(source: OpenedVideo) -> float:
    return float(source.stream.time_base or 0)
