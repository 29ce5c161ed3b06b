"""Decoding a file from its first packet on. This defines which frame of a file is frame n."""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator

import av
import av.logging
from av.video.codeccontext import VideoCodecContext

from slowvid.datasets.decoder.container import OpenedVideo, open_source
from slowvid.datasets.decoder.geometry import GeometryTracker
from slowvid.datasets.decoder.lost_frames import LostFrameFiller
from slowvid.datasets.decoder.nal_units import make_frame_test
from slowvid.datasets.decoder.notices import report_notice
from slowvid.datasets.decoder.video import OVER_THE_LIMIT, size_problem
from slowvid.utils.errors import DecodeError
from slowvid.utils.progress import report_position

_PACKETS_BETWEEN_REPORTS = 32
# Decoding evicts all other code from the processor's caches, so frames are passed on in groups.
# Larger groups cost more in fresh memory than they save.
_DECODED_TOGETHER = 4
# After its last video packet, a file may go on for this many times the longest distance between
# two video packets. More than that is worth a notice.
_USUAL_TAIL = 8
# A first picture that comes more seconds than this after the start of its file is reported.
_NOTABLE_DELAY = 0.5


def decode_in_order(
    source: OpenedVideo, on_packet: Callable[[av.Packet], None] = lambda packet: None
) -> Iterator[av.VideoFrame]:
    """Yield the frames in display order. A frame that damage has cost repeats the one before it.

    Raises:
        DecodeError: The file cannot be read to its end, or most of its frames are lost.
    """
    filler = LostFrameFiller(source)
    is_finished = False
    try:
        frames = _decode_packets(source, filler, on_packet)
        for first_frame in itertools.islice(frames, 1):
            _report_late_start(source, first_frame)
            yield first_frame
            del first_frame  # So that the decoder can use its memory again.
        yield from frames
        is_finished = True
    finally:
        if filler.num_lost and not is_finished:
            report_notice(
                source.path,
                f"frame {filler.first_lost} is damaged, so the picture before it is repeated. "
                "`slowvid check` counts the damaged frames.",
            )
    if filler.num_lost:
        count = f"{filler.num_lost} of its {filler.num_frames} frames"
        if filler.num_lost > filler.num_frames / 2:
            raise DecodeError(f"{source.path}: {count} are damaged.")
        report_notice(
            source.path,
            f"skipped {count} as damaged, starting at frame {filler.first_lost}. The picture "
            "before each is repeated in its place.",
        )


def _decode_packets(
    source: OpenedVideo, filler: LostFrameFiller, on_packet: Callable[[av.Packet], None]
) -> Iterator[av.VideoFrame]:
    decoder, tracker = source.stream.codec_context, GeometryTracker(source)
    holds_frame = make_frame_test(decoder)
    num_packets = num_rejected_in_a_row = end_timestamp = 0
    position = longest_distance = num_concealed = 0
    # A parser takes the key frame flag from a damaged packet, but an MP4 file's index keeps it.
    entries = source.stream.index_entries
    reached_key_frame = source.format == "mov" and len(entries) > 0 and entries[0].is_keyframe
    file_size = source.container.size or 0  # A pipe has none.
    is_transport_stream = source.format == "mpegts"
    read_error = ""
    decoded: list[av.VideoFrame] = []

    def passed_on() -> Iterator[av.VideoFrame]:
        nonlocal num_concealed
        num_concealed += sum(frame.is_corrupt for frame in decoded)
        frames = decoded.copy()
        decoded.clear()
        return filler.add(frames)

    try:
        for packet in source.packets():
            if source.cut_off and packet.is_corrupt:
                break
            on_packet(packet)
            reached_key_frame = reached_key_frame or packet.is_keyframe or filler.num_frames > 0
            is_frame = holds_frame(packet)
            if is_transport_stream:
                new_position = packet.pos or position
                longest_distance = max(longest_distance, new_position - position, packet.size)
                position = new_position
            try:
                frames = decoder.decode(packet) if is_frame else _decode_non_frame(decoder, packet)
            except av.FFmpegError:
                # A recording may start between key frames.
                if reached_key_frame and is_frame:
                    if not num_rejected_in_a_row:
                        _raise_if_too_large(source.path, packet)
                    num_rejected_in_a_row += 1
                    yield from passed_on()
                    filler.see_packet(packet, is_rejected=True)
                continue
            if is_frame and filler.expects_every_packet:
                filler.see_packet(packet)
            num_packets += 1 + num_rejected_in_a_row
            num_rejected_in_a_row = 0
            if num_packets % _PACKETS_BETWEEN_REPORTS == 0 and file_size > 0:
                report_position((packet.pos or 0) / file_size)
            if (packet_end := (packet.pts or 0) + (packet.duration or 0)) > end_timestamp:
                end_timestamp = packet_end
            for frame in frames:
                decoded.append(tracker.mark(frame))
            if len(decoded) >= _DECODED_TOGETHER or not filler.num_frames:
                yield from passed_on()
    except av.FFmpegError as error:
        read_error = str(error.strerror)
    # Bytes after the last frame are no damage, whether the demuxer or the decoder rejects them.
    has_trailing_bytes = bool(read_error or num_rejected_in_a_row) and _is_complete(
        source, num_packets, end_timestamp
    )
    lacks_only_index = source.format == "avi" and num_packets >= source.stream.frames
    is_cut_off = source.cut_off and not lacks_only_index
    is_broken_off = bool(read_error) and not has_trailing_bytes
    # In a file that ends early, what the decoder still holds may belong after missing frames.
    if not (is_cut_off or is_broken_off):
        with contextlib.suppress(av.FFmpegError):
            decoded.extend(map(tracker.mark, decoder.decode(None)))
    yield from passed_on()
    yield from filler.flush()
    if is_broken_off:
        raise DecodeError(
            f"{source.path}: damaged after {filler.num_frames} frames ({read_error})."
        )
    if is_cut_off:
        raise DecodeError(f"{source.path}: the file is cut off after {filler.num_frames} frames.")
    if not filler.num_frames:
        raise DecodeError(f"{source.path}: none of its frames can be decoded.")
    if not has_trailing_bytes:
        yield from filler.fill_end()
    if num_concealed:
        report_notice(source.path, f"FFmpeg painted over damage in {num_concealed} frame(s).")
    if is_transport_stream and file_size - position > _USUAL_TAIL * longest_distance:
        report_notice(
            source.path,
            f"its video stream ends after {position / file_size:.0%} of the file. The rest is not "
            "read. If it is another recording that was appended, give each its own file.",
        )


def _report_late_start(source: OpenedVideo, first_frame: av.VideoFrame) -> None:
    """Report a file whose first picture comes well after its audio or its undecodable start."""
    start, time_base = source.container.start_time, source.stream.time_base
    if start is not None and first_frame.pts is not None and time_base:
        delay = float(first_frame.pts * time_base) - start / av.time_base
        if delay > _NOTABLE_DELAY:
            report_notice(
                source.path,
                f"times count from its first picture, which a player shows at {delay:.1f} s.",
            )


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
