"""Decoding from the first packet on. This defines what frame n of a file is."""

import contextlib
import re
from collections.abc import Callable, Iterator

import av
import av.logging
from av.video.codeccontext import VideoCodecContext

from slowvid.datasets.decoder.container import OpenedVideo, open_source
from slowvid.datasets.decoder.nal_units import picture_test
from slowvid.datasets.decoder.video import OVER_THE_LIMIT, size_problem
from slowvid.utils.errors import DecodeError


def decode_in_order(
    source: OpenedVideo, on_packet: Callable[[av.Packet], None] = lambda packet: None
) -> Iterator[av.VideoFrame]:
    """Yield the frames in display order, and raise `DecodeError` where some are lost."""
    decoder = source.stream.codec_context
    holds_picture = picture_test(decoder)
    count = packets = end = 0
    begun = False
    # It is damage, unless nothing that the file should have comes after it.
    failure = ""

    def damaged() -> DecodeError:
        return DecodeError(f"{source.path}: damaged after {count} frames ({failure}).")

    try:
        for packet in source.packets():
            if source.cut_off and packet.is_corrupt:
                break
            on_packet(packet)
            begun = begun or packet.is_keyframe or count > 0
            try:
                frames = decoder.decode(packet) if holds_picture(packet) else _note(decoder, packet)
            except av.FFmpegError as error:
                # A recording may start between key frames.
                if begun and not failure:
                    _refuse_oversize(source.path, packet)
                    failure = str(error.strerror)
                continue
            if failure:
                raise damaged()
            count, packets = count + len(frames), packets + 1
            end = max(end, (packet.pts or 0) + (packet.duration or 0))
            yield from frames
    except av.FFmpegError as error:
        failure = failure or str(error.strerror)
    if failure and not (count and _is_complete(source, packets, end)):
        raise damaged()
    lacks_only_index = source.format == "avi" and packets >= source.stream.frames
    if source.cut_off and not lacks_only_index:
        # What the decoder still holds may belong after frames that are lost.
        raise DecodeError(f"{source.path}: the file is cut off after {count} frames.")
    try:
        frames = decoder.decode(None)
    except av.FFmpegError as error:
        failure = str(error.strerror)
        raise damaged() from None
    if not count and not frames:
        raise DecodeError(f"{source.path}: none of its frames can be decoded.")
    yield from frames


def _note(decoder: VideoCodecContext, packet: av.Packet) -> list[av.VideoFrame]:
    """Decode a packet without a picture. Only a decoder that may skip takes that for no error."""
    decoder.skip_frame = "NONREF"
    try:
        return decoder.decode(packet)
    finally:
        decoder.skip_frame = "DEFAULT"


def _is_complete(source: OpenedVideo, packets: int, end: int) -> bool:
    """Tell whether so many packets, which last until the timestamp `end`, are all there are."""
    stream = source.stream
    if source.is_bare_stream:
        return True
    if stream.frames:
        return packets >= stream.frames
    if not stream.time_base or not source.container.duration:
        return False
    stated = (source.container.duration + (source.container.start_time or 0)) / av.time_base
    return (end + 0.5) * stream.time_base >= stated


def _refuse_oversize(path: str, packet: av.Packet) -> None:
    """Decode a rejected packet afresh. Only FFmpeg's log says that its size was the cause."""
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
