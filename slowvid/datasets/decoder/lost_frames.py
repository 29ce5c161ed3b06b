"""Filling in the frames that damage has cost, so that the others keep their numbers and times."""

from collections import deque
from collections.abc import Iterator

import av
import av.filter

from slowvid.datasets.decoder.container import OpenedVideo
from slowvid.datasets.decoder.packet_table import has_one_frame_per_packet

# A frame that has not come this many frames after its turn is lost, and not just out of order.
_LONGEST_REORDERING = 24


class LostFrameFiller:
    """Passes decoded frames on, and repeats the previous frame in place of each lost one.

    A frame is lost if the decoder rejects its packet. Some decoders also drop frames without an
    error, which shows in the files whose packets each hold one frame with its own timestamp.

    Attributes:
        num_frames: How many frames have been passed on, including the repeated ones.
        num_lost: How many of them are repeats.
        first_lost: The number of the first lost frame, or None.
        expects_every_packet: If False, `see_packet` needs only the rejected packets.
    """

    def __init__(self, source: OpenedVideo) -> None:
        self.num_frames = self.num_lost = 0
        self.first_lost: int | None = None
        self.expects_every_packet = has_one_frame_per_packet(source)
        # By timestamp, the packets whose frames have not come, and whether each was rejected.
        self._awaited: dict[int, bool] = {}
        self._num_rejected_without_timestamp = 0
        # Frames that wait, each with the timestamps that should have come before it.
        self._waiting: deque[tuple[av.VideoFrame, list[int]]] = deque()
        self._previous: av.VideoFrame | None = None

    def see_packet(self, packet: av.Packet, is_rejected: bool = False) -> None:
        """Note a packet that should give a frame."""
        if packet.is_discard:
            return
        timestamp = packet.pts
        if timestamp is None:
            self._num_rejected_without_timestamp += is_rejected
        elif is_rejected or self.expects_every_packet:
            self._awaited[timestamp] = is_rejected

    def add(self, frames: list[av.VideoFrame]) -> Iterator[av.VideoFrame]:
        """Take the decoder's next frames, and yield the frames that are now certain."""
        if not frames:
            return
        is_any_overdue = False
        if self._awaited:
            timestamps = [frame.pts for frame in frames if frame.pts is not None]
            for timestamp in timestamps:
                self._awaited.pop(timestamp, None)
            if timestamps and self._awaited:
                is_any_overdue = min(self._awaited) < max(timestamps)
        if not (is_any_overdue or self._waiting or self._num_rejected_without_timestamp):
            self._previous = frames[-1]
            self.num_frames += len(frames)
            yield from frames
            return
        self._waiting.extend((frame, self._overdue_at(frame)) for frame in frames)
        while self._waiting:
            _, overdue = self._waiting[0]
            may_still_come = any(awaited in self._awaited for awaited in overdue)
            if may_still_come and len(self._waiting) <= _LONGEST_REORDERING:
                return
            yield from self._release()

    def flush(self) -> Iterator[av.VideoFrame]:
        """Yield the frames that still wait."""
        while self._waiting:
            yield from self._release()

    def fill_end(self) -> Iterator[av.VideoFrame]:
        """After `flush`, yield a repeat for each frame that is lost at the end of the video."""
        if self._previous is not None:
            yield from self._repeats(self._previous, list(self._awaited))

    def _overdue_at(self, frame: av.VideoFrame) -> list[int]:
        timestamp = frame.pts
        return [] if timestamp is None else [other for other in self._awaited if other < timestamp]

    def _release(self) -> Iterator[av.VideoFrame]:
        _, overdue = self._waiting[0]
        if overdue and self.expects_every_packet and any(map(self._awaited.get, overdue)):
            # After a rejected packet, a decoder may give its frames out of order.
            frames = sorted((frame for frame, _ in self._waiting), key=lambda frame: frame.pts or 0)
            self._waiting = deque((frame, self._overdue_at(frame)) for frame in frames)
        frame, overdue = self._waiting.popleft()
        if overdue or self._num_rejected_without_timestamp:
            # Lost first frames get the picture of the first frame that decodes.
            yield from self._repeats(self._previous or frame, overdue)
        self._previous = frame
        self.num_frames += 1
        yield frame

    def _repeats(self, picture: av.VideoFrame, overdue: list[int]) -> Iterator[av.VideoFrame]:
        lost: list[int | None] = [None] * self._num_rejected_without_timestamp
        self._num_rejected_without_timestamp = 0
        for timestamp in sorted(self._awaited.keys() & overdue):
            is_rejected = self._awaited.pop(timestamp)
            # A recording may start with frames that refer to earlier ones, which it does not have.
            has_begun = bool(lost) or (picture.pts is not None and timestamp > picture.pts)
            # Interlaced video may spend a packet on each field.
            if is_rejected or (has_begun and not picture.interlaced_frame):
                lost.append(timestamp)
        for lost_timestamp in lost:
            if self.first_lost is None:
                self.first_lost = self.num_frames
            self.num_frames += 1
            self.num_lost += 1
            yield _repeated(picture, lost_timestamp)


def _repeated(frame: av.VideoFrame, timestamp: int | None) -> av.VideoFrame:
    """Return a new frame that shares the pixels and tags of `frame`. Only a filter can make one."""
    graph = av.filter.Graph()
    graph.threads = 1
    source = graph.add(
        "buffer",
        video_size=f"{frame.width}x{frame.height}",
        pix_fmt=frame.format.name,
        time_base=str(frame.time_base or 1),
        colorspace=str(frame.colorspace),
        range=str(frame.color_range),
    )
    graph.link_nodes(source, graph.add("buffersink")).configure()
    graph.vpush(frame)
    repeat = graph.vpull()
    repeat.pts, repeat.dts = timestamp, None
    repeat.key_frame = False  # type: ignore[misc]  # PyAV's stubs lack this setter.
    return repeat
