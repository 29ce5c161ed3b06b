"""Converts the times in a list, which may be in any unit, to seconds of their video."""

import functools
import math
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from slowvid.config import CfgNode
from slowvid.datasets.catalog.lists.cells import TO_THE_END, WHOLE_VIDEO, BadRow
from slowvid.datasets.decoder import Timing, open_video
from slowvid.datasets.decoder.span import OVERSHOOT_SECONDS
from slowvid.datasets.tables.numbers import AmbiguousNumber, read_number
from slowvid.utils.errors import DecodeError

#: [[hours:]minutes:]seconds
CLOCK_TIME = re.compile(r"(?:(\d+):)?(\d+):(\d+(?:[.,]\d*)?)")
#: hours:minutes:seconds:frames. A semicolon before the frames marks a drop-frame timecode.
TIMECODE = re.compile(r"(\d+)[:;]([0-5]\d)[:;]([0-5]\d)([:;])(\d{2,3})")
_NUMBER = re.compile(r"(\d[\d.,]*(?:[eE][-+]?\d+)?|\.\d+) ?s?")
_TIME = r"\d[\d:.]*(?:,\d+)? ?s?"
_RANGES = (
    re.compile(rf"({_TIME}) *(?:-+>?|\N{{EN DASH}}|to) *({_TIME})"),
    re.compile(r"[\[(] *([\d.]+) *[,; ] *([\d.]+) *[])]"),
)
# The minutes and seconds in 2.35, 2:35, or the 2:35:00 that a spreadsheet makes of 2:35.
_MINUTES_SECONDS = re.compile(r"(\d+)(?:[.,]([0-5]\d?))?|(\d+):([0-5]\d)(?::00)?")
_SECONDS_PER_UNIT = {"": 1, "seconds": 1, "ms": 0.001, "minutes": 60}

_TIME_ADVICE = (
    "Write `start` and `end` in seconds, as 83.5 or 1:23.5 or 0:01:23.5, or as timecodes such as "
    "00:01:23:12, with the end after the start. The word `end` is the video's end. Leave both "
    "empty for a whole video."
)
_AMBIGUITY_ADVICE = "Write it without a thousands separator, or add a 0 after its decimals."
_FRAMES_ADVICE = (
    "Frame numbers and timecodes are converted to seconds by their video. If the videos are not "
    "at hand, give their frame rate with DATA.ANNOTATION_FPS."
)
_POINT_ADVICE = (
    "To read a point event as a span around it, set DATA.POINT_EVENT_SECONDS to that span's "
    "length. To leave point events out, set it to 0."
)


class _Frame(NamedTuple):
    number: int


class _Timecode(NamedTuple):
    minutes: int
    seconds: int
    frames: int
    drops_frames: bool

    def frame_number(self, fps: float) -> int:
        """A timecode counts a whole number of frames per second, also at 29.97 fps."""
        nominal_fps = round(fps)
        if self.frames >= nominal_fps:
            problem = f"a timecode has the frame {self.frames}, but the video has {fps:.4g} fps"
            raise BadRow(problem, _TIME_ADVICE)
        number = (60 * self.minutes + self.seconds) * nominal_fps + self.frames
        if self.drops_frames and nominal_fps % 30 == 0:
            # The first two frame numbers in 30 are skipped in each minute, except every tenth.
            number -= nominal_fps // 15 * (self.minutes - self.minutes // 10)
        return number


class VideoClock:
    """Tells when the frames of videos are shown. Each video is opened at most once.

    Args:
        cfg: The config. If `DATA.ANNOTATION_FPS` is set, frames count at that rate in every video.
    """

    def __init__(self, cfg: CfgNode) -> None:
        self._data = cfg.DATA
        self._timings: dict[str, Timing | DecodeError] = {}

    def fps(self, path: str) -> float:
        """Return the rate at which a video's frames are counted. Raises `BadRow`."""
        return self._data.ANNOTATION_FPS or self._timing(path).fps or self._data.TARGET_FPS

    def onset(self, path: str, frame: int) -> float:
        """Return the time at which a frame, counted from 0, appears. Raises `BadRow`."""
        position: float = frame
        if not self._data.ANNOTATION_FPS:
            onsets = self._timing(path).onsets
            if onsets is not None and frame < len(onsets):
                position = float(onsets[frame])
        return position / self.fps(path)

    def duration(self, path: str) -> float | None:
        """Return a video's length in seconds, or None if it cannot be read."""
        try:
            timing = self._timing(path)
        except BadRow:
            return None
        return timing.num_frames / (timing.fps or self._data.TARGET_FPS)

    def all_last_until(self, ends: Iterable[tuple[str, float]]) -> bool:
        """Tell whether some of these videos can be read, and each that can lasts until its time."""
        is_any_readable = False
        for path, end in ends:
            duration = self.duration(path)
            if duration is not None and end > duration + OVERSHOOT_SECONDS:
                return False
            is_any_readable |= duration is not None
        return is_any_readable

    def _timing(self, path: str) -> Timing:
        if path not in self._timings:
            try:
                self._timings[path] = open_video(path, allow_urls=self._data.ALLOW_URLS).timing()
            except DecodeError as error:
                self._timings[path] = error
        timing = self._timings[path]
        if isinstance(timing, DecodeError):
            raise BadRow(str(timing).rstrip("."), _FRAMES_ADVICE)
        return timing


