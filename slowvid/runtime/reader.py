"""Decoding a video into the views that a trained network takes: whole, or window by window."""

import contextlib
import math
import os
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import av
import numpy as np

from slowvid.config import CfgNode
from slowvid.datasets import ClipPipeline
from slowvid.datasets.decoder import Video, open_video
from slowvid.datasets.decoder.conversion import FrameConverter
from slowvid.datasets.decoder.cropping import CropBox, CroppedVideo, Cropper
from slowvid.datasets.decoder.in_memory import InMemoryVideo
from slowvid.datasets.decoder.video import PlaybackFrame
from slowvid.datasets.inputs.sources import FileSource
from slowvid.datasets.sampling.windows import WindowViews
from slowvid.utils.errors import DecodeError, UserError
from slowvid.utils.workers import WorkerHeartbeat, no_heartbeat

#: Where a video is.
Path = str | os.PathLike[str] | InMemoryVideo
# For a model whose clips span whole videos, and that has no record of their length.
_DEFAULT_WINDOW_SECONDS = 2.0


class Spacing(NamedTuple):
    """How a video is cut into windows, in seconds."""

    #: The length of a window. By default it is as long as a training clip.
    window: float | None = None
    #: The time from one window's start to the next one's. By default it is the window's length.
    stride: float | None = None


class VideoReader:
    """Decodes the clips and crops that a model's test would choose.

    It needs neither the network nor its device, so it can run in a worker process.

    Args:
        cfg: The model's config.
        pipeline: The preprocessing of the model's test set.
        crop: The region of the picture that stands for the whole video. By default all of it.
    """

    def __init__(self, cfg: CfgNode, pipeline: ClipPipeline, crop: CropBox | None = None) -> None:
        self.cfg = cfg
        self.pipeline = pipeline
        self.crop = crop
        for name, extra in pipeline.inputs.inputs.items():
            if crop is not None and extra.is_spatial:
                raise UserError(
                    f"The model's input {name} describes the whole picture, so it would not match "
                    f"a crop. Crop the video first, and compute its {name} from the result."
                )

    def without_inputs(self) -> "VideoReader":
        """Return a reader of the same frames, which reads no extra inputs."""
        return VideoReader(self.cfg, self.pipeline.without_inputs(), self.crop)

    def require_no_files(self, name: str) -> None:
        """Raise an error if the model reads files beside its videos, as `name` has none."""
        if suffixes := self.pipeline.inputs.suffixes:
            raise UserError(
                f"This model reads {' and '.join(suffixes)} beside each video file, but {name} is "
                "not a file. From Python, give each frame's rows to `Predictor.stream().push`."
            )

    def open(self, path: Path, full_size: bool = False) -> Video:
        """Open a video, whose frames are scaled down as in the test unless `full_size` is set."""
        short_side = 0 if full_size else self.pipeline.decoding_short_side
        if self.crop is None:
            return self._open_whole_picture(path, short_side)
        return CroppedVideo(self._open_whole_picture(path, 0), self.crop, short_side)

    def frame_converter(self, name: str) -> Callable[[av.VideoFrame], np.ndarray]:
        """Return a function that does to the frames of the live video `name` what `open` does."""
        short_side, as_stored = self.pipeline.decoding_short_side, self.pipeline.as_stored
        if self.crop is None:
            return FrameConverter(short_side, as_stored=as_stored)
        convert, crop = FrameConverter(0, as_stored=as_stored), Cropper(self.crop, short_side, name)
        return lambda frame: crop(convert(frame))

    def _open_whole_picture(self, path: Path, short_side: int) -> Video:
        if isinstance(path, InMemoryVideo):
            self.require_no_files(path.name)
            if self.pipeline.inputs.needs_audio and not isinstance(path.content, bytes):
                raise UserError(
                    f"This model needs audio, but {path.name} holds only frames. Give it the video "
                    "file or its bytes, or push frames and audio to `Predictor.stream`."
                )
            return path.open(short_side, self.pipeline.as_stored)
        return open_video(
            os.path.expanduser(path),
            short_side=short_side,
            allow_urls=self.cfg.DATA.ALLOW_URLS,
            as_stored=self.pipeline.as_stored,
        )

    def read(
        self, path: Path, spacing: Spacing | None, heartbeat: WorkerHeartbeat = no_heartbeat
    ) -> Iterator[WindowViews]:
        """Yield the views of each window of a video, from one pass in bounded memory.

        Args:
            path: A video file, or a folder of frames.
            spacing: None takes the whole video as a single window.
            heartbeat: Called often during decoding.

        Raises:
            DecodeError: The video is unreadable. Windows before the damage have been yielded.
        """
        with as_decode_error(path):
            yield from self.read_opened(self.open(path), spacing, heartbeat)

    def read_opened(
        self, video: Video, spacing: Spacing | None, heartbeat: WorkerHeartbeat
    ) -> Iterator[WindowViews]:
        """Like `read`, for a video that a data set has opened."""
        if spacing is None:
            yield self._whole_video(video, heartbeat)
        else:
            window, stride = self.window_and_stride(spacing)
            played_frames, source = self._play(video, heartbeat), FileSource(video)
            rule, began = self.pipeline.views, time.monotonic()

            def read_again(positions: np.ndarray, fps: float) -> np.ndarray:
                # A file that allows no seeking is decoded once more, without a heartbeat.
                heartbeat(grace=3 * (time.monotonic() - began))
                return video.read(source.frames_played_at(positions, fps)).numpy()

            yield from self.pipeline.inputs.windows_of(
                played_frames, source, rule, window, stride, read_again
            )

    def window_and_stride(self, spacing: Spacing) -> tuple[float, float]:
        """Return the window's length and the stride in seconds, with their defaults filled in."""
        window, stride = spacing
        if window is None:
            data = self.cfg.DATA
            clip_seconds = data.NUM_FRAMES * data.SAMPLING_RATE / data.TARGET_FPS
            window = data.CLIP_SECONDS or clip_seconds or _DEFAULT_WINDOW_SECONDS
        if stride is None:
            stride = window
        if not (0 < window < math.inf and 0 < stride < math.inf):
            raise UserError(f"The window ({window}) and stride ({stride}) are seconds, above 0.")
        return window, stride

    def _whole_video(self, video: Video, heartbeat: WorkerHeartbeat) -> WindowViews:
        began = time.monotonic()
        timing = video.timing(heartbeat)
        # If counting the frames meant decoding the file, reading the views takes as long again,
        # and sends no heartbeat meanwhile.
        heartbeat(grace=2 * (time.monotonic() - began))
        views = self.pipeline.views(video).numpy()
        seconds = timing.num_frames / (timing.fps or self.cfg.DATA.TARGET_FPS)
        inputs = self.pipeline.inputs.of_video(video, self.pipeline.views, lambda: views)
        whole = WindowViews(0.0, seconds, views, list(range(len(views))), inputs)
        return whole.without_repeated_crops(self.pipeline.views)

    def _play(self, video: Video, heartbeat: WorkerHeartbeat) -> Iterator[PlaybackFrame]:
        for played in video.play(self.cfg.DATA.TARGET_FPS):
            heartbeat()
            yield played


@contextlib.contextmanager
def as_decode_error(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong while a video is decoded into a `DecodeError` that names it."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # An odd file can surface as nearly any exception.
        # FFmpeg's full message holds the URL that it opened, which may hold a password.
        cause = f"{type(error).__name__}: {getattr(error, 'strerror', None) or error}"
        raise DecodeError(f"{path}: cannot be read ({cause}).") from error
