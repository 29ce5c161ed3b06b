"""Finding the frame rate and frame times from timestamps that may repeat, jump or be absent."""

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np
from av import VideoFrame

from slowvid.datasets.decoder.container import OpenedVideo
from slowvid.datasets.decoder.notices import report_notice
from slowvid.datasets.decoder.video import Timing

_FFMPEG_DEFAULT_FPS = 25
# A stated frame rate this high is really the resolution of the file's timestamps.
_MAX_FPS = 1000
# A longer gap is a jump of the recorder's clock, and not a pause. The first limit is for the
# formats that let timestamps jump, such as MPEG-TS.
_LONGEST_PAUSE_IF_CLOCK_MAY_JUMP, _LONGEST_PAUSE = 3600, 24 * 3600
# A longer pause, in seconds, is reported, because it may also be a lost part or a jump.
_NOTABLE_PAUSE = 5
# Up to this many frames in a row may have timestamps that lie far from those around them.
_MOST_STRAY_FRAMES = 8
# A smaller step back in time means that neighbouring frames are out of order, not a new clock.
_RESTART_SECONDS = 0.25
# When a file is played in one pass, its frame rate is estimated from this many first frames.
_HEAD_FRAMES = 8

#: A decoded frame's presentation and decoding timestamps, `pts` and `dts`.
PtsAndDts = tuple[int | None, int | None]
Stamped = TypeVar("Stamped")


class TimestampClock:
    """Turns one stream's timestamps into times that continue smoothly where the timestamps jump.

    All values are in seconds, and the first frame gets the time `start`. `may_jump` says whether
    the format allows jumps. A gap of over `longest_pause` is a jump, and not a pause in the video.
    """

    def __init__(self, may_jump: bool, start: float = 0) -> None:
        self.longest_pause: float = _LONGEST_PAUSE_IF_CLOCK_MAY_JUMP if may_jump else _LONGEST_PAUSE
        self.expected_time = start
        self.latest_timestamp = -math.inf
        #: What to add to a timestamp to get its time. It changes at each jump.
        self.offset: float | None = None

    def restarts_at(self, timestamp: float) -> bool:
        """Tell whether this next timestamp goes back so far that it must be from a new clock."""
        return timestamp - self.latest_timestamp < -_RESTART_SECONDS

    def time_of(self, timestamp: float | None, duration: float) -> float:
        """Return the next frame's time.

        `duration` is how long that frame lasts, unless the following timestamp says otherwise.
        """
        time = self.expected_time
        if timestamp is not None:
            gap = timestamp - self.latest_timestamp
            jumped_ahead = gap > self.longest_pause and gap > 3 * duration
            if self.offset is None or jumped_ahead or self.restarts_at(timestamp):
                self.offset = time - timestamp
                self.latest_timestamp = timestamp
            elif gap > 0:
                time = timestamp + self.offset
                self.latest_timestamp = timestamp
        self.expected_time = time + duration
        return time


def without_strays(
    stamped: Iterable[tuple[float | None, Stamped]], duration: float
) -> Iterator[tuple[float | None, Stamped]]:
    """Replace timestamps by None where a few leave the clock, which then goes on as before.

    Args:
        stamped: Pairs of a timestamp in seconds, or None, and what it belongs to.
        duration: The usual seconds from one timestamp to the next.
    """
    longest_step = max(1, 3 * duration)
    # The pairs since a jump, and the timestamps before the jump and of the latest pair.
    held: list[tuple[float | None, Stamped]] = []
    before_jump, latest = 0.0, None
    for pair in stamped:
        timestamp = pair[0]
        if timestamp is not None:
            if latest is not None and not -_RESTART_SECONDS <= timestamp - latest <= longest_step:
                if held and 0 < timestamp - before_jump <= longest_step + len(held) * duration:
                    yield from ((None, owner) for _, owner in held)
                    held = []
                else:
                    yield from held
                    held, before_jump, latest = [pair], latest, timestamp
                    continue
            latest = timestamp
        if not held:
            yield pair
            continue
        held.append(pair)
        if len(held) > _MOST_STRAY_FRAMES:
            yield from held
            held = []
    yield from held


