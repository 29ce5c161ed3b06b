"""Reading the first bytes of an HTTP response, to choose its demuxer without connecting again.

FFmpeg chooses by the response's content type, and its reader of Motion JPEG then refuses what
simple cameras send and browsers play: pictures with no boundary before the first one.
"""

import errno

from av.container import InputContainer

# Enough for the headers of a multipart response's first part.
_HEAD_BYTES = 256
_JPEG_START = b"\xff\xd8\xff"


class HttpStream:
    """The body of a response as a file that cannot seek.

    Args:
        response: The response, opened with FFmpeg's "data" demuxer, which passes on its bytes.
    """

    def __init__(self, response: InputContainer) -> None:
        self._packets = response.demux()
        self._unread = b""
        while len(self._unread) < _HEAD_BYTES and (more := self._receive()):
            self._unread += more
        #: FFmpeg's name for the format if it is Motion JPEG, or else None.
        self.format = _motion_jpeg_format(self._unread)

    def read(self, size: int) -> bytes:
        """Return up to `size` bytes as soon as there are any, or none at the end."""
        available = self._unread or self._receive()
        self._unread = available[size:]
        return available[:size]

    def _receive(self) -> bytes:
        try:
            return bytes(next(self._packets, b""))
        except OSError as error:
            # This is how FFmpeg reports the end of a response that states no length.
            if error.errno == errno.EIO:
                return b""
            raise


def _motion_jpeg_format(head: bytes) -> str | None:
    headers, picture, _ = head.lower().partition(_JPEG_START)
    has_content_type = b"content-type" in headers and b"image/jpeg" in headers
    if has_content_type and headers.lstrip().startswith(b"--"):
        return "mpjpeg"
    # This demuxer finds each picture by its own markers, whatever lies between the pictures.
    return "mjpeg" if has_content_type or (picture and headers.isascii()) else None
