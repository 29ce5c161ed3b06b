"""Writing frames as images, or as a video that keeps its source's timing and audio."""

import contextlib
import math
import os
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any

import av
from av.container import OutputContainer
from av.format import Flags
from av.stream import Discard
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter
from av.video.stream import VideoStream
from PIL import Image
from torch import Tensor

from slowvid.datasets.decoder import Timing
from slowvid.datasets.decoder.container import has_flag, open_source
from slowvid.datasets.decoder.frame_rate import TimestampClock
from slowvid.datasets.decoder.geometry import Geometry
from slowvid.datasets.decoder.sequential import decode_in_order
from slowvid.datasets.decoder.tone_mapping import BT709, shown_colour_tags
from slowvid.utils.errors import UserError
from slowvid.utils.files import atomic_write, is_store
from slowvid.utils.stores.ranges import StoredObject

__all__ = ["CONTAINERS", "UncopyableSound", "write_pictures", "write_video"]

CONTAINERS = {".mp4": "mp4", ".mov": "mov", ".mkv": "matroska"}
# At a variable frame rate, the time base is the mean time between frames divided by this.
_TICKS_PER_FRAME = 100
# In seconds: how far apart in a file the audio and the video of one moment may be stored.
_SEEKING_MARGIN = 2
# Without this option, x264's AVX-512 code lets uninitialised memory sway the quality of each block.
X264_REPEATABLE = "cpu-independent=1"


class UncopyableSound(UserError):
    """Raised by `write_video` if the output's container cannot hold the source's audio codec.

    No frame has been consumed by then, so the caller can try again with `keep_sound=False`.
    """


def write_pictures(folder: str, frames: Iterable[Tensor]) -> None:
    """Write frames as PNG files that are numbered from 00000000.png.

    Args:
        folder: Where the files go.
        frames: uint8 RGB frames, H x W x 3, on the CPU.
    """
    for number, frame in enumerate(frames):
        with atomic_write(os.path.join(folder, f"{number:08}.png")) as file:
            Image.fromarray(frame.numpy()).save(file, "PNG")


def write_video(
    path: str,
    frames: Iterable[Tensor],
    timing: Timing,
    crf: int = 23,
    source: str = "",
    keep_sound: bool = True,
    span: tuple[float, float] | None = None,
    trailer: bytes = b"",
    preset: str = "medium",
    as_stored: bool = False,
) -> None:
    """Encode frames as H.264. The file appears only once it is complete.

    Args:
        path: The output file. Its suffix must be one of `CONTAINERS`.
        frames: uint8 RGB frames, H x W x 3, on the CPU. An odd side is scaled up by one pixel.
        timing: When the frames are shown. It must have a frame rate.
        crf: x264's constant rate factor. Lower values give better quality and larger files.
        source: The video file that the frames come from, if any. The output gets its colour
            tags and its audio. If it is HDR, the tone-mapped output is tagged as BT.709.
        keep_sound: Whether to copy the audio of `source`, which is not encoded again.
        span: The start and end, in seconds, of the part of `source` that the frames show.
        trailer: Bytes to append to the file.
        preset: x264's preset. A faster one gives a little less quality at the same file size.
        as_stored: Whether the frames were read with `open_video(source, as_stored=True)`. The
            output then also gets the pixel aspect ratio and any HDR tags of `source`.

    Raises:
        UncopyableSound: If the output's container cannot hold the audio of `source`.
    """
    assert timing.fps
    fps = Fraction(timing.fps).limit_denominator(1001)
    ticks_per_frame = 1 if timing.onsets is None else _TICKS_PER_FRAME
    with atomic_write(path) as file, contextlib.ExitStack() as stack:
        container_format = CONTAINERS[os.path.splitext(path)[1].lower()]
        output = stack.enter_context(av.open(file, "w", format=container_format))
        stream = _add_video_stream(output, fps, ticks_per_frame, crf, preset)
        start = _take_over_tags(source, stream, as_stored) if source else Fraction(0)
        audio: Iterator[av.Packet] = iter(())
        if source and keep_sound:
            audio = _add_audio_streams(stack, output, source, start, span)
        audio_packet = next(audio, None)
        reformatter, timestamp = VideoReformatter(), -1
        for number, pixels in enumerate(frames):
            if number == 0:
                # 4:2:0 video has even sides.
                stream.height, stream.width = (side + side % 2 for side in pixels.shape[:2])
            frame = reformatter.reformat(
                av.VideoFrame.from_ndarray(pixels.contiguous().numpy(), "rgb24"),
                stream.width,
                stream.height,
                format="yuv420p",
                dst_colorspace=Colorspace.ITU709,
                dst_color_range=ColorRange.MPEG,
            )
            onset = number if timing.onsets is None else timing.onsets[number]
            timestamp = max(timestamp + 1, round(onset * ticks_per_frame))
            frame.pts, frame.time_base = timestamp, 1 / (fps * ticks_per_frame)
            output.mux(stream.encode(frame))
            # Write the audio in step with the frames, or the muxer would hold one stream in memory.
            while (
                audio_packet is not None
                and (audio_packet.pts or 0) * audio_packet.time_base <= onset / fps
            ):
                output.mux(audio_packet)
                audio_packet = next(audio, None)
        output.mux(stream.encode(None))
        while audio_packet is not None:
            output.mux(audio_packet)
            audio_packet = next(audio, None)
        if trailer:
            stack.close()  # The muxer writes its index as it closes.
            file.seek(0, os.SEEK_END)
            file.write(trailer)


