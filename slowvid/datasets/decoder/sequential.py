"""Decoding a file from its first packet on. This defines which frame of a file is frame n."""

import contextlib
import re
from collections.abc import Callable, Iterator

import av
import av.logging
from av.video.codeccontext import VideoCodecContext

from slowvid.datasets.decoder.container import OpenedVideo, open_source
from slowvid.datasets.decoder.nal_units import make_frame_test
from slowvid.datasets.decoder.video import OVER_THE_LIMIT, size_problem
from slowvid.utils.errors import DecodeError
from slowvid.utils.progress import report_position

_PACKETS_BETWEEN_REPORTS = 32


def decode_in_order(
    source: OpenedVideo, on_packet: Callable[[av.Packet], None] = lambda packet: None
) -> Iterator[av.VideoFrame]:
    """Yield the frames in display order, and raise `DecodeError` where some are lost."""
    decoder = source.stream.codec_context
    holds_frame = make_frame_test(decoder)
    num_frames = num_packets = end_timestamp = 0
    reached_key_frame = False
    file_size = source.container.size or 0  # A pipe has none.
    # FFmpeg's first error. It means damage, unless all the file's frames came before it.
    failure = ""

    def damaged() -> DecodeError:
        return DecodeError(f"{source.path}: damaged after {num_frames} frames ({failure}).")

    try:
        for packet in source.packets():
            if source.cut_off and packet.is_corrupt:
                break
            on_packet(packet)
            reached_key_frame = reached_key_frame or packet.is_keyframe or num_frames > 0
            try:
                if holds_frame(packet):
                    frames = decoder.decode(packet)
                else:
                    frames = _decode_non_frame(decoder, packet)
            except av.FFmpegError as error:
                # A recording may start between key frames.
                if reached_key_frame and not failure:
                    _raise_if_too_large(source.path, packet)
                    failure = str(error.strerror)
                continue
            if failure:
                raise damaged()
            num_frames += len(frames)
            num_packets += 1
            if num_packets % _PACKETS_BETWEEN_REPORTS == 0 and file_size > 0:
                report_position((packet.pos or 0) / file_size)
            end_timestamp = max(end_timestamp, (packet.pts or 0) + (packet.duration or 0))
            yield from frames
    except av.FFmpegError as error:
        failure = failure or str(error.strerror)
    if failure and not (num_frames and _is_complete(source, num_packets, end_timestamp)):
        raise damaged()
    lacks_only_index = source.format == "avi" and num_packets >= source.stream.frames
    if source.cut_off and not lacks_only_index:
        # What the decoder still holds may belong after frames that are lost.
        raise DecodeError(f"{source.path}: the file is cut off after {num_frames} frames.")
    try:
        frames = decoder.decode(None)
    except av.FFmpegError as error:
        failure = str(error.strerror)
        raise damaged() from None
    if not num_frames and not frames:
        raise DecodeError(f"{source.path}: none of its frames can be decoded.")
    yield from frames


def _decode_non_frame(decoder: VideoCodecContext, packet: av.Packet) -> list[av.VideoFrame]:
    """Decode a packet that holds no frame. FFmpeg reports an error unless it may skip frames."""
    decoder.skip_frame = "NONREF"
    try:
        return decoder.decode(packet)
    finally:
        decoder.skip_frame = "DEFAULT"


def _is_complete(source: OpenedVideo, num_packets: int, end_timestamp: int) -> bool:
    """Tell whether `num_packets` packets that last until `end_timestamp` are the whole stream."""
    stream = source.stream
    if source.is_bare_stream:
        return True
    if stream.frames:
        return num_packets >= stream.frames
    if not stream.time_base or not source.container.duration:
        return False
    stated_end = (source.container.duration + (source.container.start_time or 0)) / av.time_base
    return (end_timestamp + 0.5) * stream.time_base >= stated_end


def _raise_if_too_large(path: str, packet: av.Packet) -> None:
    """Raise `DecodeError` if FFmpeg rejected a packet because its frame has too many pixels.

    Only FFmpeg's log gives that cause, so the packet is decoded again with the log on.
    """
    with ffmpeg_errors() as errors, contextlib.suppress(DecodeError), open_source(path) as source:
        source.stream.codec_context.decode(packet)
    for _, _, message in errors:
        size = re.match(r"Picture size (\d+)x(\d+) ", message)
        if size and size_problem(int(size[1]), int(size[2])):
            raise DecodeError(f"{path}: its frames {OVER_THE_LIMIT}.")


@contextlib.contextmanager
def ffmpeg_errors() -> Iterator[list[tuple[int, str, str]]]:
    """Collect FFmpeg's log. It is off otherwise, because PyAV's log callback can deadlock."""
    level = av.logging.get_level()
    av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture() as records:
            yield records
    finally:
        av.logging.set_level(level)
