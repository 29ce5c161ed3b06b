"""Re-encodes a video as an ordinary MP4 file in which any frame is cheap to decode."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

import av
import numpy as np
from av.container import OutputContainer
from av.video.reformatter import Colorspace, VideoReformatter

from slowvid.datasets.decoder import Video, open_video
from slowvid.datasets.decoder.audio_track import SILENT_COPY_COMMENT
from slowvid.datasets.decoder.container import open_source
from slowvid.datasets.decoder.conversion import Geometry, convertible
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
        convert = _ToYuv(Geometry.of(first), self.short_side)
        with atomic_write(path) as file, av.open(file, "w", format="mp4") as container:
            container.metadata["comment"] = (
                _AUDIO_COPY_COMMENT if keep_audio else SILENT_COPY_COMMENT
            )
            options = {
                "crf": str(self.crf),
                "tune": "fastdecode",
                "x264-params": f"{_GOP_STRUCTURE}:{_COLOURS}:{X264_REPEATABLE}",
            }
            stream = container.add_stream("libx264", frame_rate, options)
            stream.width, stream.height = convert.upright_size
            stream.codec_context.time_base = time_base
            stream.codec_context.thread_count = 1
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
        """Whether the existing copy at `path` has as many frames as `video`, at the same times."""
        try:
            with open_source(path, indexed=True) as source:
                comment = source.container.metadata.get("comment")
            if keep_audio or comment in (SILENT_COPY_COMMENT, _AUDIO_COPY_COMMENT):
                return comment == _AUDIO_COPY_COMMENT or not keep_audio
            copy_times = open_video(path).timing(on_frame).seconds(self.fps)
        except DecodeError:
            return False
        timing = video.timing(on_frame)
        if len(copy_times) != timing.num_frames:
            return False
        half_a_frame = 0.5 / (timing.fps or self.fps)
        return np.allclose(copy_times, timing.seconds(self.fps), rtol=0, atol=half_a_frame)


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
    """Scales and rotates frames without going through RGB, which would round them twice."""

    def __init__(self, geometry: Geometry, short_side: int) -> None:
        sides = geometry.width, geometry.height
        shortest = min(sides)
        target = min(short_side or shortest, shortest)
        # 4:2:0 video has even sides.
        self.size = [(side * target // shortest + 1) // 2 * 2 for side in sides]
        self.upright_size = self.size[::-1] if geometry.transpose else self.size
        self.geometry = geometry
        self.reformatter = VideoReformatter()

    def __call__(self, frame: av.VideoFrame) -> av.VideoFrame:
        width, height = self.size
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
        upright = np.concatenate([self.geometry.upright(plane).ravel() for plane in planes])
        # A new frame, so that the source's picture type and rotation do not reach the encoder.
        return av.VideoFrame.from_ndarray(upright.reshape(-1, self.upright_size[0]), "yuv420p")
