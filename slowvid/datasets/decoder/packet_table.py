"""Which packet holds which frame, for the files in which that can be known without decoding."""

from array import array
from typing import NamedTuple

import av
import numpy as np
from av.video.codeccontext import VideoCodecContext

from slowvid.datasets.decoder.container import OpenedVideo, open_source
from slowvid.datasets.decoder.nal_units import picture_test
from slowvid.datasets.decoder.pictures import Geometry
from slowvid.utils.stores.ranges import StoredObject

# These containers store when each packet is shown. AVI, for one, does not.
_TIMED_FORMATS = {"mov", "matroska", "mpegts", "flv"}
# These give one frame for each packet. VP8 and MPEG-4 have packets that show nothing.
_REGULAR_CODECS = {"h264", "hevc", "vp9", "av1"}
# An end marker or a delimiter is shorter than this, with its length, and a picture hardly ever.
_SHORTEST_PICTURE = 9


class PacketTable(NamedTuple):
    """Packets are numbered in file order, and frames in display order."""

    #: Each packet's timestamp. No two are equal.
    timestamps: np.ndarray
    #: Each frame's packet. An edit list hides some packets, which are not frames.
    frame_packets: np.ndarray
    #: The packets at which decoding can start.
    key_packets: np.ndarray
    #: Where each of those is in the file, or -1.
    key_positions: np.ndarray
    geometry: Geometry
    #: Whether the decoder can be told to pass over pictures that no other refers to.
    can_skip: bool


def scan_packets(source: OpenedVideo) -> PacketTable | None:
    """Read every packet, and return their table unless there is any reason to doubt it."""
    decoder = source.stream.codec_context
    regular = decoder.codec.canonical_name in _REGULAR_CODECS or decoder.codec.intra_only
    if source.cut_off or source.format not in _TIMED_FORMATS or not regular:
        return None
    stamps, keys, hidden = array("q"), array("i"), array("i")
    positions, holds_picture = array("q"), picture_test(decoder)
    first_frame = None
    try:
        for number, packet in enumerate(source.packets()):
            if not holds_picture(packet):
                continue
            if number != len(stamps):  # The decoder may need what was passed over.
                return None
            if packet.pts is None or packet.is_corrupt:
                return None
            stamps.append(packet.pts)
            if packet.is_keyframe:
                keys.append(number)
                positions.append(position_of(packet))
            if packet.is_discard:
                hidden.append(number)
            if number == 0 and (first_frame := _decode_alone(decoder, packet)) is None:
                return None
    except av.FFmpegError:
        return None
    # Interlaced video may spend a packet on each field.
    if first_frame is None or (first_frame.interlaced_frame and not decoder.codec.intra_only):
        return None
    # A palette comes once, and holds for the packets after it.
    if first_frame.format.has_palette:
        return None
    timestamps, key_packets = np.array(stamps), np.array(keys)
    shown = np.argsort(timestamps).astype(np.int32)
    if not _consistent(timestamps, shown, key_packets, decoder.has_b_frames):
        return None
    if hidden:
        shown = shown[~np.isin(shown, hidden)]
    # Frames shown before the first key frame refer to pictures that the file does not have.
    if not len(shown) or timestamps[shown[0]] < timestamps[0]:
        return None
    geometry, can_skip = Geometry.of(first_frame), _can_skip(decoder)
    return PacketTable(timestamps, shown, key_packets, np.array(positions), geometry, can_skip)


def scan_header(stored: StoredObject) -> PacketTable | None:
    """Return the table of an MP4 file, and fetch only its header and its first and last packets.

    FFmpeg gives the header's times only with the packets, so it reads zeros in place of the rest.
    """
    with open_source(stored, indexed=True) as source:
        # A fragmented file counts no frames, or only those of its first fragment.
        if (
            source.format != "mov"
            or not 2 < len(source.stream.index_entries) <= source.stream.frames
        ):
            return None
        assert source.ranges
        _, *inner, last = ((entry.pos, entry.size) for entry in source.stream.index_entries)
        if min(size for _, size in inner) < _SHORTEST_PICTURE:
            return None
        source.ranges.blank = range(inner[0][0], last[0])
        return scan_packets(source)


def position_of(packet: av.Packet) -> int:
    return -1 if packet.pos is None else packet.pos


def _decode_alone(decoder: VideoCodecContext, packet: av.Packet) -> av.VideoFrame | None:
    if not packet.is_keyframe:
        return None
    if packet.is_discard:
        packet = av.Packet(bytes(packet))
    frames = decoder.decode(packet) + decoder.decode(None)
    return frames[0] if len(frames) == 1 else None


def _consistent(stamps: np.ndarray, shown: np.ndarray, keys: np.ndarray, reorders: bool) -> bool:
    """Tell whether the timestamps can be the true display order."""
    distinct = (np.diff(stamps[shown]) > 0).all()
    clock_never_restarts = (np.maximum.accumulate(stamps)[keys] == stamps[keys]).all()
    # Remuxing from AVI or a raw stream numbers the packets in file order, B-frames or not.
    in_file_order = (np.diff(stamps) > 0).all()
    return bool(distinct and clock_never_restarts and not (reorders and in_file_order))


def _can_skip(decoder: VideoCodecContext) -> bool:
    if decoder.name == "hevc":
        # A higher temporal layer may refer to what HEVC calls a non-reference picture. The
        # configuration record counts the layers.
        record = decoder.extradata or b""
        return len(record) > 21 and record[0] == 1 and (record[21] >> 3) & 7 == 1
    return decoder.name == "h264"