def _frame_times(
    source: OpenedVideo, stamped: Iterable[tuple[int | None, Stamped]], duration: float
) -> Iterator[tuple[float, Stamped]]:
    """Replace each frame's timestamp by its time, and report where a player may show another."""
    clock, time_base = TimestampClock(source.clock_may_jump), _time_base(source)
    in_seconds = ((None if stamp is None else stamp * time_base, frame) for stamp, frame in stamped)
    jump_times: list[float] = []
    pauses: list[tuple[float, float]] = []
    notable_pause = max(_NOTABLE_PAUSE, 10 * duration)
    for timestamp, frame in without_strays(in_seconds, duration):
        offset, expected_time = clock.offset, clock.expected_time
        time = clock.time_of(timestamp, duration)
        if clock.offset != offset and offset is not None:
            jump_times.append(time)
        elif time - expected_time > notable_pause:
            pauses.append((expected_time, time))
        yield time, frame
    if jump_times:
        report_notice(
            source.path,
            f"its timestamps jump {len(jump_times)} time(s), first at {jump_times[0]:.1f} s. The "
            "later frames follow without a gap, so a player may show them at other times.",
        )
    if pauses:
        start, end = pauses[0]
        report_notice(
            source.path,
            f"it has {len(pauses)} gap(s) without frames, first from {start:.1f} s to {end:.1f} s. "
            "A gap counts as a pause, during which the last picture stays.",
        )


def timing_of_frames(source: OpenedVideo, pairs: Sequence[PtsAndDts]) -> Timing:
    """Return a video's timing from both timestamps of each decoded frame."""
    get_timestamp = _choose_timestamp(source, pairs)
    return measure_timing(source, [get_timestamp(pair) for pair in pairs])


def measure_timing(source: OpenedVideo, timestamps: Sequence[int | None]) -> Timing:
    """Return a video's timing from one timestamp for each frame, in display order."""
    num_frames, time_base = len(timestamps), _time_base(source)
    usual_fps = _usual_fps(source, timestamps)
    times = np.array(timestamps, dtype=np.float64) * time_base  # None becomes NaN.
    steps = np.diff(times)
    if num_frames > 1 and ((steps > 0) & (steps <= 1)).all():  # Nothing to mend or to report.
        times -= times[0]
    else:
        stamped = zip(timestamps, itertools.repeat(None))
        times = np.array([time for time, _ in _frame_times(source, stamped, 1 / usual_fps)])
    # A frame whose time was estimated must not come after a later frame that has a timestamp.
    seconds = np.minimum.accumulate(times[::-1])[::-1]
    if not seconds[-1]:
        return Timing(num_frames, usual_fps)
    # Timestamps are rounded to the time base, so a frame rate that fits them is more exact.
    for fps in (*_stated_frame_rates(source), usual_fps):
        if abs((num_frames - 1) / fps - seconds[-1]) < 0.999 * time_base:
            return Timing.of(seconds, fps)
    return Timing.of(seconds)


def playing_rate(fps: float, target_fps: float) -> float:
    """Return the frame rate to play at: the first multiple of `fps` not much below `target_fps`.

    A screen recording's usual frame rate can be far below the frame rate of its busy moments.
    """
    # Frame rates near the target, such as 24 for 30, stay as they are.
    return min(fps * math.ceil(0.75 * target_fps / fps), _MAX_FPS)


