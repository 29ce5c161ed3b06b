"""The windows of one connection to a live source. This runs in the process that decodes."""

import contextlib
import functools
import itertools
import math
import time
from collections.abc import Iterator
from typing import NamedTuple

import av

from slowvid.datasets.decoder.container import VideoStream
from slowvid.datasets.decoder.frame_rate import TimestampClock, at_steady_rate
from slowvid.datasets.decoder.pictures import FrameConverter
from slowvid.datasets.decoder.sequential import decode_in_order
from slowvid.datasets.decoder.video import Tick
from slowvid.datasets.sampling.windows import WindowCutter, WindowViews
from slowvid.inference.live.pushed import FpsResampler
from slowvid.inference.live.sources import LiveSource, cause_of
from slowvid.inference.viewer import Spacing, Viewer, as_decode_error
from slowvid.utils.errors import DecodeError
from slowvid.utils.workers import WorkerHeartbeat


class Received(NamedTuple):
    """A window of a stretch, which is a run of frames on one clock, and is viewed as a video."""

    #: Its times count from the stretch's first frame.
    views: WindowViews
    #: When that frame was sent, by `time.monotonic`, as well as is known so far.
    began: float
    #: Whether the source is a file after all, which can wait and does not come back.
    is_file: bool


class Connection:
    def __init__(self, live: LiveSource, viewer: Viewer, spacing: Spacing) -> None:
        self.live, self.trained, self.spacing = live, viewer.trained, viewer.filled(spacing)

    def __call__(self, name: str, heartbeat: WorkerHeartbeat) -> Iterator[Received | None]:
        """None ends a stretch. A `DecodeError` says why the source was lost."""
        self._lost = "the stream has ended" if self.live.may_return else ""
        with as_decode_error(name), self.live.open() as source:
            is_file, stretches = bool(source.container.size), 0
            for frames in [decode_in_order(source)] if is_file else self._stretches(source):
                cutter, began = WindowCutter(self.trained.views, *self.spacing), math.inf
                for number, tick in enumerate(self._ticks(frames, source, is_file)):
                    heartbeat()
                    # The frame that was least delayed tells it best.
                    began = min(began, time.monotonic() - number / tick.fps)
                    yield from (Received(it, began, is_file) for it in cutter.add(tick))
                yield from (Received(it, began, is_file) for it in cutter.finish())
                yield None
                stretches += 1
        if not stretches:
            raise DecodeError(f"{name}: none of its frames can be decoded.")
        if self._lost and not is_file:
            raise DecodeError(f"{name}: {self._lost}.")

    def _stretches(self, source: VideoStream) -> Iterator[Iterator[av.VideoFrame]]:
        """A sender that starts again may do so without closing a pipe or a UDP port."""
        clock = TimestampClock(source.clock_may_jump or self.live.kind == "url")
        unit, jumps = float(source.stream.time_base or 0), 0

        def jumps_so_far(frame: av.VideoFrame) -> int:
            nonlocal jumps
            before = clock.offset
            clock.time_of(None if frame.pts is None else frame.pts * unit, 0)
            jumps += before not in (None, clock.offset)
            return jumps

        return (frames for _, frames in itertools.groupby(self._frames(source), jumps_so_far))

    def _frames(self, source: VideoStream) -> Iterator[av.VideoFrame]:
        """A stream may be joined between key frames, and may lose packets."""
        decoder = source.stream.codec_context
        try:
            for packet in source.packets():
                with contextlib.suppress(av.FFmpegError):
                    yield from decoder.decode(packet)
        except av.FFmpegError as error:
            self._lost = cause_of(error)
        with contextlib.suppress(av.FFmpegError):
            yield from decoder.decode(None)

    def _ticks(
        self, frames: Iterator[av.VideoFrame], source: VideoStream, is_file: bool
    ) -> Iterator[Tick]:
        convert = FrameConverter(self.trained.pipeline.decoding_short_side)
        target_fps = self.trained.cfg.DATA.TARGET_FPS
        if source.format == "mpjpeg" and not is_file:
            # These pictures have no times, and FFmpeg would take any camera for one of 25 fps.
            metronome, first = FpsResampler(target_fps), None
            for frame in frames:
                first = first or time.monotonic()
                picture = functools.partial(convert, frame)
                yield from metronome.ticks(time.monotonic() - first, picture)
        else:
            for fps, frame in at_steady_rate(frames, source, target_fps):
                yield Tick(fps, functools.partial(convert, frame))
