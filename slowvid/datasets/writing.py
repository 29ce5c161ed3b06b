"""Writing frames as a video that keeps its source's timing and sound, or as pictures."""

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
from slowvid.datasets.decoder.pictures import Geometry
from slowvid.datasets.decoder.sequential import decode_in_order
from slowvid.utils.errors import UserError
from slowvid.utils.files import atomic_write, is_store
from slowvid.utils.stores.ranges import StoredObject

__all__ = ["CONTAINERS", "UncopyableSound", "write_pictures", "write_video"]

CONTAINERS = {".mp4": "mp4", ".mov": "mov", ".mkv": "matroska"}
# A variable rate is kept to this fraction of the mean time between frames.
_TICKS_PER_FRAME = 100
# In seconds: how far apart a file's streams may lie.
_SEEKING_MARGIN = 2
_BT709 = 1  # FFmpeg's number for that matrix.
# Otherwise x264's AVX-512 code lets uninitialised memory sway the quality of each block.
X264_REPEATABLE = "cpu-independent=1"


class UncopyableSound(UserError):
    """It is raised before the first frame is taken."""


def write_pictures(folder: str, frames: Iterable[Tensor]) -> None:
    """Write uint8 RGB frames, H x W x 3, as numbered PNG files."""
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
) -> None:
    """Encode uint8 RGB frames, H x W x 3, as H.264. The file appears only once it is whole.

    The video file `source`, if any, gives the shape of a pixel and the sound, which is copied.
    `span` is the part of it that the frames show, in seconds. `trailer` is appended to the file.
    """
    assert timing.fps
    rate = Fraction(timing.fps).limit_denominator(1001)
    ticks = 1 if timing.onsets is None else _TICKS_PER_FRAME
    start, pixel_shape = _start_and_pixel_shape(source) if source else (Fraction(0), None)
    with atomic_write(path) as file, contextlib.ExitStack() as stack:
        kind = CONTAINERS[os.path.splitext(path)[1].lower()]
        output = stack.enter_context(av.open(file, "w", format=kind))
        stream = _add_video(output, rate, ticks, crf, pixel_shape)
        has_sound = source and keep_sound
        sound = _add_sound(stack, output, source, start, span) if has_sound else iter(())
        due = next(sound, None)
        reformatter, stamp = VideoReformatter(), -1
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
            stamp = max(stamp + 1, round(onset * ticks))
            frame.pts, frame.time_base = stamp, 1 / (rate * ticks)
            output.mux(stream.encode(frame))
            # In step with the frames, or the muxer would hold one stream in memory.
            while due is not None and (due.pts or 0) * due.time_base <= onset / rate:
                output.mux(due)
                due = next(sound, None)
        output.mux(stream.encode(None))
        while due is not None:
            output.mux(due)
            due = next(sound, None)
        if trailer:
            stack.close()  # The muxer writes its index as it closes.
            file.seek(0, os.SEEK_END)
            file.write(trailer)


def _start_and_pixel_shape(path: str) -> tuple[Fraction, Fraction | None]:
    with open_source(path) as source:
        first = next(decode_in_order(source))
        start = (first.pts or 0) * (source.stream.time_base or Fraction(0))
        shape = source.stream.sample_aspect_ratio or source.stream.codec_context.sample_aspect_ratio
        return start, 1 / shape if shape and Geometry.of(first).transpose else shape


def _add_video(
    output: OutputContainer, rate: Fraction, ticks: int, crf: int, pixel_shape: Fraction | None
) -> VideoStream:
    stream = output.add_stream("libx264", rate, {"crf": str(crf), "x264-params": X264_REPEATABLE})
    assert isinstance(stream, VideoStream)
    encoder = stream.codec_context
    encoder.pix_fmt, encoder.time_base = "yuv420p", 1 / (rate * ticks)
    encoder.colorspace, encoder.color_range = _BT709, ColorRange.MPEG
    if pixel_shape:
        encoder.sample_aspect_ratio = pixel_shape
    return stream


def _add_sound(
    stack: contextlib.ExitStack,
    output: OutputContainer,
    path: str,
    start: Fraction,
    span: tuple[float, float] | None,
) -> Iterator[av.Packet]:
    """Add a copy of each audio stream, and return their packets, timed from `start`."""
    # The decoder has accepted this file, but its own way of opening one learns nothing of sound.
    file: Any = StoredObject(path).open() if is_store(path) else "fd:"
    confinement = {"protocol_whitelist": "none"}
    if not is_store(path):
        descriptor = stack.enter_context(open(path, "rb")).fileno()  # noqa: SIM115
        confinement = {"fd": str(descriptor), "protocol_whitelist": "fd"}
    source = av.open(file, container_options=confinement, metadata_errors="ignore")
    stack.enter_context(source)
    copies = {}
    for stream in source.streams.audio:
        try:
            copies[stream.index] = output.add_stream_from_template(stream)
        except ValueError:
            raise UncopyableSound(
                f"The sound of {path} cannot be copied into this kind of file."
            ) from None
    first, last = span or (0.0, math.inf)
    # The frames' times run on where the file's clock jumps, and so must the sound's.
    may_jump = has_flag(source, Flags.ts_discont)
    if copies and first > _SEEKING_MARGIN and not may_jump:
        with contextlib.suppress(av.FFmpegError):  # Then it is read from its start.
            source.seek(int((start + first - _SEEKING_MARGIN) * av.time_base))
    for video in source.streams.video:
        video.discard = Discard.all

    def packets() -> Iterator[av.Packet]:
        clocks: dict[int, TimestampClock] = {}
        for packet in source.demux(source.streams.audio):
            if packet.size and packet.pts is not None:
                tick = packet.time_base
                stamp, length = float(packet.pts * tick), float((packet.duration or 1) * tick)
                clock = clocks.setdefault(
                    packet.stream.index, TimestampClock(may_jump, stamp - start)
                )
                time = clock.time_of(stamp, length)
                if time >= last + _SEEKING_MARGIN:
                    return
                if span and not first <= time < last:
                    continue
                packet.pts = packet.dts = round((time - first) / tick)
                packet.stream = copies[packet.stream.index]
                yield packet

    return packets() if copies else iter(())