def at_steady_rate(
    frames: Iterator[VideoFrame], source: OpenedVideo, target_fps: float
) -> Iterator[tuple[float, VideoFrame]]:
    """Resample to a constant frame rate by repeating or dropping frames. Yields (fps, frame)."""
    head = list(itertools.islice(frames, _HEAD_FRAMES))
    pairs = [(frame.pts, frame.dts) for frame in head]
    get_timestamp = _choose_timestamp(source, pairs)
    usual_fps = _usual_fps(source, [get_timestamp(pair) for pair in pairs])
    fps = playing_rate(usual_fps, target_fps)
    num_yielded, previous_frame = 0, head[0]
    frames = itertools.chain(iter(head), frames)
    del head  # So that the first frames are freed once they have been played.
    stamped = ((get_timestamp((frame.pts, frame.dts)), frame) for frame in frames)
    for time, frame in _frame_times(source, stamped, 1 / usual_fps):
        # The previous frame stays on screen until the output position of this frame.
        position = round(time * fps)
        while num_yielded < position:
            yield fps, previous_frame
            num_yielded += 1
        previous_frame = frame
    yield fps, previous_frame


def _choose_timestamp(
    source: OpenedVideo, pairs: Sequence[PtsAndDts]
) -> Callable[[PtsAndDts], int | None]:
    """Return a function that takes a frame's (pts, dts) and gives the timestamp to trust.

    As in FFmpeg, that is `pts` unless the `dts` are in better order. If even the better kind is
    mostly out of order, the function always gives None.
    """
    all_pts = [pts for pts, _ in pairs if pts is not None]
    all_dts = [dts for _, dts in pairs if dts is not None]
    pts_steps_back, dts_steps_back = _steps_back(all_pts), _steps_back(all_dts)
    # AVI stores no `pts`, so FFmpeg's values are guesses.
    use_dts = bool(all_dts) and (source.format == "avi" or dts_steps_back < pts_steps_back)
    steps_back = dts_steps_back if use_dts else pts_steps_back
    # Joined recordings step back now and then. Frames stamped in file order do so all the time.
    if steps_back > max(1, len(pairs) / _HEAD_FRAMES):
        return lambda pair: None
    return operator.itemgetter(1 if use_dts else 0)


def _steps_back(timestamps: Iterable[int]) -> int:
    """Count the timestamps that are earlier than their predecessor."""
    return sum(after < before for before, after in itertools.pairwise(timestamps))


def _usual_fps(source: OpenedVideo, timestamps: Sequence[int | None]) -> float:
    """Return the frame rate between pauses, or FFmpeg's guess if the timestamps do not give it."""
    values = np.array(timestamps, dtype=np.float64)  # None becomes NaN.
    # A timestamp that several frames share belongs to the first of them.
    indices = np.flatnonzero(~np.isnan(values) & (np.diff(values, prepend=np.nan) != 0))
    time_base = _time_base(source)
    gaps = np.diff(values[indices]) / np.diff(indices) * time_base
    gaps = np.sort(gaps[gaps > 0])
    stated_rates = _stated_frame_rates(source)
    stated_fps = stated_rates[0] if stated_rates else _FFMPEG_DEFAULT_FPS
    if len(timestamps) > 1 and _is_rate_a_guess(source, has_timestamps=len(gaps) > 0):
        report_notice(
            source.path,
            f"its frames have no usable timestamps, so their times assume {stated_fps:.4g} fps.",
        )
    if not len(gaps):
        return stated_fps
    median_gap = float(gaps[(len(gaps) - 1) // 2])
    # A stream that was copied from Matroska stays rounded to the millisecond.
    tolerance = min(max(time_base, 1e-3), median_gap / 5)
    for fps in stated_rates:
        if abs(1 / fps - median_gap) <= tolerance:
            return fps
    return 1 / median_gap


def _is_rate_a_guess(source: OpenedVideo, has_timestamps: bool) -> bool:
    if source.is_bare_stream:
        return not source.stream.codec_context.framerate
    # FFmpeg invents the timestamps of a mere series of pictures.
    return not has_timestamps or source.format in ("jpeg_pipe", "mpjpeg")


def _stated_frame_rates(source: OpenedVideo) -> list[float]:
    rates = source.stream.guessed_rate, source.stream.average_rate
    return [float(rate) for rate in rates if rate and 0 < rate < _MAX_FPS]


def _time_base(source: OpenedVideo) -> float:
    """Return the unit of the stream's timestamps, in seconds."""
    return float(source.stream.time_base or 0)
