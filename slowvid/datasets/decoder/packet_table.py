"""Which packet holds which frame, for the files in which that can be known without decoding."""

from array import array
from typing import NamedTuple

import av
import numpy as np
from av.video.codeccontext import VideoCodecContext

from slowvid.datasets.decoder.container import OpenedVideo, open_source
from slowvid.datasets.decoder.geometry import Geometry, GeometryTracker
from slowvid.datasets.decoder.nal_units import make_frame_test
from slowvid.utils.stores.ranges import StoredObject

# These containers store when each packet is shown. AVI, for one, does not.
_TIMED_FORMATS = {"mov", "matroska", "mpegts", "flv"}
# These codecs give one frame for each packet. VP8 and MPEG-4 have packets that show nothing.
_REGULAR_CODECS = {"h264", "hevc", "vp9", "av1"}
# An end marker or a delimiter is shorter than this, with its length field. A frame rarely is.
_MIN_FRAME_BYTES = 9
# No encoder moves a frame further than this many packets, so such a timestamp is wrong.
_LONGEST_MOVE = 64


class PacketTable(NamedTuple):
    """Maps a file's frames to its packets. Packets count in file order, frames in display order."""

    #: Each packet's timestamp. No two are equal.
    timestamps: np.ndarray
    #: Each frame's packet. An edit list hides some packets, and they do not count as frames.
    frame_packets: np.ndarray
    #: The packets at which decoding can start.
    key_packets: np.ndarray
    #: The byte offset of each key packet in the file, or -1 if it is unknown.
    key_positions: np.ndarray
    geometry: Geometry
    #: Whether the decoder can be told to skip frames that no other frame refers to.
    can_skip: bool


def has_one_frame_per_packet(source: OpenedVideo) -> bool:
    """Tell whether the container and the codec give each frame one packet with its timestamp."""
    codec = source.stream.codec_context.codec
    is_regular = codec.canonical_name in _REGULAR_CODECS or codec.intra_only
    return is_regular and source.format in _TIMED_FORMATS


def scan_packets(source: OpenedVideo) -> PacketTable | None:
    """Read every packet, and return their table unless there is any reason to doubt it."""
    decoder = source.stream.codec_context
    if source.cut_off or not has_one_frame_per_packet(source):
        return None
    all_pts, key_numbers, hidden_numbers = array("q"), array("i"), array("i")
    positions, holds_frame = array("q"), make_frame_test(decoder)
    first_frame = None
    try:
        for number, packet in enumerate(source.packets()):
            if not holds_frame(packet):
                continue
            if number != len(all_pts):  # The decoder may need a packet that was skipped.
                return None
            if packet.pts is None or packet.is_corrupt:
                return None
            all_pts.append(packet.pts)
            if packet.is_keyframe:
                key_numbers.append(number)
                positions.append(position_of(packet))
            if packet.is_discard:
                hidden_numbers.append(number)
            if number == 0:
                first_frame = _decode_alone(decoder, packet)
                if first_frame is None:
                    return None
    except av.FFmpegError:
        return None
    # Interlaced video may spend a packet on each field.
    if first_frame is None or (first_frame.interlaced_frame and not decoder.codec.intra_only):
        return None
    # A palette comes once, and holds for the packets after it.
    if first_frame.format.has_palette:
        return None
    timestamps, key_packets = np.array(all_pts), np.array(key_numbers)
    display_order = np.argsort(timestamps).astype(np.int32)
    if not _is_plausible_order(timestamps, display_order, key_packets, decoder.has_b_frames):
        return None
    frame_packets = display_order
    if hidden_numbers:
        frame_packets = display_order[~np.isin(display_order, hidden_numbers)]
    # Frames shown before the first key frame refer to frames that the file does not have.
    if not len(frame_packets) or timestamps[frame_packets[0]] < timestamps[0]:
        return None
    geometry, can_skip = Geometry.of(GeometryTracker(source).mark(first_frame)), _can_skip(decoder)
    return PacketTable(
        timestamps, frame_packets, key_packets, np.array(positions), geometry, can_skip
    )


def scan_header(stored: StoredObject) -> PacketTable | None:
    """Return the table of an MP4 file, downloading only its header and its first and last packets.

    FFmpeg gives the header's timestamps only with the packets, so it is handed zeros in place of
    the other packets' data.
    """
    with open_source(stored, indexed=True) as source:
        if source.format != "mov":
            return None
        entries = source.stream.index_entries
        # A fragmented file counts no frames, or only the frames of its first fragment.
        if not 2 < len(entries) <= source.stream.frames:
            return None
        assert source.remote_reader
        offsets = [entry.pos for entry in entries]
        sizes = [entry.size for entry in entries]
        if min(sizes[1:-1]) < _MIN_FRAME_BYTES:
            return None
        source.remote_reader.blank = range(offsets[1], offsets[-1])
        return scan_packets(source)


def position_of(packet: av.Packet) -> int:
    """Return a packet's byte offset in its file, or -1 if it is unknown."""
    return -1 if packet.pos is None else packet.pos


def _decode_alone(decoder: VideoCodecContext, packet: av.Packet) -> av.VideoFrame | None:
    """Decode a key packet by itself. Returns None unless it gives exactly one frame."""
    if not packet.is_keyframe:
        return None
    if packet.is_discard:
        packet = av.Packet(bytes(packet))
    frames = decoder.decode(packet) + decoder.decode(None)
    return frames[0] if len(frames) == 1 else None


def _is_plausible_order(
    timestamps: np.ndarray, display_order: np.ndarray, key_packets: np.ndarray, has_b_frames: bool
) -> bool:
    """Tell whether the packets' timestamps can give the true display order."""
    distinct = (np.diff(timestamps[display_order]) > 0).all()
    latest_so_far = np.maximum.accumulate(timestamps)
    clock_never_restarts = (latest_so_far[key_packets] == timestamps[key_packets]).all()
    # Remuxing from AVI or a raw stream numbers the packets in file order, B-frames or not.
    steps = np.diff(timestamps)
    in_file_order = (steps > 0).all()
    if not (has_b_frames or in_file_order) and -steps.min() > _LONGEST_MOVE * abs(np.median(steps)):
        return False
    stay_near = np.abs(display_order - np.arange(len(timestamps))).max() <= _LONGEST_MOVE
    return bool(
        distinct and clock_never_restarts and stay_near and not (has_b_frames and in_file_order)
    )


def _can_skip(decoder: VideoCodecContext) -> bool:
    """Tell whether skipping non-reference frames leaves the other frames unchanged."""
    if decoder.name == "hevc":
        # A higher temporal layer may refer to what HEVC calls a non-reference frame.
        extradata = decoder.extradata or b""
        if len(extradata) <= 21 or extradata[0] != 1:
            return False
        num_temporal_layers = (extradata[21] >> 3) & 7
        return num_temporal_layers == 1
    return decoder.name == "h264"
