"""RandAugment (Cubuk et al., 2020) with timm's operations and ranges, on uint8 T x H x W x 3.

Each operation takes the whole clip at once, on any device. Operations that use image statistics
(the histogram, range or mean) compute them over all frames together, which avoids flicker.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import grid_sample
from torchvision.transforms.v2 import functional

_GREY = 128


@dataclass(frozen=True)
class RandAugment:
    """Draws `count` operations, and applies each with a probability of a half."""

    #: The mean magnitude, from 0 to 10.
    magnitude: float = 10
    #: The standard deviation of the magnitude.
    spread: float = 0
    count: int = 2
    #: Whether every operation grows stronger with the magnitude. Otherwise some grow milder.
    increasing: bool = False
    #: "nearest", "bilinear", "bicubic", or "random" for one of the last two.
    interpolation: str = "bicubic"

    def __call__(self, clip: Tensor, random: Random) -> Tensor:
        for _ in range(self.count):
            if random.random() < 0.5:
                level = min(max(random.gauss(self.magnitude, self.spread) / 10, 0), 1)
                interpolation = self.interpolation
                if interpolation == "random":
                    interpolation = random.choice(("bilinear", "bicubic"))
                operations = self.operations(level, random.choice((1, -1)), interpolation)
                operation = random.choice(list(operations.values()))
                clip = operation(clip)
        return clip

    def operations(
        self, level: float, sign: int, interpolation: str = "bicubic"
    ) -> dict[str, Callable[[Tensor], Tensor]]:
        """Return every operation by name, at a `level` from 0 to 1.

        `sign` is 1 or -1, and gives the direction of the operations that have one.
        """
        bits, threshold, factor = int(4 * level), int(256 * level), 0.1 + 1.8 * level
        if self.increasing:
            bits, threshold, factor = 4 - bits, 256 - threshold, 1 + 0.9 * level * sign
        shear, shift, angle = 0.3 * level * sign, 0.45 * level * sign, math.pi / 6 * level * sign
        warp = functools.partial(_warp, interpolation=interpolation)
        return {
            "auto_contrast": _as_one_image(functional.autocontrast),
            "equalize": _as_one_image(functional.equalize),
            "invert": _as_one_image(functional.invert),
            "posterize": _as_one_image(functional.posterize, bits),
            "solarize": _as_one_image(_solarize, threshold),
            "solarize_add": _as_one_image(_solarize_add, int(110 * level)),
            "colour": _as_one_image(functional.adjust_saturation, factor),
            "contrast": _as_one_image(functional.adjust_contrast, factor),
            "brightness": _as_one_image(functional.adjust_brightness, factor),
            "sharpness": functools.partial(_sharpen, factor=factor),
            "rotate": functools.partial(warp, angle=angle),
            "shear_x": functools.partial(warp, shear=(shear, 0.0)),
            "shear_y": functools.partial(warp, shear=(0.0, shear)),
            "translate_x": functools.partial(warp, shift=(shift, 0.0)),
            "translate_y": functools.partial(warp, shift=(0.0, shift)),
        }


def _as_one_image(function: Callable[..., Tensor], *args: Any) -> Callable[[Tensor], Tensor]:
    """Adapt an image operation to clips, by stacking the frames into one 3 x (T * H) x W image."""

    def apply(clip: Tensor) -> Tensor:
        image = clip.flatten(0, 1).permute(2, 0, 1).contiguous()
        return function(image, *args).permute(1, 2, 0).unflatten(0, clip.shape[:2])

    return apply


def _solarize(image: Tensor, threshold: int) -> Tensor:
    return functional.solarize(image, threshold) if threshold <= 255 else image


def _solarize_add(image: Tensor, amount: int) -> Tensor:
    return torch.where(image < _GREY, image + amount, image)


def _sharpen(clip: Tensor, factor: float) -> Tensor:
    return functional.adjust_sharpness(clip.permute(0, 3, 1, 2), factor).permute(0, 2, 3, 1)


def _warp(
    clip: Tensor,
    interpolation: str,
    angle: float = 0.0,
    shear: tuple[float, float] = (0.0, 0.0),
    shift: tuple[float, float] = (0.0, 0.0),
) -> Tensor:
    """Rotate about the centre, shear about the corner, or shift by a fraction of the size.

    Pixels that the frame no longer covers turn grey.
    """
    _, height, width, _ = clip.shape
    y = torch.arange(height, device=clip.device)[:, None] + 0.5
    x = torch.arange(width, device=clip.device) + 0.5
    across, down = x + shear[0] * y - width / 2, y + shear[1] * x - height / 2
    cosine, sine = math.cos(angle), math.sin(angle)
    # Where each pixel comes from, from -1 to 1.
    columns = 2 * ((cosine * across + sine * down) / width - shift[0])
    rows = 2 * ((cosine * down - sine * across) / height - shift[1])
    grid = torch.stack([columns, rows], dim=-1)
    # As channels of one image, all frames share the work on the coordinates.
    planes = clip.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)
    warped = grid_sample(
        planes.view(1, -1, height, width), grid[None], interpolation, "border", False
    )
    warped = warped.view(planes.shape).round_().clamp_(0, 255).byte()
    return warped.masked_fill_(grid.abs().amax(-1) > 1, _GREY).permute(0, 2, 3, 1)
