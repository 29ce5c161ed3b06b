"""Re-encodes a video as an ordinary MP4 file in which any frame is cheap to decode."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction

import av
import numpy as np
from av.container import OutputContainer
from av.video.reformatter import Colorspace, VideoReformatter

from slowvid.datasets.decoder import Video, open_video
from slowvid.datasets.decoder.audio_track import SILENT_COPY_COMMENT
from slowvid.datasets.decoder.container import open_source
from slowvid.datasets.decoder.conversion import FrameConverter, convertible
from slowvid.datasets.decoder.geometry import Geometry, GeometryTracker
from slowvid.datasets.decoder.tone_mapping import is_hdr, shown_colour_tags
from slowvid.datasets.decoder.video_file import VideoFile
from slowvid.datasets.writing import X264_REPEATABLE
from slowvid.utils.errors import DecodeError
from slowvid.utils.files import atomic_write

# Seven frames in eight are B-frames that no other frame refers to, so a decoder can skip them.
_GOP_STRUCTURE = "keyint=16:min-keyint=16:scenecut=0:bframes=7:b-adapt=0:b-pyramid=none:ref=1"
_COLOURS = "colormatrix=smpte170m:range=tv"
_TICKS_PER_VARIABLE_FRAME = 1000
# Copies with neither this metadata comment nor `SILENT_COPY_COMMENT` are from a release that
# misread some frame rates.
_AUDIO_COPY_COMMENT = "slowvid copy 2 with audio"
_AUDIO_PIECE_SECONDS = 10
# A copy's metadata description, by the `as_stored` of the video that it was made from. Copies
# without one hold the frames as stored, and lack the long pauses of MPEG-TS files.
_DESCRIPTIONS = {False: "frames as displayed", True: "frames as stored"}


@dataclass(frozen=True)
class VideoEncoder:
    """Writes a copy with the same frames at the same times: upright, and in 8-bit H.264."""

    #: Frames with a longer short side are shrunk to this many pixels. 0 keeps their size.
    short_side: int = 0
    #: x264's constant rate factor: a lower value gives better quality and larger files.
    crf: int = 23
    #: The frame rate of frame folders, which do not state one.
    fps: float = 30

    def write(
        self,
        video: Video,
        path: str,
        on_frame: Callable[[], None] = lambda: None,
        keep_audio: bool = False,
    ) -> None:
        """Write the whole copy or nothing, calling `on_frame` after each frame.

        Raises:
            DecodeError: `video` is damaged.
        """
        timing = video.timing(on_frame)
        frame_rate = Fraction(timing.fps or self.fps).limit_denominator(1001)
        # Each frame's timestamp, in units of `time_base`.
        ticks, time_base = np.arange(timing.num_frames), 1 / frame_rate
        if timing.onsets is not None:  # The frame rate is variable.
            time_base = Fraction(1, max(1, round(frame_rate * _TICKS_PER_VARIABLE_FRAME)))
            # Frames that round to one tick are moved apart.
            rounded = np.rint(timing.onsets / timing.fps * time_base.denominator).astype(np.int64)
            ticks = np.maximum.accumulate(rounded - ticks) + ticks
        frames = video.stored_frames()
        first = next(frames)
        convert = _ToYuv(Geometry.of(first), self.short_side, video.as_stored)
        with atomic_write(path) as file, av.open(file, "w", format="mp4") as container:
            container.metadata["comment"] = (
                _AUDIO_COPY_COMMENT if keep_audio else SILENT_COPY_COMMENT
            )
            container.metadata["description"] = _DESCRIPTIONS[video.as_stored]
            options = {
                "crf": str(self.crf),
                "tune": "fastdecode",
                "x264-params": f"{_GOP_STRUCTURE}:{_COLOURS}:{X264_REPEATABLE}",
            }
            stream = container.add_stream("libx264", frame_rate, options)
            stream.width, stream.height = convert.upright_size
            encoder = stream.codec_context
            encoder.time_base, encoder.thread_count = time_base, 1
            encoder.color_trc, encoder.color_primaries = shown_colour_tags(first, video.as_stored)
            audio = None
            if keep_audio and video.has_audio:
                audio = _AudioCopier(video, container, timing.num_frames / (timing.fps or self.fps))
            for tick, frame in itertools.zip_longest(ticks, itertools.chain([first], frames)):
                if tick is None or frame is None:
                    raise DecodeError(
                        f"{video.path}: it lists {len(ticks)} frames, but another number decode."
                    )
                try:
                    converted = convert(frame)
                except av.FFmpegError as error:
                    raise DecodeError(f"{video.path}: {error.strerror}.") from None
                converted.pts, converted.time_base = int(tick), time_base
                container.mux(stream.encode(converted))
                if audio:
                    audio.copy_until(tick * float(time_base))
                on_frame()
            container.mux(stream.encode(None))
            if audio:
                audio.finish()

    def is_true_copy(
        self,
        video: Video,
        path: str,
        on_frame: Callable[[], None] = lambda: None,
        keep_audio: bool = False,
    ) -> bool:
        """Whether the existing copy at `path` has the frames of `video`, at the same times."""
        try:
            with open_source(path, indexed=True) as source:
                comment = source.container.metadata.get("comment")
                description = source.container.metadata.get("description")
            if keep_audio and comment != _AUDIO_COPY_COMMENT:
                return False
            if description == _DESCRIPTIONS[video.as_stored]:
                return True
            copy_times = open_video(path).timing(on_frame).seconds(self.fps)
        except DecodeError:
            return False
        is_copy_as_stored = description != _DESCRIPTIONS[False]
        if is_copy_as_stored != video.as_stored and _is_displayed_differently(video, on_frame):
            return False
        timing = video.timing(on_frame)
        if len(copy_times) != timing.num_frames:
            return False
        half_a_frame = 0.5 / (timing.fps or self.fps)
        return np.allclose(copy_times, timing.seconds(self.fps), rtol=0, atol=half_a_frame)


def _is_displayed_differently(video: Video, on_frame: Callable[[], None]) -> bool:
    """Tell whether `as_stored` changes the pixels of a video."""
    first = None
    for frame in _key_frames(video):
        geometry = Geometry.of(frame)
        first = first or geometry
        if is_hdr(frame) or geometry.pixel_aspect != 1 or geometry != first:
            return True
        on_frame()
    return False


def _key_frames(video: Video) -> Iterator[av.VideoFrame]:
    """Yield the frames at which a video's size, orientation or colours can change."""
    if not isinstance(video, VideoFile):
        yield from video.stored_frames()
        return
    with open_source(video.path) as source:
        decoder, tracker = source.stream.codec_context, GeometryTracker(source)
        for packet in source.packets():
            if packet.is_keyframe:
                with contextlib.suppress(av.FFmpegError):
                    yield from map(tracker.mark, decoder.decode(packet) + decoder.decode(None))
                decoder.flush_buffers()


