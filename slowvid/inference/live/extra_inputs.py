"""Giving a live video's windows their extra inputs, whose audio may arrive after their frames."""

import contextlib
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

import av
import numpy as np
from av.audio.stream import AudioStream
from av.stream import Discard

from slowvid.datasets import ClipPipeline
from slowvid.datasets.decoder.audio import AudioBuffer, audio_stream
from slowvid.datasets.decoder.container import OpenedVideo
from slowvid.datasets.decoder.frame_rate import TimestampClock
from slowvid.datasets.decoder.video import PlaybackFrame
from slowvid.datasets.inputs.grey_frames import RecentGreyFrames
from slowvid.datasets.inputs.sources import ClipSource
from slowvid.datasets.sampling.windows import WindowCutter, WindowViews
from slowvid.utils.errors import UserError

#: How long a window waits for its audio, in seconds of later video.
MAX_AUDIO_LAG = 3
# Less missing audio than this, in seconds, is a rounding of timestamps.
_ROUNDING = 0.002


class RecentSource(ClipSource):
    """The latest seconds of a live video's audio and per-frame arrays.

    Args:
        name: The video's name, for messages.
        get_audio: Returns the buffer that the audio arrives in, or is None without audio.
        origin: The time of the video's first frame on the buffer's clock.
    """

    def __init__(
        self, name: str, get_audio: Callable[[], AudioBuffer] | None = None, origin: float = 0
    ) -> None:
        super().__init__(name)
        self._get_audio = get_audio
        self.origin = origin
        #: For each recent position of the playback, the frame's row of each array by its suffix.
        self.frame_rows: dict[int, Mapping[str, np.ndarray]] = {}

    @property
    def has_audio(self) -> bool:
        return self._get_audio is not None

    def awaits_audio(self, seconds: float) -> bool:
        """Tell whether audio from before this time has yet to arrive."""
        if self._get_audio is None:
            return False
        return self._get_audio().end - self.origin < seconds - _ROUNDING

    def has_audio_between(self, start: float, end: float) -> bool:
        """Tell whether any audio of this time range has arrived."""
        return self.decoded_audio(start, end).overlaps(start, end)

    def decoded_audio(self, start: float, end: float) -> AudioBuffer:
        return self._get_audio().later_by(-self.origin) if self._get_audio else AudioBuffer()

    def has_file(self, suffix: str) -> bool:
        return any(suffix in rows for rows in self.frame_rows.values())

    def rows(self, suffix: str, frame_indices: np.ndarray) -> np.ndarray:
        return np.stack([self.frame_rows[index][suffix] for index in frame_indices.tolist()])

    def forget_before(self, seconds: float, fps: float) -> None:
        """Free the audio and the rows from before this time."""
        if self._get_audio:
            self._get_audio().drop_before(self.origin + seconds)
        while self.frame_rows and (oldest := next(iter(self.frame_rows))) < seconds * fps:
            del self.frame_rows[oldest]


class LiveWindowCutter:
    """A `WindowCutter` that holds each window until its audio has come, and adds its inputs.

    Args:
        pipeline: The model's preprocessing.
        window: A window's length in seconds.
        stride: The seconds from one window's start to the next.
        source: Holds the audio and the arrays.
    """

    def __init__(
        self, pipeline: ClipPipeline, window: float, stride: float, source: RecentSource
    ) -> None:
        self._cutter = WindowCutter(pipeline.views, window, stride)
        self._pipeline, self._source = pipeline, source
        self._grey_frames = RecentGreyFrames(window, stride, delay=MAX_AUDIO_LAG + 1)
        self._waiting: deque[WindowViews] = deque()
        self._frames_seen = 0
        #: Where the video has got to, in seconds from its first frame.
        self.seconds = 0.0

    def add(
        self, played: PlaybackFrame, rows: Mapping[str, np.ndarray] | None = None
    ) -> list[WindowViews]:
        """Take the next frame with its `rows` by suffix, and return the windows that are ready."""
        if not self._pipeline.inputs:
            return list(self._cutter.add(played))
        if self._pipeline.inputs.needs_grey_frames:
            self._grey_frames.add(played)
        if rows:
            self._source.frame_rows[self._frames_seen] = rows
        self._frames_seen += 1
        self.seconds = self._frames_seen / played.fps
        self._waiting.extend(self._cutter.add(played))
        oldest_needed = self.seconds - self._cutter.window - MAX_AUDIO_LAG - 2
        self._source.forget_before(oldest_needed, played.fps)
        return self.ready_windows()

    def ready_windows(self) -> list[WindowViews]:
        """Return the windows whose audio has come, or which have waited too long for it."""
        windows = []
        while self._waiting:
            end = self._waiting[0].end
            if self._source.awaits_audio(end) and self.seconds <= end + MAX_AUDIO_LAG:
                break
            windows.append(self._with_inputs(self._waiting.popleft()))
        return windows

    def finish(self) -> list[WindowViews]:
        """End the video, and return all remaining windows with whatever audio has come."""
        return [self._with_inputs(window) for window in (*self._waiting, *self._cutter.finish())]

    def _with_inputs(self, window: WindowViews) -> WindowViews:
        inputs, rule = self._pipeline.inputs, self._pipeline.views
        return inputs.added_to(window, rule, self._source, self._grey_frames)


