"""Recognising H.264 and HEVC packets that hold no frame, such as a stream's end marker.

A packet is a sequence of NAL units, and the first byte of a unit gives its type. Either each unit
is preceded by its length, or the units are separated by start codes.
"""

import re
from collections.abc import Callable, Iterator

import av
from av.video.codeccontext import VideoCodecContext

_AFTER_START_CODE = re.compile(b"\0\0\1(.)", re.DOTALL)
# The first bytes of parameter sets, messages, delimiters and filler.
_NON_FRAME_HEADERS = {
    "h264": frozenset(byte for byte in range(128) if 6 <= byte & 31 <= 12),
    "hevc": frozenset(byte for byte in range(128) if 32 <= byte >> 1 <= 40),
}
# The offset of the field in the codec's extradata that says how many bytes a unit's length takes.
_LENGTH_SIZE_OFFSET = {"h264": 4, "hevc": 21}


def make_frame_test(decoder: VideoCodecContext) -> Callable[[av.Packet], bool]:
    """Return a function that gives False for a packet that certainly holds no frame."""
    if decoder.name not in _NON_FRAME_HEADERS:
        return lambda packet: True
    non_frame_headers = _NON_FRAME_HEADERS[decoder.name]
    offset = _LENGTH_SIZE_OFFSET[decoder.name]
    extradata = decoder.extradata or b""
    has_lengths = len(extradata) > offset and extradata[0] == 1
    length_size = (extradata[offset] & 3) + 1 if has_lengths else 0

    def holds_frame(packet: av.Packet) -> bool:
        data = memoryview(packet)
        # Most packets begin with frame data, so the other units need not be parsed.
        if length_size and len(data) > length_size and data[length_size] not in non_frame_headers:
            return True
        has_units = False
        for header in _unit_headers(data, length_size):
            if header not in non_frame_headers:
                return True
            has_units = True
        return not has_units

    return holds_frame


def _unit_headers(data: memoryview, length_size: int) -> Iterator[int]:
    """Yield the first byte of each NAL unit, or -1 for a unit that runs past the packet's end.

    A `length_size` of 0 means that start codes separate the units.
    """
    if not length_size:
        yield from (match[1][0] for match in _AFTER_START_CODE.finditer(data))
        return
    offset = 0
    while offset + length_size < len(data):
        start = offset + length_size
        offset = start + int.from_bytes(data[offset:start])
        yield data[start] if offset <= len(data) else -1
