"""Opening a file's video stream, with FFmpeg confined to that one file."""

import contextlib
import os
import stat
from collections.abc import Generator, Iterator
from dataclasses import dataclass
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
# Once its packets are known, nothing need be learned from them: no parser, and no trial decoder.
# Timestamps that are made up without those differ from the table's.
_NO_INSPECTION = {"fflags": "+noparse+nofillin-genpts", "codec_whitelist": "none"}
# In other containers a seek by time may land after its target.
_SEEKS_BY_TIME = {"mov", "matroska", "avi"}
# These can be read from any byte on, and find their footing within so many.
_SEEKS_BY_BYTE = {"flv": 0} | dict.fromkeys(
    ("mpegts", "mpeg", "h264", "hevc", "m4v", "mpegvideo"), 1 << 16
)


class _Ranges(RangeReader):
    """Keeps a failed request from FFmpeg, which would take it for damage, or for the file's end."""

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
    #: What FFmpeg reads from, if the file is in a store.
    ranges: _Ranges | None = None

    @property
    def format(self) -> str:
        return self.container.format.name.partition(",")[0]

    @property
    def clock_may_jump(self) -> bool:
        return has_flag(self.container, Flags.ts_discont)

    @property
    def is_bare_stream(self) -> bool:
        """Whether there is no container to say where packets end, and how many there are."""
        return has_flag(self.container, Flags.no_timestamps)

    def seek(self, position: int, timestamp: int) -> bool:
        """Go to a key packet, or to shortly before it. Returns False if the format cannot."""
        if self.format in _SEEKS_BY_TIME:
            self.container.seek(timestamp, stream=self.stream)
        elif self.format in _SEEKS_BY_BYTE and position >= _SEEKS_BY_BYTE[self.format]:
            offset = position - _SEEKS_BY_BYTE[self.format]
            self.container.seek(offset, stream=self.stream, unsupported_byte_offset=True)
        else:
            return False
        return True

    def packets(self) -> Iterator[av.Packet]:
        """Yield the packets from the current position, without the empty one that ends them."""
        # PyAV leaks a packet whenever this generator is dropped without being closed.
        demuxer = cast("Generator[av.Packet]", self.container.demux(self.stream))
        with contextlib.closing(demuxer):
            for packet in demuxer:
                if self.ranges:
                    self.ranges.raise_failure()
                if packet.size:
                    yield packet
                elif packet.pts is None and packet.dts is None:
                    # Asked for more, PyAV can fail on a stream that appeared in mid-file.
                    return


def has_flag(container: InputContainer, flag: Flags) -> bool:
    return bool(container.format.flags & cast(int, flag.value))


@contextlib.contextmanager
def open_source(file: str | StoredObject, *, indexed: bool = False) -> Iterator[OpenedVideo]:
    """Open a file. FFmpeg's errors, in the caller's block too, become `DecodeError`.

    `indexed` opens it faster, for a caller that checks each packet against a `PacketTable`.
    """
    path = file if isinstance(file, str) else file.path
    try:
        with contextlib.ExitStack() as stack:
            ranges: _Ranges | None = None
            if isinstance(file, str) and not is_store(file):
                # Without O_NONBLOCK, opening a named pipe waits for ever.
                descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
                stack.callback(os.close, descriptor)
                status = os.fstat(descriptor)
                if not stat.S_ISREG(status.st_mode):
                    raise DecodeError(f"{path}: not a regular file.")
                size, head = status.st_size, os.pread(descriptor, 128, 0)
            else:
                stored = StoredObject(file) if isinstance(file, str) else file
                size, head, ranges = stored.size, stored.open().read(128), _Ranges(stored)
                stack.callback(ranges.raise_failure)
            if not head:
                raise DecodeError(f"{path}: the file is empty.")
            container = stack.enter_context(
                _open_container(path, ranges or descriptor, head, indexed)
            )
            stream = video_stream(path, container)
            yield OpenedVideo(path, container, stream, stated_size(head, stream) > size, ranges)
    except (av.FFmpegError, OSError) as error:
        raise DecodeError(f"{path}: {error.strerror}.") from None


def _open_container(path: str, file: int | _Ranges, head: bytes, indexed: bool) -> InputContainer:
    # Given a descriptor or a reader, FFmpeg cannot take the name for a protocol or a pattern, and a
    # playlist can open nothing.
    is_descriptor = isinstance(file, int)
    confinement = {"protocol_whitelist": "fd" if is_descriptor else "none"}
    confinement |= {"fd": str(file)} if is_descriptor else {}
    options = {"threads": "1", "max_pixels": str(MAX_PIXELS)}
    known = "mov" if head[4:8] == b"ftyp" else "matroska" if head[:4] == _MATROSKA_MAGIC else None
    try:
        return av.open(
            "fd:" if is_descriptor else file,
            mode="r",
            format=known,
            options=options | _NO_PROBING if known else options,
            container_options=confinement | _NO_INSPECTION if known and indexed else confinement,
            metadata_errors="ignore",
        )
    except av.FFmpegError as error:
        cause = "its header is damaged or missing" if known else "not a video that FFmpeg knows"
        raise DecodeError(f"{path}: {cause} ({error.strerror}).") from None


def video_stream(path: str, container: InputContainer) -> VideoStream:
    """Return the first video stream that plays by default, set up to be read alone."""
    videos = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
    if not videos:
        raise DecodeError(f"{path}: it has no video stream.")
    stream = next((s for s in videos if s.disposition & Disposition.default), videos[0])
    decoder = stream.codec_context
    if decoder is None:
        raise DecodeError(f"{path}: FFmpeg has no decoder for its video.")
    if problem := size_problem(decoder.width, decoder.height):
        raise DecodeError(f"{path}: {problem}.")
    # Loader workers are the parallelism, and frame threads can deadlock when a read ends early.
    decoder.thread_count = 1
    decoder.options = {"max_pixels": str(MAX_PIXELS)}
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
        # An AVI file's index is at its end. If that is there, nothing is missing.
        size = int.from_bytes(head[4:8], "little")
        return 0 if size == 0xFFFFFFFF or len(entries) >= stream.frames else size
    if stream.container.format.name.startswith("mov") and len(entries):
        last = entries[len(entries) - 1]
        return last.pos + last.size
    return 0


def _matroska_size(head: bytes) -> int:
    _, _, field = head.partition(_MATROSKA_SEGMENT)
    if not field:
        return 0
    # The leading zeros of a size give its length in bytes. All ones mean a live recording.
    length = 9 - field[0].bit_length()
    unknown = (1 << 7 * length) - 1
    size = int.from_bytes(field[:length]) & unknown
    return 0 if size == unknown else len(head) - len(field) + length + size