class SpanReader:
    """Reads the spans of one list.

    Args:
        units: The unit of each time column that the list has: "start", "end", "duration" or "span".
            A unit is one of `TIME_UNITS`, or "" for seconds where nothing says so.
        decimal_mark: The list's decimal separator, as `decimal_mark` gives it.
        cfg: The config.
    """

    def __init__(self, units: Mapping[str, str], decimal_mark: str, cfg: CfgNode) -> None:
        self.units = units
        self.clock = VideoClock(cfg)
        self._decimal_mark = decimal_mark
        self._point_seconds = cfg.DATA.POINT_EVENT_SECONDS
        # Features may stand in for a missing video, whose row then needs true times.
        self._needs_missing_videos = bool(cfg.LOCALISATION.FEATURE_DIR)

    def read(self, cells: Mapping[str, str], path: str, exists: bool) -> tuple[float, float] | None:
        """Return a row's start and end in seconds, or None for a point event that is left out.

        Args:
            cells: The row's cells, by their roles.
            path: The row's video.
            exists: Whether that video exists.

        Raises:
            BadRow: The times cannot be read.
        """
        start_cell, end_cell = self.cells_of(cells)
        if not start_cell and not end_cell:
            return WHOLE_VIDEO
        start_unit = self.units.get("span", self.units.get("start", ""))
        end_unit = self.units.get("end", self.units.get("duration") or start_unit)
        start_time = _parse_time(start_cell, start_unit, self._decimal_mark)
        end_time = _parse_time(end_cell, end_unit, self._decimal_mark)
        needs_video = isinstance(start_time, tuple) or isinstance(end_time, tuple)
        if needs_video and not (exists or self._needs_missing_videos):
            return WHOLE_VIDEO  # The row is reported as missing, or is left out.
        start, end = self._seconds(start_time, path), self._seconds(end_time, path)
        if "duration" in self.units:
            end += start
        if start < end:
            return round(start, 6), round(end, 6)
        problem = f"the span from {start_cell} to {end_cell} is empty"
        if start > end or start == math.inf:
            raise BadRow(problem, _TIME_ADVICE)
        if self._point_seconds is None:
            label = f" of {cells['label']!r}" if cells.get("label") else ""
            raise BadRow(f"{problem}: it is a point event{label}", _POINT_ADVICE)
        return self._span_around(start, path) if self._point_seconds else None

    def cells_of(self, cells: Mapping[str, str]) -> tuple[str, str]:
        """Return the texts of a row's start, and of its end or duration."""
        if "span" in self.units:
            return split_range(cells["span"]) or (cells["span"], "")
        return cells["start"], cells["duration" if "duration" in self.units else "end"]

    def _seconds(self, time: "float | _Frame | _Timecode", path: str) -> float:
        if isinstance(time, _Timecode):
            fps = self.clock.fps(path)
            return time.frame_number(fps) / fps
        return self.clock.onset(path, time.number) if isinstance(time, _Frame) else time

    def _span_around(self, point: float, path: str) -> tuple[float, float]:
        start, end = max(point - self._point_seconds / 2, 0), point + self._point_seconds / 2
        duration = self.clock.duration(path)
        if duration is not None and start < duration:
            end = min(end, duration)
        return round(start, 6), round(end, 6)


def split_range(cell: str) -> tuple[str, str] | None:
    """Return the two times in a cell such as `0:05-0:09` or `[5.0, 9.0]`, or None."""
    for pattern in _RANGES:
        if match := pattern.fullmatch(cell):
            return match[1].strip(), match[2].strip()
    return None


def read_seconds(cell: str, unit: str, decimal_mark: str) -> float | None:
    """Return the time in a cell, or None if it holds no time that can be read without a video."""
    try:
        time = _parse_time(cell, unit, decimal_mark)
    except BadRow:
        return None
    return None if isinstance(time, tuple) else time


@functools.lru_cache(maxsize=1 << 14)
def _parse_time(cell: str, unit: str, decimal_mark: str) -> "float | _Frame | _Timecode":
    if cell.lower() == TO_THE_END:
        return math.inf
    if unit == "minutes_seconds":
        if match := _MINUTES_SECONDS.fullmatch(cell):
            # A spreadsheet shortens 2.30 to 2.3.
            seconds = (match[2] or match[4] or "").ljust(2, "0")
            return 60 * int(match[1] or match[3]) + int(seconds)
    elif match := TIMECODE.fullmatch(cell):
        minutes = 60 * int(match[1]) + int(match[2])
        return _Timecode(minutes, int(match[3]), int(match[5]), drops_frames=match[4] == ";")
    elif match := CLOCK_TIME.fullmatch(cell.removesuffix("s").rstrip()):
        hours, minutes = int(match[1] or 0), int(match[2])
        seconds_in_minute = float(match[3].replace(",", "."))
        if seconds_in_minute < 60 and (match[1] is None or minutes < 60):
            return 3600 * hours + 60 * minutes + seconds_in_minute
    elif match := _NUMBER.fullmatch(cell):
        try:
            number = read_number(match[1], decimal_mark)
        except AmbiguousNumber as error:
            raise BadRow(str(error), _AMBIGUITY_ADVICE) from None
        except ValueError:
            number = math.nan
        if unit == "frame" and number.is_integer():
            return _Frame(int(number))
        if unit != "frame" and math.isfinite(number):
            return number * _SECONDS_PER_UNIT[unit]
    raise BadRow(f"{cell!r} is not a {'frame number' if unit == 'frame' else 'time'}", _TIME_ADVICE)
