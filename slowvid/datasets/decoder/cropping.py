"""A region of a video's picture, read as if the video had been cropped to it beforehand."""

import functools
import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import av
import numpy as np

from slowvid.datasets.decoder.audio import AudioBuffer
from slowvid.datasets.decoder.conversion import FrameConverter
from slowvid.datasets.decoder.video import PlaybackFrame, Timing, Video
from slowvid.utils.errors import DecodeError, UserError


class CropError(DecodeError):
    """The region does not lie inside a video's picture."""


class CropBox(NamedTuple):
    """A region in pixels of the upright picture at its full size, from the top left corner."""

    x: int
    y: int
    width: int
    height: int

    @classmethod
    def of(cls, crop: Sequence[int]) -> "CropBox":
        """Check four numbers that a user gave."""
        values = list(crop) if isinstance(crop, Sequence | np.ndarray) else []
        are_whole = len(values) == 4 and all(isinstance(n, numbers.Integral) for n in values)
        if not (are_whole and min(values[:2]) >= 0 and min(values[2:]) > 0):
            raise UserError(
                f"The crop is {crop!r}. It must be (x, y, width, height) in whole pixels, such as "
                "(320, 0, 640, 360)."
            )
        return cls(*map(int, values))


class Cropper:
    """Cuts a region from full-size frames, and shrinks it as the decoder shrinks a whole frame.

    Args:
        box: The region.
        short_side: As in `open_video`.
        name: The video's name, for error messages.
    """

    def __init__(self, box: CropBox, short_side: int, name: str) -> None:
        self._box = box
        self._shrink = FrameConverter(short_side)
        self._name = name

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """Take and return uint8 RGB, H x W x 3."""
        x, y, width, height = self._box
        full_height, full_width, _ = pixels.shape
        if x + width > full_width or y + height > full_height:
            raise CropError(
                f"{self._name}: the crop {x},{y},{width},{height} (x, y, width, height) reaches "
                f"outside its picture of {full_width}x{full_height} pixels."
            )
        region = np.ascontiguousarray(pixels[y : y + height, x : x + width])
        return self._shrink(av.VideoFrame.from_ndarray(region, "rgb24"))


class CroppedVideo(Video):
    """A `Video` of one region of another video.

    Args:
        whole: The video, opened at its full size.
        box: The region.
        short_side: As in `open_video`. It applies to the region.
    """

    def __init__(self, whole: Video, box: CropBox, short_side: int) -> None:
        super().__init__(whole.path, short_side, whole.as_stored)
        self._whole = whole
        self._crop = Cropper(box, short_side, whole.path)

    @property
    def has_audio(self) -> bool:
        return self._whole.has_audio

    def decode_audio(self, start: float, end: float) -> AudioBuffer:
        return self._whole.decode_audio(start, end)

    def timing(self, on_frame: Callable[[], None] = lambda: None) -> Timing:
        return self._whole.timing(on_frame)

    def pick(self, indices: list[int]) -> Iterator[np.ndarray]:
        return map(self._crop, self._whole.pick(indices))

    def play(self, target_fps: float) -> Iterator[PlaybackFrame]:
        shown = None
        for played in self._whole.play(target_fps):
            if played is not shown:  # A frame that stays on screen is yielded as one object.
                shown = played
                cropped = PlaybackFrame(played.fps, functools.partial(self._pixels_of, played))
            yield cropped

    def _pixels_of(self, played: PlaybackFrame) -> np.ndarray:
        return self._crop(played.pixels())
