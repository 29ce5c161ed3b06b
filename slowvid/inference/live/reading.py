"""Decoding one connection to a live source into windows. This runs in the worker process.

A segment is a run of frames with continuous timestamps, which is treated as one video. A new
segment begins when the sender restarts.
"""

import contextlib
import functools
import itertools
import math
import time
from collections.abc import Iterator
from typing import NamedTuple

import av
import numpy as np

from slowvid.datasets.decoder.container import OpenedVideo
from slowvid.datasets.decoder.cropping import CropError
from slowvid.datasets.decoder.frame_rate import TimestampClock, at_steady_rate
from slowvid.datasets.decoder.geometry import GeometryTracker
from slowvid.datasets.decoder.notices import report_notice
from slowvid.datasets.decoder.sequential import decode_in_order
from slowvid.datasets.decoder.video import PlaybackFrame
from slowvid.datasets.sampling.windows import WindowViews
from slowvid.inference.live.extra_inputs import LiveWindowCutter, RecentSource, StreamWithAudio
from slowvid.inference.live.pushed import FpsResampler
from slowvid.inference.live.sources import LiveSource, cause_of
from slowvid.runtime.reader import Spacing, VideoReader, as_decode_error
from slowvid.utils.errors import DecodeError, UserError
from slowvid.utils.workers import WorkerHeartbeat

# After a longer gap in its timestamps, a sender that can reconnect is taken to have restarted.
_LONGEST_LIVE_PAUSE = 10


class LiveWindow(NamedTuple):
    """A decoded window of a segment."""

    #: The window's times count from the segment's first frame.
    views: WindowViews
    #: The best estimate so far of when the segment's first frame was sent, by `time.monotonic`.
    segment_began: float
    #: Whether the source turned out to be a file, which can wait for the model and has an end.
    is_file: bool