class _AudioCopier:
    """Writes the audio as a model hears it: in one channel, and timed from the first frame.

    FLAC loses nothing, and unlike AAC has no start-up delay that a reader would have to undo.
    """

    def __init__(self, video: Video, container: OutputContainer, seconds: float) -> None:
        self._video, self._container, self._seconds = video, container, seconds
        self._sample_rate = video.decode_audio(0, _AUDIO_PIECE_SECONDS).sample_rate or 48000
        self._stream = container.add_stream("flac", self._sample_rate, layout="mono")
        self._copied_seconds = 0

    def copy_until(self, seconds: float) -> None:
        """Keep the audio ahead of the frames, or the muxer would hold all frames in memory."""
        rate = self._sample_rate
        while self._copied_seconds <= seconds and self._copied_seconds < self._seconds:
            start = self._copied_seconds
            end = min(start + _AUDIO_PIECE_SECONDS, self._seconds)
            # A second more on each side keeps a resampler's edges out of the piece.
            samples = self._video.decode_audio(start - 1, end + 1).read(start - 1, end + 1, rate)
            piece = samples[rate : rate + math.ceil((end - start) * rate)]
            frame = av.AudioFrame.from_ndarray(piece[None], "flt", "mono")
            frame.sample_rate, frame.pts, frame.time_base = rate, start * rate, Fraction(1, rate)
            self._container.mux(self._stream.encode(frame))
            self._copied_seconds += _AUDIO_PIECE_SECONDS

    def finish(self) -> None:
        self.copy_until(self._seconds)
        self._container.mux(self._stream.encode(None))


class _ToYuv:
    """Converts frames to what the decoder would give, but in 4:2:0 video.

    Ordinary frames are scaled and rotated without going through RGB, which would round them twice.
    """

    def __init__(self, geometry: Geometry, short_side: int, as_stored: bool) -> None:
        self.geometry = geometry._replace(pixel_aspect=1) if as_stored else geometry
        sides = self.geometry.shown_size
        shortest = min(sides)
        target = min(short_side or shortest, shortest)
        # 4:2:0 video has even sides.
        width, height = ((side * target // shortest + 1) // 2 * 2 for side in sides)
        self.upright_size = width, height
        self.as_stored = as_stored
        self.to_rgb = FrameConverter(0, geometry)
        self.reformatter = VideoReformatter()

    def __call__(self, frame: av.VideoFrame) -> av.VideoFrame:
        geometry = self.geometry
        if not self.as_stored and (is_hdr(frame) or Geometry.of(frame) != geometry):
            pixels = np.ascontiguousarray(self.to_rgb.to_size(frame, self.upright_size))
            frame, geometry = (
                av.VideoFrame.from_ndarray(pixels, "rgb24"),
                Geometry(*self.upright_size),
            )
        width, height = self.upright_size[::-1] if geometry.transpose else self.upright_size
        scaled = self.reformatter.reformat(
            convertible(frame),
            width,
            height,
            "yuv420p",
            dst_colorspace=Colorspace.ITU601,
            dst_color_range="MPEG",
            interpolation="BICUBIC",
            threads=1,
        )
        # In 4:2:0, the luma plane is four sixths of the data, and each chroma plane one sixth.
        luma, *chroma = np.split(scaled.to_ndarray().reshape(6, -1), [4, 5])
        planes = [luma.reshape(height, width)]
        planes += [plane.reshape(height // 2, -1) for plane in chroma]
        upright = np.concatenate([geometry.upright(plane).ravel() for plane in planes])
        # A new frame, so that the source's picture type and rotation do not reach the encoder.
        return av.VideoFrame.from_ndarray(upright.reshape(-1, self.upright_size[0]), "yuv420p")