@dataclass
class StreamWithAudio(OpenedVideo):
    """An open live source that decodes its audio while its video packets are read.

    A sender that restarts repeats timestamps, so the audio of each restart has its own buffer.
    """

    audio: AudioStream = field(kw_only=True)
    _buffers: dict[int, AudioBuffer] = field(default_factory=lambda: {0: AudioBuffer()})
    _video_restarts = 0
    # How much audio has come since the two streams last agreed on the number of restarts.
    _unmatched_audio_seconds = 0.0

    @classmethod
    def of(cls, stream: OpenedVideo) -> "StreamWithAudio":
        """Start listening to a stream's audio, or raise an error if it has none."""
        audio = audio_stream(stream.path, stream.container)
        if audio is None:
            raise UserError(
                f"{stream.path} has no audio, which this model needs. Send a stream with both, "
                "such as MPEG-TS from `ffmpeg -i CAMERA -i MICROPHONE -f mpegts -`."
            )
        audio.discard = Discard.default
        return cls(stream.path, stream.container, stream.stream, stream.cut_off, audio=audio)

    def packets(self) -> Iterator[av.Packet]:
        clocks = {index: TimestampClock(False) for index in (self.stream.index, self.audio.index)}
        demuxer = cast("Generator[Any]", self.container.demux(self.stream, self.audio))
        with contextlib.closing(demuxer):
            for packet in demuxer:
                if not packet.size:
                    if packet.pts is None and packet.dts is None:
                        return
                    continue
                has_restarted = _advance(clocks[packet.stream.index], packet)
                if packet.stream.index == self.audio.index:
                    self._decode_audio(packet, has_restarted)
                else:
                    self._video_restarts += has_restarted
                    yield packet

    def source_from(self, first_frame: av.VideoFrame) -> RecentSource:
        """Return the audio of the segment that begins with this newly decoded frame."""
        restart = self._video_restarts
        for earlier in sorted(self._buffers)[:-1]:
            if earlier < restart:
                del self._buffers[earlier]

        def get_audio() -> AudioBuffer:
            if self._unmatched_audio_seconds > 2 * MAX_AUDIO_LAG:
                # Only one of the two clocks has stepped back, so there was no restart after all.
                self._buffers = {restart: self._buffers[max(self._buffers)]}
                self._unmatched_audio_seconds = 0
            # A new segment's audio may have yet to begin.
            return self._buffers.get(restart) or AudioBuffer()

        is_untimed = self.format == "avi" or first_frame.pts is None
        return RecentSource(self.path, get_audio, 0 if is_untimed else first_frame.time)

    def _decode_audio(self, packet: Any, has_restarted: bool) -> None:
        if has_restarted:
            self._buffers[max(self._buffers) + 1] = AudioBuffer()
        newest = max(self._buffers)
        with contextlib.suppress(av.FFmpegError):  # A lost packet leaves a moment of silence.
            for frame in packet.decode():
                self._buffers[newest].add_frame(frame)
                self._unmatched_audio_seconds += frame.samples / frame.sample_rate
        if newest == self._video_restarts:
            self._unmatched_audio_seconds = 0


def _advance(clock: TimestampClock, packet: av.Packet) -> bool:
    """Move a stream's clock to a packet, and tell whether its timestamps have restarted there."""
    timestamp = packet.pts if packet.dts is None else packet.dts
    if timestamp is None:
        return False
    seconds = float(timestamp * packet.time_base)
    has_restarted = clock.restarts_at(seconds)
    clock.time_of(seconds, 0)
    return has_restarted
