"""For files without a packet table: the key frames found while their frames were counted.

Decoding restarts at one of them, and each frame is checked against the one seen at the count.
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
from slowvid.datasets.decoder.pictures import Geometry

# Others, such as those that keep a palette, may carry something past their key frames.
_RESTARTING_CODECS = {
    *("av1", "ffv1", "flv1", "h263", "h264", "hevc", "mpeg1video", "mpeg2video", "mpeg4"),
    *("msmpeg4v2", "msmpeg4v3", "png", "theora", "vc1", "vp8", "vp9", "wmv1", "wmv2", "wmv3"),
}
# No decoder holds a frame back for longer.
_LONGEST_DELAY = 32
_CHECKED_ROWS = 32


class Restarts(NamedTuple):
    #: Each key frame's number.
    frames: np.ndarray
    #: Its packet's place in the file, and a timestamp to seek it by.
    positions: np.ndarray
    timestamps: np.ndarray
    #: One for every frame.
    checksums: np.ndarray
    geometry: Geometry


class RestartRecorder:
    """Is shown every packet before it is decoded, and every frame."""

    def __init__(self, source: OpenedVideo) -> None:
        decoder = source.stream.codec_context
        decoder.copy_opaque = True
        self.usable = decoder.codec.canonical_name in _RESTARTING_CODECS or decoder.codec.intra_only
        self.keys, self.checksums = array("q"), array("I")
        self.position: int | None = None
        self.geometry: Geometry | None = None

    def see_packet(self, packet: av.Packet) -> None:
        # In some containers several packets have one place.
        if self.usable and packet.is_keyframe and packet.pos not in (None, self.position):
            self.position = packet.pos
            stamps = (stamp for stamp in (packet.pts, packet.dts) if stamp is not None)
            packet.opaque = packet.pos, min(stamps, default=0)

    def see_frame(self, frame: av.VideoFrame) -> None:
        if self.geometry is None:
            self.geometry = Geometry.of(frame)
            self.usable &= not frame.format.has_palette
        if self.usable:
            if frame.key_frame and isinstance(frame.opaque, tuple):
                self.keys.extend((len(self.checksums), *frame.opaque))
            self.checksums.append(_checksum(frame))

    def restarts(self) -> Restarts | None:
        if self.geometry is None or not self.keys:
            return None
        frames, positions, timestamps = np.array(self.keys).reshape(-1, 3).T.copy()
        return Restarts(frames, positions, timestamps, np.array(self.checksums), self.geometry)


def decode_from_restarts(
    source: OpenedVideo, restarts: Restarts, indices: list[int]
) -> Iterator[av.VideoFrame]:
    """Yield the frames at ascending, distinct `indices`. Stops early at anything unexpected."""
    keys = (np.searchsorted(restarts.frames, indices, side="right") - 1).tolist()
    source.stream.codec_context.copy_opaque = True
    packets = source.packets()
    frames: Iterator[av.VideoFrame] = iter(())
    number = -1
    with contextlib.suppress(av.FFmpegError):
        for index, key in zip(indices, keys, strict=True):
            if key < 0:
                return
            first = int(restarts.frames[key])
            # The decoder is ahead of its frames, so a key frame that is near may have been read.
            if number < 0 or first - number > source.stream.codec_context.reorder_depth * 2:
                position = int(restarts.positions[key])
                if first and source.seek(position, int(restarts.timestamps[key])):
                    packets = source.packets()
                frames, number = _frames_from(source, packets, position), first
            frame = next(itertools.islice(frames, index - number, None), None)
            if frame is None or _checksum(frame) != restarts.checksums[index]:
                return
            number = index + 1
            yield frame


def _frames_from(
    source: OpenedVideo, packets: Iterator[av.Packet], position: int
) -> Iterator[av.VideoFrame]:
    """Yield the frame of the key packet at `position`, and those shown after it."""
    decoder = source.stream.codec_context
    decoder.flush_buffers()
    key = next(
        (packet for packet in packets if packet.pos == position and packet.is_keyframe), None
    )
    if key is None:
        return
    key.opaque, begun = True, False
    for sent, packet in enumerate(itertools.chain([key], packets, [None])):
        if not begun and sent > _LONGEST_DELAY:
            return
        for frame in decoder.decode(packet):
            begun = begun or bool(frame.opaque)
            if begun:
                yield frame


def _checksum(frame: av.VideoFrame) -> int:
    """Of some rows of the first plane, which is enough to tell a frame from its neighbours."""
    plane = frame.planes[0]
    if plane.line_size < plane.width:  # Uncompressed, and stored upside down or in bits.
        return 0
    rows = np.frombuffer(plane, np.uint8).reshape(-1, plane.line_size)  # type: ignore[call-overload]
    return zlib.crc32(rows[:: max(1, len(rows) // _CHECKED_ROWS), : plane.width].tobytes())