def _take_over_tags(path: str, output: VideoStream, as_stored: bool) -> Fraction:
    """Tag `output` for the frames of the file at `path`, and return its first frame's time."""
    with open_source(path) as source:
        first_frame = next(decode_in_order(source))
        encoder = output.codec_context
        encoder.color_trc, encoder.color_primaries = shown_colour_tags(first_frame, as_stored)
        geometry = Geometry.of(first_frame)
        if as_stored and geometry.pixel_aspect != 1:
            aspect = Fraction(geometry.pixel_aspect).limit_denominator(10_000)
            encoder.sample_aspect_ratio = 1 / aspect if geometry.transpose else aspect
        return (first_frame.pts or 0) * (source.stream.time_base or Fraction(0))


def _add_video_stream(
    output: OutputContainer,
    fps: Fraction,
    ticks_per_frame: int,
    crf: int,
    preset: str,
) -> VideoStream:
    options = {"crf": str(crf), "preset": preset, "x264-params": X264_REPEATABLE}
    stream = output.add_stream("libx264", fps, options)
    assert isinstance(stream, VideoStream)
    encoder = stream.codec_context
    encoder.pix_fmt, encoder.time_base = "yuv420p", 1 / (fps * ticks_per_frame)
    encoder.colorspace, encoder.color_range = BT709, ColorRange.MPEG
    return stream


def _add_audio_streams(
    stack: contextlib.ExitStack,
    output: OutputContainer,
    path: str,
    start: Fraction,
    span: tuple[float, float] | None,
) -> Iterator[av.Packet]:
    """Add a copy of each audio stream, and return their packets, timed from `start`."""
    # `open_source` skips probing and discards the audio, so the file is opened here instead, with
    # FFmpeg confined to it in the same way.
    file: Any
    if is_store(path):
        file = StoredObject(path).open()
        confinement = {"protocol_whitelist": "none"}
    else:
        file = "fd:"
        descriptor = stack.enter_context(open(path, "rb")).fileno()  # noqa: SIM115
        confinement = {"fd": str(descriptor), "protocol_whitelist": "fd"}
    source = av.open(file, container_options=confinement, metadata_errors="ignore")
    stack.enter_context(source)
    output_streams = {}
    for stream in source.streams.audio:
        try:
            output_streams[stream.index] = output.add_stream_from_template(stream)
        except ValueError:
            raise UncopyableSound(
                f"The audio of {path} cannot be copied into this kind of file."
            ) from None
    span_start, span_end = span or (0.0, math.inf)
    # The frames' times run on where the file's timestamps jump, and so must the audio's.
    may_jump = has_flag(source, Flags.ts_discont)
    if output_streams and span_start > _SEEKING_MARGIN and not may_jump:
        with contextlib.suppress(av.FFmpegError):  # If seeking fails, read from the start.
            source.seek(int((start + span_start - _SEEKING_MARGIN) * av.time_base))
    for video in source.streams.video:
        video.discard = Discard.all

    def packets() -> Iterator[av.Packet]:
        clocks: dict[int, TimestampClock] = {}
        for packet in source.demux(source.streams.audio):
            if packet.size and packet.pts is not None:
                time_base = packet.time_base
                timestamp = float(packet.pts * time_base)
                duration = float((packet.duration or 1) * time_base)
                clock = clocks.setdefault(
                    packet.stream.index, TimestampClock(may_jump, timestamp - start)
                )
                time = clock.time_of(timestamp, duration)
                if time >= span_end + _SEEKING_MARGIN:
                    return
                if span and not span_start <= time < span_end:
                    continue
                packet.pts = packet.dts = round((time - span_start) / time_base)
                packet.stream = output_streams[packet.stream.index]
                yield packet

    return packets() if output_streams else iter(())
