"""Reading a file's audio by the times of its frames: in seconds from the first frame."""

import contextlib
import functools
import itertools
import math
from collections.abc import Generator, Iterator
from typing import NamedTuple, cast

import av
import numpy as np
from av.stream import Discard

from slowvid.datasets.decoder.audio import AudioBuffer, audio_stream
from slowvid.datasets.decoder.container import OpenedVideo, open_source
from slowvid.datasets.decoder.frame_rate import TimestampClock, without_strays
from slowvid.datasets.decoder.packet_table import PacketTable
from slowvid.datasets.decoder.sequential import decode_in_order
from slowvid.utils.errors import DecodeError, UserError
from slowvid.utils.stores.ranges import StoredObject

#: The metadata comment of a copy that `slowvid prepare` wrote without the original's audio.
SILENT_COPY_COMMENT = "slowvid copy 2"
# A lossy decoder gives the right samples only after it has seen the packets before them.
_WARM_UP_SECONDS = 0.3
# How far apart in a file the audio and the video of one moment may be stored.
_SEEKING_MARGIN = 2


class _Segment(NamedTuple):
    """A part of a file in which the timestamps are continuous. Both fields are in seconds."""

    #: What to add to a timestamp to get the time from the file's first frame.
    offset: float
    last_timestamp: float = math.inf


def has_audio_stream(file: str | StoredObject) -> bool:
    """Tell whether a video file has audio. A copy whose audio was left out raises an error."""
    with open_source(file) as source:
        if audio_stream(source.path, source.container) is not None:
            return True
        if source.container.metadata.get("comment") == SILENT_COPY_COMMENT:
            raise UserError(
                f"{source.path} was prepared without its audio. Run `slowvid prepare` again, with "
                "the config that needs the audio."
            )
        return False


class AudioTrack:
    """The audio of a video file. It holds no open file between calls.

    Args:
        file: A local path, or an object in object storage.
        table: The file's packet table, if it has one.
    """

    def __init__(self, file: str | StoredObject, table: PacketTable | None = None) -> None:
        self._file = file
        self._table = table

    def decode(self, start: float, end: float) -> AudioBuffer:
        """Return a buffer that holds all the audio from `start` to `end` seconds.

        Each call starts a new decoder, so its result does not depend on earlier calls.
        """
        first_needed = start - _WARM_UP_SECONDS
        if len(self._segments) == 1 and start > 2 * _SEEKING_MARGIN:
            with open_source(self._file) as source, contextlib.suppress(av.FFmpegError):
                timestamp = start - _SEEKING_MARGIN - self._segments[0].offset
                time_base = source.stream.time_base or 1
                source.container.seek(int(timestamp / time_base), stream=source.stream)
                packets = self._timed_packets(source)
                first = next(packets, None)
                if first is not None and first[1] <= first_needed:  # A seek may land too late.
                    return _decode(source, itertools.chain([first], packets), first_needed, end)
        with open_source(self._file) as source:
            return _decode(source, self._timed_packets(source), first_needed, end)

    def _timed_packets(self, source: OpenedVideo) -> Iterator[tuple[av.Packet, float, float]]:
        """Yield each audio packet with its time, and with the offset of its segment."""
        stream = audio_stream(source.path, source.container)
        if stream is None:
            return
        stream.discard, source.stream.discard = Discard.default, Discard.all
        clock, segments = TimestampClock(may_jump=False), list(self._segments)
        timestamp = -segments[0].offset
        # PyAV leaks a packet whenever this generator is dropped without being closed.
        demuxer = cast("Generator[av.Packet]", source.container.demux(stream))
        with contextlib.closing(demuxer):
            for packet in demuxer:
                if packet.pts is not None:
                    timestamp = float(packet.pts * packet.time_base)
                elif not packet.size:
                    return
                has_restarted = clock.restarts_at(timestamp)
                has_run_on = timestamp > segments[0].last_timestamp + 2 * _SEEKING_MARGIN
                if len(segments) > 1 and (has_restarted or has_run_on):
                    segments.pop(0)
                clock.time_of(timestamp, 0)
                if packet.size:
                    yield packet, timestamp + segments[0].offset, segments[0].offset

    @functools.cached_property
    def _segments(self) -> list[_Segment]:
        """Place the audio by the video's timestamps, so that the two cannot drift at a jump."""
        with open_source(self._file) as source:
            time_base = float(source.stream.time_base or 0)
            if self._table is not None:
                timestamps = self._table.timestamps[self._table.frame_packets] * time_base
                return _find_segments(timestamps.tolist(), timestamps[0], source.clock_may_jump)
            if source.format == "avi":  # It stores no timestamps, and all its streams start at 0.
                return [_Segment(offset=0)]
            first_timestamp = (next(decode_in_order(source)).pts or 0) * time_base
            if not source.clock_may_jump:
                return [_Segment(offset=-first_timestamp)]
        with open_source(self._file) as source:
            all_pts = [packet.pts for packet in source.packets() if packet.pts is not None]
        return _find_segments([pts * time_base for pts in all_pts], first_timestamp, may_jump=True)


def _find_segments(timestamps: list[float], first: float, may_jump: bool) -> list[_Segment]:
    """Split the video's timestamps, in file order, where they jump.

    As with `TimestampClock`, each segment starts one frame after the last frame of the previous
    segment. `first` is the timestamp of the file's first frame.
    """
    if not (may_jump and timestamps):
        return [_Segment(offset=-first)]
    usual_step = float(np.median(np.diff(np.sort(timestamps)))) if len(timestamps) > 1 else 0
    checked = without_strays(zip(timestamps, timestamps, strict=True), usual_step)
    timestamps = [timestamp for timestamp, _ in checked if timestamp is not None]
    clock = TimestampClock(may_jump)

    def offset_at(timestamp: float) -> float | None:
        clock.time_of(timestamp, 0)
        return clock.offset

    segments: list[_Segment] = []
    elapsed = 0.0
    for _, group in itertools.groupby(timestamps, offset_at):
        shown = np.sort(list(group))
        start = float(shown[0]) if segments else first
        frame_seconds = float(np.median(np.diff(shown))) if len(shown) > 1 else 0
        segments.append(_Segment(elapsed - start, float(shown[-1])))
        elapsed += shown[-1] - start + frame_seconds
    return segments


def _decode(
    source: OpenedVideo, packets: Iterator[tuple[av.Packet, float, float]], start: float, end: float
) -> AudioBuffer:
    """Decode the packets that sound from `start` to `end`. A damaged packet leaves silence."""
    buffer, failure = AudioBuffer(), ""
    for packet, time, offset in packets:
        if time > end + _WARM_UP_SECONDS:
            break
        # Uncompressed audio may come in packets of a second or more.
        if time + (packet.duration or 0) * packet.time_base >= start:
            try:
                for frame in packet.decode():
                    buffer.add_frame(cast(av.AudioFrame, frame), offset)
            except av.FFmpegError as error:
                failure = str(error.strerror)
    if failure and not buffer.sample_rate:
        raise DecodeError(f"{source.path}: its audio cannot be decoded ({failure}).")
    return buffer
