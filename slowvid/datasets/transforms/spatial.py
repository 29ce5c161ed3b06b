"""Resizing, cropping and flipping as PySlowFast does them, on uint8 clips of T x H x W x 3.

Random choices come from torch's global generator, and one choice serves all frames. The functions
that choose a size or a box are separate from the functions that apply it, so that boxes and masks
can be transformed like the frames. A result may be a view of its input.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from slowvid.datasets.sampling.clips import uniform
from slowvid.utils.errors import DecodeError

Clip = TypeVar("Clip", Tensor, np.ndarray)

#: A frame whose long side is more than this many times its short side is never enlarged whole.
THIN_ASPECT = 8
_ROUNDINGS: dict[str, Callable[[float], int]] = {"up": math.ceil, "down": math.floor, "even": round}


class Box(NamedTuple):
    """A rectangle of whole pixels."""

    top: int
    left: int
    height: int
    width: int


def short_side_size(height: int, width: int, short_side: int) -> tuple[int, int]:
    """Return the height and width with that short side. The long side is rounded down."""
    if height <= width:
        return short_side, math.floor(width / height * short_side)
    return math.floor(height / width * short_side), short_side


def random_short_side(scales: Sequence[int], inverse_uniform: bool = False) -> int:
    """Draw a short side from the range `scales`: uniformly, or uniformly in its reciprocal."""
    low, high = scales
    if inverse_uniform:
        return round(1 / uniform(1 / high, 1 / low))
    return round(uniform(low, high))


def random_box(height: int, width: int, size: int) -> Box:
    """Return a random square. As in PySlowFast, the largest offset is never drawn."""
    top, left = (int(torch.randint(max(side - size, 1), ())) for side in (height, width))
    return Box(top, left, size, size)


def spread_boxes(height: int, width: int, size: int, count: int, rounding: str = "up") -> list[Box]:
    """Return the centre square, or for a count of 3 the start, centre and end of the long side."""
    top, left = (_ROUNDINGS[rounding]((side - size) / 2) for side in (height, width))
    centre = Box(top, left, size, size)
    if count == 1:
        return [centre]
    if height > width:
        return [centre._replace(top=0), centre, centre._replace(top=height - size)]
    return [centre._replace(left=0), centre, centre._replace(left=width - size)]


def random_area_box(height: int, width: int, area: Sequence[float], aspect: Sequence[float]) -> Box:
    """Return a box with a random share of the area and a log-uniform aspect ratio."""
    # This is torchvision's RandomResizedCrop, but importing torchvision doubles the start-up time.
    for _ in range(10):
        pixels = uniform(*area) * height * width
        ratio = math.exp(uniform(math.log(aspect[0]), math.log(aspect[1])))
        rows, columns = round(math.sqrt(pixels / ratio)), round(math.sqrt(pixels * ratio))
        if 0 < rows <= height and 0 < columns <= width:
            top = int(torch.randint(height - rows + 1, ()))
            left = int(torch.randint(width - columns + 1, ()))
            return Box(top, left, rows, columns)
    # No draw fitted: take the largest central box of an allowed aspect ratio.
    rows = max(1, min(height, round(width / aspect[0])))
    columns = max(1, min(width, round(height * aspect[1])))
    return Box((height - rows) // 2, (width - columns) // 2, rows, columns)


def unscale_box(box: Box, scaled: tuple[int, int], original: tuple[int, int]) -> Box:
    """Map a box in a frame of size `scaled` to the nearest whole pixels of the `original` size."""

    def along(start: int, length: int, scaled_side: int, original_side: int) -> tuple[int, int]:
        length = max(1, round(length * original_side / scaled_side))
        return min(round(start * original_side / scaled_side), original_side - length), length

    top, height = along(box.top, box.height, scaled[0], original[0])
    left, width = along(box.left, box.width, scaled[1], original[1])
    return Box(top, left, height, width)


def crop(clip: Clip, box: Box) -> Clip:
    return clip[:, box.top : box.top + box.height, box.left : box.left + box.width]


def resize(clip: Tensor, height: int, width: int, interpolation: str = "bilinear") -> Tensor:
    """Resize every frame. `interpolation` is a value of `DATA.INTERPOLATION`."""
    if clip.shape[1:3] == (height, width):
        return clip
    # torch's vectorised uint8 kernel needs channels-last input.
    planes = clip.contiguous().permute(0, 3, 1, 2)
    mode, _, antialiased = interpolation.partition("_")
    resized = F.interpolate(planes, (height, width), mode=mode, antialias=bool(antialiased))
    return resized.permute(0, 2, 3, 1)


def resize_array(clip: np.ndarray, height: int, width: int, interpolation: str) -> np.ndarray:
    """Like `resize`, for an array. An export's script has a version of this without torch."""
    return resize(torch.from_numpy(clip), height, width, interpolation).numpy()


def too_thin_to_enlarge(height: int, width: int, short_side: int) -> bool:
    """Tell whether enlarging would take too much memory: a 60000 x 2 frame grows to gigabytes."""
    short, long = sorted((height, width))
    return short < short_side and long > THIN_ASPECT * short


def resize_short_side(clip: Tensor, short_side: int) -> Tensor:
    """Resize a clip to the given short side, keeping its aspect ratio."""
    _, height, width, _ = clip.shape
    if too_thin_to_enlarge(height, width, short_side):
        raise DecodeError(
            f"frames of {width}x{height} are too thin to enlarge whole: the long side may be "
            f"{THIN_ASPECT} times the short one."
        )
    return resize(clip, *short_side_size(height, width, short_side))