class LiveDecoder:
    """A worker's function: each call connects to the source once, and yields its windows.

    Args:
        source: What to connect to.
        reader: The model's reader, whose clips, crops and frame rate the windows get.
        spacing: The length and stride of the windows.
    """

    def __init__(self, source: LiveSource, reader: VideoReader, spacing: Spacing) -> None:
        self.source = source
        self.window, self.stride = reader.window_and_stride(spacing)
        self._reader = reader
        reader.require_no_files(source.name)

    def __call__(self, name: str, heartbeat: WorkerHeartbeat) -> Iterator[LiveWindow | None]:
        """Yield windows, and None after each segment. `DecodeError` says why the source is lost."""
        # The end of a source that can reconnect counts as a lost connection.
        self._why_lost = "the stream has ended" if self.source.can_reconnect else ""
        has_frames = False
        needs_audio = self._reader.pipeline.inputs.needs_audio
        with as_decode_error(name), self.source.open(needs_audio) as opened:
            stream = StreamWithAudio.of(opened) if needs_audio else opened
            is_file = bool(stream.container.size)
            # Audio is matched to frames by their timestamps, so it needs a segment for each clock.
            is_one_video = is_file and not (needs_audio and stream.clock_may_jump)
            segments = [decode_in_order(stream)] if is_one_video else self._segments(stream)
            for frames in segments:
                recent = RecentSource(self.source.name)
                if isinstance(stream, StreamWithAudio):
                    first_frame = next(frames)
                    recent = stream.source_from(first_frame)
                    frames = itertools.chain([first_frame], frames)
                played_frames = self._play(frames, stream, is_file)
                yield from self._windows(played_frames, recent, is_file, heartbeat)
                yield None
                has_frames = True
        if not has_frames:
            raise DecodeError(f"{name}: none of its frames can be decoded.")
        if self._why_lost and not is_file:
            raise DecodeError(f"{name}: {self._why_lost}.")

    def _windows(
        self,
        played_frames: Iterator[PlaybackFrame],
        recent: RecentSource,
        is_file: bool,
        heartbeat: WorkerHeartbeat,
    ) -> Iterator[LiveWindow]:
        """Cut one segment into windows."""
        cutter = LiveWindowCutter(self._reader.pipeline, self.window, self.stride, recent)
        segment_began = math.inf
        for frame_number, played in enumerate(played_frames):
            heartbeat()
            # A frame's arrival time minus its time in the video is the segment's start time plus
            # the frame's delay. The minimum over all frames is the best estimate of the start time.
            segment_began = min(segment_began, time.monotonic() - frame_number / played.fps)
            for views in cutter.add(played):
                yield LiveWindow(views, segment_began, is_file)
        for views in cutter.finish():
            yield LiveWindow(views, segment_began, is_file)

    def _segments(self, stream: OpenedVideo) -> Iterator[Iterator[av.VideoFrame]]:
        """Split the frames where timestamps jump: a sender may restart without closing a pipe."""
        clock = TimestampClock(stream.clock_may_jump)
        if self.source.can_reconnect and (stream.clock_may_jump or self.source.kind == "url"):
            clock.longest_pause = _LONGEST_LIVE_PAUSE
        seconds_per_unit = float(stream.stream.time_base or 0)
        jumps = 0

        def jumps_so_far(frame: av.VideoFrame) -> int:
            nonlocal jumps
            previous_offset = clock.offset
            clock.time_of(None if frame.pts is None else frame.pts * seconds_per_unit, 0)
            # The clock changes its offset to bridge a jump.
            if previous_offset is not None and clock.offset != previous_offset:
                jumps += 1
            return jumps

        return (frames for _, frames in itertools.groupby(self._frames(stream), jumps_so_far))

    def _frames(self, stream: OpenedVideo) -> Iterator[av.VideoFrame]:
        """Skip undecodable packets: a stream may be joined between key frames, or lose packets."""
        decoder, tracker = stream.stream.codec_context, GeometryTracker(stream)
        has_frames, num_skipped, next_report = False, 0, 1
        try:
            for packet in stream.packets():
                try:
                    frames = decoder.decode(packet)
                except av.FFmpegError:
                    num_skipped += has_frames
                    if num_skipped == next_report:  # A stream has no end at which to report.
                        next_report *= 10
                        report_notice(
                            self.source.name, f"skipped {num_skipped} damaged packet(s) so far."
                        )
                    continue
                has_frames = has_frames or bool(frames)
                yield from map(tracker.mark, frames)
        except av.FFmpegError as error:
            self._why_lost = cause_of(error)
        with contextlib.suppress(av.FFmpegError):
            # Flushes the frames that the decoder still holds.
            yield from map(tracker.mark, decoder.decode(None))

    def _play(
        self, frames: Iterator[av.VideoFrame], stream: OpenedVideo, is_file: bool
    ) -> Iterator[PlaybackFrame]:
        """Yield a segment's frames at a constant frame rate."""
        to_pixels = self._reader.frame_converter(self.source.name)

        def convert(frame: av.VideoFrame) -> np.ndarray:
            try:
                return to_pixels(frame)
            except CropError as error:  # Connecting again would not help.
                raise UserError(str(error)) from None

        target_fps = self._reader.cfg.DATA.TARGET_FPS
        is_from_camera = stream.format == "mjpeg" and self.source.kind == "url"
        if (stream.format == "mpjpeg" or is_from_camera) and not is_file:
            # Motion JPEG has no timestamps, and FFmpeg would assume 25 fps. Use the arrival times.
            resampler, first_arrival = FpsResampler(target_fps), None
            for frame in frames:
                if first_arrival is None:
                    first_arrival = time.monotonic()
                seconds = time.monotonic() - first_arrival
                yield from resampler.resample(seconds, functools.partial(convert, frame))
        else:
            shown = None
            for fps, frame in at_steady_rate(frames, stream, target_fps):
                if frame is not shown:  # A frame that stays on screen is yielded as one object.
                    shown, played = frame, PlaybackFrame(fps, functools.partial(convert, frame))
                yield played
