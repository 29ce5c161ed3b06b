"""PySlowFast's spatial rules, on uint8 clips of T x H x W x 3.

Random choices come from torch's global generator, and one choice serves all frames. Functions
that only choose (`*_size`, `*_box`) are apart from those that apply, so that boxes and masks can
follow the picture. A result may be a view of its input.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from slowvid.datasets.sampling.clips import uniform
from slowvid.utils.errors import DecodeError

#: A picture whose long side is more than this many times its short one is never enlarged whole.
THIN_ASPECT = 8
_ROUNDINGS: dict[str, Callable[[float], int]] = {"up": math.ceil, "down": math.floor, "even": round}


class Box(NamedTuple):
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
    least, most = scales
    return round(1 / uniform(1 / most, 1 / least) if inverse_uniform else uniform(least, most))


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
    # torchvision has this too, but importing it would double a job's start-up time.
    for _ in range(10):
        pixels = uniform(*area) * height * width
        ratio = math.exp(uniform(math.log(aspect[0]), math.log(aspect[1])))
        rows, columns = round(math.sqrt(pixels / ratio)), round(math.sqrt(pixels * ratio))
        if 0 < rows <= height and 0 < columns <= width:
            top, left = (int(torch.randint(n + 1, ())) for n in (height - rows, width - columns))
            return Box(top, left, rows, columns)
    # No draw fitted: take the largest central box of an allowed aspect ratio.
    rows = max(1, min(height, round(width / aspect[0])))
    columns = max(1, min(width, round(height * aspect[1])))
    return Box((height - rows) // 2, (width - columns) // 2, rows, columns)


def unscale_box(box: Box, scaled: tuple[int, int], original: tuple[int, int]) -> Box:
    """Return the whole pixels of the original picture that are nearest to a box in a scaled one."""

    def along(start: int, length: int, now: int, before: int) -> tuple[int, int]:
        length = max(1, round(length * before / now))
        return min(round(start * before / now), before - length), length

    top, height = along(box.top, box.height, scaled[0], original[0])
    left, width = along(box.left, box.width, scaled[1], original[1])
    return Box(top, left, height, width)


def crop(clip: Tensor, box: Box) -> Tensor:
    return clip[:, box.top : box.top + box.height, box.left : box.left + box.width]


def resize(clip: Tensor, height: int, width: int, interpolation: str = "bilinear") -> Tensor:
    """`interpolation` is a value of `DATA.INTERPOLATION`."""
    if clip.shape[1:3] == (height, width):
        return clip
    # torch's vectorised uint8 kernel needs channels-last input.
    planes = clip.contiguous().permute(0, 3, 1, 2)
    mode, _, antialiased = interpolation.partition("_")
    resized = F.interpolate(planes, (height, width), mode=mode, antialias=bool(antialiased))
    return resized.permute(0, 2, 3, 1)


def too_thin_to_enlarge(height: int, width: int, short_side: int) -> bool:
    """A 60000 x 2 picture would grow to gigabytes."""
    short, long = sorted((height, width))
    return short < short_side and long > THIN_ASPECT * short


def resize_short_side(clip: Tensor, short_side: int) -> Tensor:
    _, height, width, _ = clip.shape
    if too_thin_to_enlarge(height, width, short_side):
        raise DecodeError(
            f"frames of {width}x{height} are too thin to enlarge whole: the long side may be "
            f"{THIN_ASPECT} times the short one."
        )
    return resize(clip, *short_side_size(height, width, short_side))


def crop_of_resized(clip: Tensor, scaled: tuple[int, int], box: Box) -> Tensor:
    """Return `crop(resize(clip, *scaled), box)`, to rounding, computing only the box."""

    def along(frame: Tensor, axis: int, start: int, length: int) -> Tensor:
        last = frame.shape[axis] - 1
        middles = torch.arange(start, start + length, dtype=torch.float64) + 0.5
        places = (middles * frame.shape[axis] / scaled[axis] - 0.5).clamp(0, last)
        before, after = (frame.index_select(axis, it.long()) for it in (places, places.ceil()))
        shares = places.frac().float().view(-1, *[1] * (2 - axis))
        return torch.lerp(before.float(), after.float(), shares)

    # The long side first, so that nothing large is ever made.
    first, second = sorted(
        [(0, box.top, box.height), (1, box.left, box.width)], key=lambda it: -scaled[it[0]]
    )
    frames = (along(along(frame, *first), *second) for frame in clip)
    return torch.stack([frame.round().byte() for frame in frames])


def flip(clip: Tensor) -> Tensor:
    """Mirror left and right."""
    return clip.flip(2)


class Resizing(NamedTuple):
    """How a picture becomes a square. The defaults are PySlowFast's way."""

    interpolation: str = "bilinear"
    keep_aspect: bool = True
    #: Of a centre crop's offset, where that falls between two pixels.
    rounding: str = "up"

    def size(self, height: int, width: int, short_side: int) -> tuple[int, int]:
        if not self.keep_aspect:
            return short_side, short_side
        if self.interpolation == "bilinear":
            return short_side_size(height, width, short_side)
        # Other libraries multiply first, which now and then gives a pixel more.
        short = min(height, width)
        return height * short_side // short, width * short_side // short


@dataclass(frozen=True)
class TrainingCrop:
    """Cuts a random `size` square from a clip, and perhaps mirrors it."""

    size: int
    #: The range of the short side before the square is cut.
    scales: Sequence[int]
    inverse_uniform: bool = False
    #: If given, these replace `scales`: the ranges of the share of the area, and of its aspect.
    area: Sequence[float] = ()
    aspect: Sequence[float] = ()
    #: Let the area glide from one random box to another during the clip.
    motion_shift: bool = False
    random_flip: bool = True
    resizing: Resizing = field(default_factory=Resizing)

    @property
    def glides(self) -> bool:
        return bool(self.area) and self.motion_shift

    def __call__(self, clip: Tensor) -> Tensor:
        box = self.box(clip.shape[1], clip.shape[2])
        return self.finish(self._glide(clip, box) if self.glides else crop(clip, box))

    def box(self, height: int, width: int) -> Box:
        """Choose the pixels that become the square."""
        if self.area:
            return random_area_box(height, width, self.area, self.aspect)
        short_side = random_short_side(self.scales, self.inverse_uniform)
        scaled = self.resizing.size(height, width, max(short_side, self.size))
        # Only the pixels under the square are resized, which halves the work.
        return unscale_box(random_box(*scaled, self.size), scaled, (height, width))

    def finish(self, cut: Tensor) -> Tensor:
        """Make the square from the pixels of `box`."""
        clip = self._square(cut)
        return flip(clip) if self.random_flip and uniform(0, 1) < 0.5 else clip.contiguous()

    def _glide(self, clip: Tensor, first: Box) -> Tensor:
        frames, height, width, _ = clip.shape
        last = self.box(height, width)
        paths = [
            torch.linspace(*ends, frames).int().tolist() for ends in zip(first, last, strict=True)
        ]
        cuts = [crop(frame[None], Box(*box)) for frame, *box in zip(clip, *paths, strict=True)]
        return torch.cat([self._square(cut) for cut in cuts])

    def _square(self, cut: Tensor) -> Tensor:
        return resize(cut, self.size, self.size, self.resizing.interpolation)