def crop_of_resized(clip: np.ndarray, scaled: tuple[int, int], box: Box) -> np.ndarray:
    """Return `crop(resize(clip, *scaled), box)`, to rounding, computing only the box."""

    def interpolate(frame: np.ndarray, axis: int) -> np.ndarray:
        """Interpolate the box's rows (axis 0) or columns (axis 1) linearly from H x W x 3."""
        start, length = (box.top, box.height) if axis == 0 else (box.left, box.width)
        side = frame.shape[axis]
        pixel_centres = np.arange(start, start + length) + 0.5
        positions = (pixel_centres * side / scaled[axis] - 0.5).clip(0, side - 1)
        before = frame.take(positions.astype(int), axis).astype(np.float64)
        after = frame.take(np.ceil(positions).astype(int), axis)
        weights = (positions % 1).reshape((-1, 1, 1) if axis == 0 else (-1, 1))
        return before + weights * (after - before)

    # The long side first, so that no large array is ever made.
    long_axis, short_axis = (0, 1) if scaled[0] >= scaled[1] else (1, 0)
    frames = (interpolate(interpolate(frame, long_axis), short_axis) for frame in clip)
    return np.stack([frame.round().astype(np.uint8) for frame in frames])


def flip(clip: Tensor) -> Tensor:
    """Mirror left and right."""
    return clip.flip(2)


class Resizing(NamedTuple):
    """How frames are resized before a square is cropped. The defaults match PySlowFast."""

    interpolation: str = "bilinear"
    keep_aspect: bool = True
    #: How a centre crop's offset is rounded if it falls between pixels: "up", "down" or "even".
    rounding: str = "up"

    def size(self, height: int, width: int, short_side: int) -> tuple[int, int]:
        """Return the height and width to which a frame is resized for the given short side."""
        if not self.keep_aspect:
            return short_side, short_side
        if self.interpolation == "bilinear":
            return short_side_size(height, width, short_side)
        # Other libraries multiply first, which now and then gives a pixel more.
        short = min(height, width)
        return height * short_side // short, width * short_side // short


class RandomCrop(NamedTuple):
    """A cropped training clip, with the choices that made it."""

    frames: Tensor
    #: In the decoded frames. If the box moves, this is its place in the first frame.
    box: Box
    flipped: bool


@dataclass(frozen=True)
class TrainingCrop:
    """Cuts a random square with sides of `size` from a clip, and optionally flips it at random."""

    size: int
    #: The range of the short side before the square is cut.
    scales: Sequence[int]
    inverse_uniform: bool = False
    #: If given, these replace `scales`: the ranges of the crop's relative area and aspect ratio.
    area: Sequence[float] = ()
    aspect: Sequence[float] = ()
    #: With `area`, whether the crop moves from one random box to another during the clip.
    motion_shift: bool = False
    random_flip: bool = True
    resizing: Resizing = field(default_factory=Resizing)

    @property
    def has_moving_box(self) -> bool:
        return bool(self.area) and self.motion_shift

    @property
    def needs_whole_frames(self) -> bool:
        """Whether `draw` is needed, as `box` and `finish` alone would give another result."""
        return self.has_moving_box

    def __call__(self, clip: Tensor) -> Tensor:
        return self.draw(clip).frames

    def draw(self, clip: Tensor) -> RandomCrop:
        """Crop and flip a clip at random, and say how."""
        box = self.box(clip.shape[1], clip.shape[2])
        if self.has_moving_box:
            return self.finish(self._crop_with_moving_box(clip, box), box)
        return self.finish(crop(clip, box), box)

    def box(self, height: int, width: int) -> Box:
        """Choose the random box, in a frame of this size, that becomes the square."""
        if self.area:
            return random_area_box(height, width, self.area, self.aspect)
        short_side = random_short_side(self.scales, self.inverse_uniform)
        scaled = self.resizing.size(height, width, max(short_side, self.size))
        # Only the pixels under the square are resized, which halves the work.
        return unscale_box(random_box(*scaled, self.size), scaled, (height, width))

    def finish(self, cropped: Tensor, box: Box) -> RandomCrop:
        """Resize a clip that was cropped to `box` to the square, and flip it at random."""
        clip = self._resize_to_square(cropped)
        if self.random_flip and uniform(0, 1) < 0.5:
            return RandomCrop(flip(clip), box, flipped=True)
        return RandomCrop(clip.contiguous(), box, flipped=False)

    def _crop_with_moving_box(self, clip: Tensor, first_box: Box) -> Tensor:
        """Crop each frame to a box that moves linearly from `first_box` to another random box."""
        num_frames, height, width, _ = clip.shape
        last_box = self.box(height, width)
        tops, lefts, heights, widths = (
            torch.linspace(first, last, num_frames).int().tolist()
            for first, last in zip(first_box, last_box, strict=True)
        )
        squares = []
        for index, frame in enumerate(clip):
            box = Box(tops[index], lefts[index], heights[index], widths[index])
            squares.append(self._resize_to_square(crop(frame[None], box)))
        return torch.cat(squares)

    def _resize_to_square(self, cut: Tensor) -> Tensor:
        return resize(cut, self.size, self.size, self.resizing.interpolation)
