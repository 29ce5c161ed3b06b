"""Seeking in files that have no packet table.

Such a file is decoded once to count its frames, and that pass records its key frames and a checksum
of every frame. Later reads restart decoding at a key frame, and verify the checksums.
"""

import contextlib
import itertools
import zlib
from array import array
from collections.abc import Iterator
from typing import NamedTuple

import av
import numpy as np

from slowvid.datasets.decoder.container import OpenedVideo
from slowvid.datasets.decoder.geometry import Geometry, GeometryTracker, packet_tag

# Other codecs may keep state, such as a palette, across their key frames.
_RESTARTING_CODECS = {
    "av1", "ffv1", "flv1", "h263", "h264", "hevc", "mpeg1video", "mpeg2video", "mpeg4",
    "msmpeg4v2", "msmpeg4v3", "png", "theora", "vc1", "vp8", "vp9", "wmv1", "wmv2", "wmv3",
}  # fmt: skip
# No decoder holds a frame back for more packets than this.
_LONGEST_DELAY = 32
_CHECKED_ROWS = 32


class Restarts(NamedTuple):
    """The key frames of a file, at which decoding can restart."""

    #: Each key frame's number.
    frames: np.ndarray
    #: The byte offset of each key frame's packet, and a timestamp by which to seek to it.
    positions: np.ndarray
    timestamps: np.ndarray
    #: A checksum for every frame, not only for the key frames.
    checksums: np.ndarray
    geometry: Geometry


class RestartRecorder:
    """Collects `Restarts` while a file is decoded from start to end.

    Call `see_packet` with every packet before it is decoded, and `see_frame` with every frame.
    """

    def __init__(self, source: OpenedVideo) -> None:
        decoder = source.stream.codec_context
        # The decoder then copies each packet's `opaque` to the frame that comes from it.
        decoder.copy_opaque = True
        self.usable = decoder.codec.canonical_name in _RESTARTING_CODECS or decoder.codec.intra_only
        #: Three numbers for each key frame: its frame number, byte offset and timestamp.
        self.key_frames = array("q")
        self.checksums = array("I")
        self.last_position: int | None = None
        self.geometry: Geometry | None = None

    def see_packet(self, packet: av.Packet) -> None:
        # In some containers several packets have the same byte offset.
        if self.usable and packet.is_keyframe and packet.pos not in (None, self.last_position):
            self.last_position = packet.pos
            stamps = (stamp for stamp in (packet.pts, packet.dts) if stamp is not None)
            packet.opaque = packet.pos, min(stamps, default=0)

    def see_frame(self, frame: av.VideoFrame) -> None:
        if self.geometry is None:
            self.geometry = Geometry.of(frame)
            self.usable &= not frame.format.has_palette
        if self.usable:
            if frame.key_frame and isinstance(place := packet_tag(frame), tuple):
                self.key_frames.extend((len(self.checksums), *place))
            self.checksums.append(_checksum(frame))

    def restarts(self) -> Restarts | None:
        if self.geometry is None or not self.key_frames:
            return None
        frames, positions, timestamps = np.array(self.key_frames).reshape(-1, 3).T.copy()
        return Restarts(frames, positions, timestamps, np.array(self.checksums), self.geometry)


def decode_from_restarts(
    source: OpenedVideo, restarts: Restarts, indices: list[int]
) -> Iterator[av.VideoFrame]:
    """Yield the frames at ascending, distinct `indices`. Stops early at anything unexpected."""
    key_indices = (np.searchsorted(restarts.frames, indices, side="right") - 1).tolist()
    source.stream.codec_context.copy_opaque = True
    packets = source.packets()
    frames: Iterator[av.VideoFrame] = iter(())
    next_index = -1  # The index of the frame that `frames` yields next.
    with contextlib.suppress(av.FFmpegError):
        for index, key_index in zip(indices, key_indices, strict=True):
            if key_index < 0:
                return
            key_frame = int(restarts.frames[key_index])
            # The decoder reads ahead of its output, so it may already have read a near key frame.
            read_ahead = source.stream.codec_context.reorder_depth * 2
            if next_index < 0 or key_frame - next_index > read_ahead:
                position = int(restarts.positions[key_index])
                if key_frame and source.seek(position, int(restarts.timestamps[key_index])):
                    packets = source.packets()
                frames, next_index = _frames_from(source, packets, position), key_frame
            frame = next(itertools.islice(frames, index - next_index, None), None)
            if frame is None or _checksum(frame) != restarts.checksums[index]:
                return
            next_index = index + 1
            yield frame


def _frames_from(
    source: OpenedVideo, packets: Iterator[av.Packet], position: int
) -> Iterator[av.VideoFrame]:
    """Yield the frame of the key packet at `position`, and the frames shown after it."""
    decoder, tracker = source.stream.codec_context, GeometryTracker(source)
    decoder.flush_buffers()
    key = next(
        (packet for packet in packets if packet.pos == position and packet.is_keyframe), None
    )
    if key is None:
        return
    key.opaque, reached_key_frame = True, False
    for num_sent, packet in enumerate(itertools.chain([key], packets, [None])):
        if not reached_key_frame and num_sent > _LONGEST_DELAY:
            return
        for frame in decoder.decode(packet):
            reached_key_frame = reached_key_frame or bool(frame.opaque)
            if reached_key_frame:
                yield tracker.mark(frame)


def _checksum(frame: av.VideoFrame) -> int:
    """Hash some rows of the first plane, which is enough to tell a frame from its neighbours."""
    plane = frame.planes[0]
    if plane.line_size < plane.width:  # Uncompressed, and stored upside down or in bits.
        return 0
    rows = np.frombuffer(plane, np.uint8).reshape(-1, plane.line_size)  # type: ignore[call-overload]
    return zlib.crc32(rows[:: max(1, len(rows) // _CHECKED_ROWS), : plane.width].tobytes())
