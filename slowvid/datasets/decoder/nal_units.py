"""Telling the H.264 and HEVC packets that hold no picture, such as a stream's end marker."""

import re
from collections.abc import Callable, Iterator

import av
from av.video.codeccontext import VideoCodecContext

_AFTER_START_CODE = re.compile(b"\0\0\1(.)", re.DOTALL)
# The first bytes of parameter sets, messages, delimiters and filler.
_NO_PICTURE = {
    "h264": frozenset(byte for byte in range(128) if 6 <= byte & 31 <= 12),
    "hevc": frozenset(byte for byte in range(128) if 32 <= byte >> 1 <= 40),
}
# Where a configuration record says how many bytes give each unit's length.
_LENGTH_FIELD = {"h264": 4, "hevc": 21}


def picture_test(decoder: VideoCodecContext) -> Callable[[av.Packet], bool]:
    """Return a function that is false for the packets that plainly hold no picture."""
    if decoder.name not in _NO_PICTURE:
        return lambda packet: True
    no_picture, field = _NO_PICTURE[decoder.name], _LENGTH_FIELD[decoder.name]
    record = decoder.extradata or b""
    width = (record[field] & 3) + 1 if len(record) > field and record[0] == 1 else 0

    def holds_picture(packet: av.Packet) -> bool:
        data = memoryview(packet)
        if width and len(data) > width and data[width] not in no_picture:
            return True
        found = False
        for byte in _first_bytes(data, width):
            if byte not in no_picture:
                return True
            found = True
        return not found

    return holds_picture


def _first_bytes(data: memoryview, width: int) -> Iterator[int]:
    """Yield that of each unit, and -1 for one that does not fit. Width 0 means start codes."""
    if not width:
        yield from (match[1][0] for match in _AFTER_START_CODE.finditer(data))
        return
    place = 0
    while place + width < len(data):
        start = place + width
        place = start + int.from_bytes(data[place:start])
        yield data[start] if place <= len(data) else -1
