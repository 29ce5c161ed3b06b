"""Finding the frame rate and frame times from timestamps that may repeat, jump or be absent."""

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from av import VideoFrame

from slowvid.datasets.decoder.container import OpenedVideo
from slowvid.datasets.decoder.video import Timing

_FFMPEG_DEFAULT_FPS = 25
# A stated frame rate this high is really the resolution of the file's timestamps.
_MAX_FPS = 1000
# Where the format lets timestamps jump, FFmpeg takes a longer gap for a jump and not for a pause.
_LONGEST_PAUSE_SECONDS = 10
# A smaller step back in time means that neighbouring frames are out of order, not a new clock.
_RESTART_SECONDS = 0.25
# When a file is played in one pass, its frame rate is estimated from this many first frames.
_HEAD_FRAMES = 8

#: A decoded frame's presentation and decoding timestamps, `pts` and `dts`.
PtsAndDts = tuple[int | None, int | None]


class TimestampClock:
    """Turns one stream's timestamps into times that continue smoothly where the timestamps jump.

    All values are in seconds, and the first frame gets the time `start`. `may_jump` says whether a
    long gap is a jump of the timestamps, and not a pause in the video.
    """

    def __init__(self, may_jump: bool, start: float = 0) -> None:
        self.longest_pause = _LONGEST_PAUSE_SECONDS if may_jump else math.inf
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


def timing_of_frames(source: OpenedVideo, pairs: Sequence[PtsAndDts]) -> Timing:
    """Return a video's timing from both timestamps of each decoded frame."""
    get_timestamp = _choose_timestamp(source, pairs)
    return measure_timing(source, [get_timestamp(pair) for pair in pairs])


def measure_timing(source: OpenedVideo, timestamps: Sequence[int | None]) -> Timing:
    """Return a video's timing from one timestamp for each frame, in display order."""
    num_frames, time_base = len(timestamps), _time_base(source)
    usual_fps = _usual_fps(source, timestamps)
    clock, frame_duration = TimestampClock(source.clock_may_jump), 1 / usual_fps
    times = [
        clock.time_of(None if timestamp is None else timestamp * time_base, frame_duration)
        for timestamp in timestamps
    ]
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
    clock, time_base = TimestampClock(source.clock_may_jump), _time_base(source)
    num_yielded, previous_frame = 0, head[0]
    frames = itertools.chain(iter(head), frames)
    del head  # So that the first frames are freed once they have been played.
    for frame in frames:
        timestamp = get_timestamp((frame.pts, frame.dts))
        time = clock.time_of(None if timestamp is None else timestamp * time_base, 1 / usual_fps)
        # The previous frame stays on screen until the output position of this frame.
        position = round(time * fps)
        yield from itertools.repeat((fps, previous_frame), position - num_yielded)
        num_yielded, previous_frame = max(num_yielded, position), frame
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
    if not len(gaps):
        return stated_rates[0] if stated_rates else _FFMPEG_DEFAULT_FPS
    median_gap = float(gaps[(len(gaps) - 1) // 2])
    # A stream that was copied from Matroska stays rounded to the millisecond.
    tolerance = min(max(time_base, 1e-3), median_gap / 5)
    for fps in stated_rates:
        if abs(1 / fps - median_gap) <= tolerance:
            return fps
    return 1 / median_gap


def _stated_frame_rates(source: OpenedVideo) -> list[float]:
    rates = source.stream.guessed_rate, source.stream.average_rate
    return [float(rate) for rate in rates if rate and 0 < rate < _MAX_FPS]


def _time_base(source: OpenedVideo) -> float:
    """Return the unit of the stream's timestamps, in seconds."""
    return float(source.stream.time_base or 0)
