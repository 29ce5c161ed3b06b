"""Opening a file's video stream with PyAV, so that FFmpeg can read that file and no other."""

import contextlib
import os
import stat
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import cast

import av
from av.container import InputContainer
from av.format import Flags
from av.stream import Discard, Disposition
from av.video.stream import VideoStream

from slowvid.datasets.decoder.video import MAX_PIXELS, size_problem
from slowvid.utils.errors import DecodeError, StoreError
from slowvid.utils.files import is_store
from slowvid.utils.stores.ranges import RangeReader, StoredObject

_MATROSKA_MAGIC = b"\x1a\x45\xdf\xa3"
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"
# The header of an MP4 or Matroska file says all we need, so FFmpeg need not decode to open it.
_NO_PROBING = {"probesize": "32", "analyzeduration": "0", "skip_frame": "all"}
# A file with a packet table needs neither FFmpeg's parser nor its trial decoder. Without them,
# timestamps that FFmpeg invents would differ from the table's, so inventing is turned off too.
_NO_INSPECTION = {"fflags": "+noparse+nofillin-genpts", "codec_whitelist": "none"}
# In other containers a seek by time may land after its target.
_SEEKS_BY_TIME = {"mov", "matroska", "avi"}
# These formats can be read from any byte on. The value is how many bytes before a packet the
# demuxer must start, so that it has resynchronised when it reaches the packet.
_SEEKS_BY_BYTE = {
    "flv": 0,
    "mpegts": 65536,
    "mpeg": 65536,
    "h264": 65536,
    "hevc": 65536,
    "m4v": 65536,
    "mpegvideo": 65536,
}
# Enough of a file's start to recognise its container and to read the size that it states.
_HEAD_BYTES = 128


class _DeferredErrorReader(RangeReader):
    """Reads from object storage, and keeps a failed request's error until `raise_failure`.

    FFmpeg would mistake the error for damage in the video, or for the end of the file.
    """

    _failure: Exception | None = None

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        try:
            return 0 if self._failure else super().readinto(buffer)
        except (StoreError, OSError) as error:
            self._failure = error
            return 0

    def raise_failure(self) -> None:
        if self._failure:
            raise self._failure from None


@dataclass
class OpenedVideo:
    """An open video stream."""

    path: str
    container: InputContainer
    stream: VideoStream
    #: Whether the file ends before its header says that it does.
    cut_off: bool
    #: What FFmpeg reads from, if the file is in object storage.
    remote_reader: _DeferredErrorReader | None = None

    @property
    def format(self) -> str:
        """FFmpeg's short name for the container, such as "mov" (which includes MP4)."""
        return self.container.format.name.partition(",")[0]

    @property
    def clock_may_jump(self) -> bool:
        """Whether the container allows discontinuous timestamps, as MPEG-TS does."""
        return has_flag(self.container, Flags.ts_discont)

    @property
    def is_bare_stream(self) -> bool:
        """Whether there is no container to say where packets end, and how many there are."""
        return has_flag(self.container, Flags.no_timestamps)

    def seek(self, position: int, timestamp: int) -> bool:
        """Seek to a key packet, or shortly before it. Returns False if the format cannot seek."""
        if self.format in _SEEKS_BY_TIME:
            self.container.seek(timestamp, stream=self.stream)
        elif self.format in _SEEKS_BY_BYTE and position >= _SEEKS_BY_BYTE[self.format]:
            offset = position - _SEEKS_BY_BYTE[self.format]
            self.container.seek(offset, stream=self.stream, unsupported_byte_offset=True)
        else:
            return False
        return True

    def packets(self) -> Iterator[av.Packet]:
        """Yield the packets from the current position, without PyAV's empty final packet."""
        # PyAV leaks a packet whenever this generator is dropped without being closed.
        demuxer = cast("Generator[av.Packet]", self.container.demux(self.stream))
        with contextlib.closing(demuxer):
            for packet in demuxer:
                if self.remote_reader:
                    self.remote_reader.raise_failure()
                if packet.size:
                    yield packet
                elif packet.pts is None and packet.dts is None:
                    # Asked for more, PyAV can fail on a stream that appeared in mid-file.
                    return


def has_flag(container: InputContainer, flag: Flags) -> bool:
    return bool(container.format.flags & cast(int, flag.value))


