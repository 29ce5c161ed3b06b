"""`Clip`: what an extra input is told about the frames that it goes with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slowvid.datasets.decoder.audio import paste_samples
from slowvid.datasets.decoder.video import Timing, Video
from slowvid.datasets.inputs.sources import ClipSource, FileSource
from slowvid.utils.errors import DecodeError, UserError

# Clips that together last no longer than this share one decoding of their audio.
_LONGEST_SHARED_AUDIO_SECONDS = 60


class Crop(NamedTuple):
    """The part of the picture that a clip shows, in fractions of the frame's width and height."""

    left: float
    top: float
    width: float
    height: float


class Excerpt(NamedTuple):
    """The part of a source from which clips were sampled: all of it, a span or a window."""

    source: ClipSource
    #: In seconds from the source's first frame. No clip hears audio outside this range.
    start: float
    end: float
    #: The frame rate at which `positions` count.
    fps: float
    #: Clips x T: where each frame was sampled, in frames from `start`. They need not be whole.
    positions: np.ndarray
    #: Takes one clip's positions, and returns the numbers of its frames in the source.
    frames_at: Callable[[np.ndarray], np.ndarray]
    #: Takes N positions, and returns the small grey frames that are shown there, N x 60 x 80.
    grey_frames_at: Callable[[np.ndarray], np.ndarray]
    #: The length in frames of a clip that has only one frame.
    single_frame_span: float = 1

    def clip_ranges(self) -> np.ndarray:
        """Return the start and the end of each clip in seconds, as clips x 2."""
        positions = self.positions.astype(np.float64)
        last_frame_span = 1 if positions.shape[1] > 1 else self.single_frame_span
        ranges = np.stack([positions[:, 0], positions[:, -1] + last_frame_span], axis=1)
        return self.start + ranges / self.fps


@dataclass(frozen=True)
class Clip:
    """One crop of one clip, as `ExtraInput.read` gets it. slowvid builds these objects.

    Times are seconds from the first frame of the whole video, also for a span or a window.

    Attributes:
        flipped: Whether the crop was mirrored left to right.
    """

    _get_crop: Callable[[], Crop]
    flipped: bool
    _excerpt: Excerpt
    _number: int
    _get_frames: Callable[[], np.ndarray]
    # What the input has declared. Anything else would be missing in copies, or stale in caches.
    _has_declared_audio: bool = False
    _has_declared_grey_frames: bool = False
    _declared_suffixes: Sequence[str] = ()

    @property
    def crop(self) -> Crop:
        """The part of the picture that the frames show.

        Its `left`, `top`, `width` and `height` are fractions of the upright frame.
        """
        return self._get_crop()

    @property
    def times(self) -> np.ndarray:
        """The T times at which the frames were sampled. They run on if the video ends early."""
        excerpt = self._excerpt
        return excerpt.start + excerpt.positions[self._number].astype(np.float64) / excerpt.fps

    @property
    def start(self) -> float:
        """The time of the clip's first frame."""
        return float(self._excerpt.clip_ranges()[self._number, 0])

    @property
    def end(self) -> float:
        """The time at which the clip's last frame ends."""
        return float(self._excerpt.clip_ranges()[self._number, 1])

    @property
    def frame_indices(self) -> np.ndarray:
        """The numbers of the T frames in the whole video, from 0."""
        return self._excerpt.frames_at(self._excerpt.positions[self._number])

    @property
    def frames(self) -> np.ndarray:
        """The cropped and flipped frames, uint8 T x H x W x 3, before any other augmentation."""
        return self._get_frames()

    @property
    def video(self) -> str:
        """The video's path, or the name of the live source."""
        return self._excerpt.source.name

    @property
    def whole_video(self) -> Video:
        """The opened file or frame folder, in which `frame_indices` count. Live input has none."""
        source = self._excerpt.source
        if not isinstance(source, FileSource):
            raise DecodeError(f"{source.name} is not a file, so it cannot be read again.")
        return source.video

    def audio(self, sample_rate: int) -> np.ndarray:
        """Read the audio from `start` to `end`. The input must set `needs_audio`.

        Args:
            sample_rate: The samples a second to resample to.

        Returns:
            float32 mono samples from -1 to 1. They are 0 wherever the video has no audio, and
            outside the span or window from which the clip was taken.
        """
        if not self._has_declared_audio:
            raise UserError("An extra input that calls `clip.audio` must set `needs_audio = True`.")
        excerpt, ranges = self._excerpt, self._excerpt.clip_ranges()
        samples = np.zeros(max(round((self.end - self.start) * sample_rate), 1), np.float32)
        start, end = max(self.start, excerpt.start), min(self.end, excerpt.end)
        decoded_range = float(ranges.min()), float(ranges.max())
        if np.ptp(ranges) > _LONGEST_SHARED_AUDIO_SECONDS:
            decoded_range = start, end
        heard = excerpt.source.decoded_audio(*decoded_range).read(start, end, sample_rate)
        paste_samples(heard, samples, (start - self.start) * sample_rate)
        return samples

    def grey_frames(self, times: np.ndarray) -> np.ndarray:
        """Read small grey frames at any times of the clip. The input must set `needs_grey_frames`.

        Args:
            times: N times from `start` to `end`. After the end of the video, span or window, its
                last frame is repeated.

        Returns:
            float32 brightness from 0 to 255, N x 60 x 80. Each frame shows the whole picture,
            neither cropped nor flipped.
        """
        if not self._has_declared_grey_frames:
            raise UserError(
                "An extra input that calls `clip.grey_frames` must set `needs_grey_frames = True`."
            )
        excerpt = self._excerpt
        # The margin keeps a rounding error from giving the previous frame.
        return excerpt.grey_frames_at((np.asarray(times) - excerpt.start) * excerpt.fps + 1e-3)

    def rows(self, suffix: str) -> np.ndarray:
        """Read the clip's rows of a `.npy` file beside the video, which has a row for each frame.

        Args:
            suffix: One of the input's `suffixes`.

        Returns:
            float32, T x the shape of a row.
        """
        return self._excerpt.source.rows(self._declared(suffix), self.frame_indices)

    def file(self, suffix: str) -> str:
        """Find a file of any format beside the video.

        Args:
            suffix: One of the input's `suffixes`.

        Returns:
            A local path. For "a/walk.mp4" and ".imu.csv" it is "a/walk.imu.csv".
        """
        return self._excerpt.source.file(self._declared(suffix))

    def _declared(self, suffix: str) -> str:
        if suffix not in self._declared_suffixes:
            raise UserError(
                f"An extra input that reads {suffix} files must list that in `suffixes`."
            )
        return suffix


class _UnroundedTiming(Timing):
    """Makes a sampler return the positions that it asks for, in place of the frames shown there."""

    def frames_at(self, positions: np.ndarray) -> np.ndarray:
        return positions


def sample_positions(sample: Callable[[Timing], np.ndarray], timing: Timing) -> np.ndarray:
    """Return where `sample` takes its frames. `timing.frames_at` turns the result into indices.

    At a variable frame rate a frame may stay on screen for seconds, so its index alone does not
    tell which audio belongs to the clip.
    """
    positions = sample(_UnroundedTiming(*timing))
    if timing.onsets is not None and positions.dtype.kind != "f":  # The sampler chose indices.
        return timing.onsets[np.clip(positions, 0, timing.num_frames - 1)]
    return positions