@contextlib.contextmanager
def open_source(file: str | StoredObject, *, indexed: bool = False) -> Iterator[OpenedVideo]:
    """Open a file's video stream. FFmpeg's errors, also in the `with` block, become `DecodeError`.

    `indexed` opens the file faster, for a caller that checks each packet against a `PacketTable`.
    """
    path = file if isinstance(file, str) else file.path
    try:
        with contextlib.ExitStack() as stack:
            remote_reader: _DeferredErrorReader | None = None
            if isinstance(file, str) and not is_store(file):
                # Without O_NONBLOCK, opening a named pipe waits for ever.
                descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
                stack.callback(os.close, descriptor)
                status = os.fstat(descriptor)
                if not stat.S_ISREG(status.st_mode):
                    raise DecodeError(f"{path}: not a regular file.")
                size, head = status.st_size, os.pread(descriptor, _HEAD_BYTES, 0)
            else:
                stored = StoredObject(file) if isinstance(file, str) else file
                size, head = stored.size, stored.open().read(_HEAD_BYTES)
                remote_reader = _DeferredErrorReader(stored)
                stack.callback(remote_reader.raise_failure)
            if not head:
                raise DecodeError(f"{path}: the file is empty.")
            container = stack.enter_context(
                _open_container(path, remote_reader or descriptor, head, indexed)
            )
            stream = video_stream(path, container)
            cut_off = stated_size(head, stream) > size
            yield OpenedVideo(path, container, stream, cut_off, remote_reader)
    except (av.FFmpegError, OSError) as error:
        raise DecodeError(f"{path}: {error.strerror}.") from None


def _open_container(
    path: str, file: int | _DeferredErrorReader, head: bytes, indexed: bool
) -> InputContainer:
    """Open a file descriptor or a reader with FFmpeg. `head` holds the file's first bytes."""
    # Given a descriptor or a reader instead of a name, FFmpeg cannot take the name for a protocol
    # or a pattern, and a playlist cannot open other files.
    if isinstance(file, int):
        container_options = {"protocol_whitelist": "fd", "fd": str(file)}
    else:
        container_options = {"protocol_whitelist": "none"}
    options = {"threads": "1", "max_pixels": str(MAX_PIXELS)}
    known_format = None
    if head[4:8] == b"ftyp":
        known_format = "mov"
    elif head[:4] == _MATROSKA_MAGIC:
        known_format = "matroska"
    if known_format:
        options |= _NO_PROBING
        if indexed:
            container_options |= _NO_INSPECTION
    try:
        return av.open(
            "fd:" if isinstance(file, int) else file,
            mode="r",
            format=known_format,
            options=options,
            container_options=container_options,
            metadata_errors="ignore",
        )
    except av.FFmpegError as error:
        if known_format:
            cause = "its header is damaged or missing"
        else:
            cause = "not a video that FFmpeg knows"
        raise DecodeError(f"{path}: {cause} ({error.strerror}).") from None


def video_stream(path: str, container: InputContainer) -> VideoStream:
    """Return the first video stream that plays by default, set up to be read alone."""
    # Cover art is stored as a video stream too.
    videos = [
        video
        for video in container.streams.video
        if not video.disposition & Disposition.attached_pic
    ]
    if not videos:
        raise DecodeError(f"{path}: it has no video stream.")
    stream = next((video for video in videos if video.disposition & Disposition.default), videos[0])
    decoder = stream.codec_context
    if decoder is None:
        raise DecodeError(f"{path}: FFmpeg has no decoder for its video.")
    if problem := size_problem(decoder.width, decoder.height):
        raise DecodeError(f"{path}: {problem}.")
    # Loader workers are the parallelism, and frame threads can deadlock when a read ends early.
    decoder.thread_count = 1
    decoder.options = {"max_pixels": str(MAX_PIXELS)}
    if has_flag(container, Flags.no_timestamps):
        # This is FFmpeg's default so far. Decoding sets it again if the stream states a rate.
        decoder.framerate = Fraction(0)
    for other in container.streams:
        if other is not stream:
            other.discard = Discard.all
    return stream


def stated_size(head: bytes, stream: VideoStream) -> int:
    """Return how many bytes the file needs to hold its video, or 0 if it does not say."""
    entries = stream.index_entries
    if head[:4] == _MATROSKA_MAGIC:
        return _matroska_size(head)
    if head[:4] == b"RIFF":
        # An AVI file's index is at its end. If the whole index is there, nothing is missing.
        size = int.from_bytes(head[4:8], "little")
        return 0 if size == 0xFFFFFFFF or len(entries) >= stream.frames else size
    if stream.container.format.name.startswith("mov") and len(entries):
        last = entries[len(entries) - 1]
        return last.pos + last.size
    return 0


def _matroska_size(head: bytes) -> int:
    """Return the offset at which a Matroska file's segment ends, or 0 if it is not stated."""
    _, _, size_field = head.partition(_MATROSKA_SEGMENT)
    if not size_field:
        return 0
    # The field's leading zero bits give its length in bytes. All ones mean a live recording.
    field_length = 9 - size_field[0].bit_length()
    all_ones = (1 << 7 * field_length) - 1
    segment_size = int.from_bytes(size_field[:field_length]) & all_ones
    if segment_size == all_ones:
        return 0
    segment_start = len(head) - len(size_field) + field_length
    return segment_start + segment_size
