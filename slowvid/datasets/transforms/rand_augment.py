"""RandAugment (Cubuk et al., 2020) with timm's operations and ranges, on uint8 T x H x W x 3.

Each operation takes the whole clip at once, on any device. Those that measure the picture (its
histogram, range or mean) measure all frames together, so that they do not make it flicker.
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
    """Draws `count` operations, and applies each with a chance of a half."""

    #: From 0 to 10, and the standard deviation around it.
    magnitude: float = 10
    spread: float = 0
    count: int = 2
    #: Every operation grows stronger with the magnitude. Otherwise some grow milder.
    increasing: bool = False
    #: "nearest", "bilinear", "bicubic", or "random" for one of the last two.
    interpolation: str = "bicubic"

    def __call__(self, clip: Tensor, random: Random) -> Tensor:
        for _ in range(self.count):
            if random.random() < 0.5:
                level = min(max(random.gauss(self.magnitude, self.spread) / 10, 0), 1)
                kernel = self.interpolation
                kernel = random.choice(("bilinear", "bicubic")) if kernel == "random" else kernel
                operations = self.operations(level, random.choice((1, -1)), kernel)
                clip = random.choice(list(operations.values()))(clip)
        return clip

    def operations(
        self, level: float, sign: int, kernel: str = "bicubic"
    ) -> dict[str, Callable[[Tensor], Tensor]]:
        """Return every operation at a `level` from 0 to 1. `sign` gives those that have one."""
        bits, threshold, factor = int(4 * level), int(256 * level), 0.1 + 1.8 * level
        if self.increasing:
            bits, threshold, factor = 4 - bits, 256 - threshold, 1 + 0.9 * level * sign
        shear, shift, angle = 0.3 * level * sign, 0.45 * level * sign, math.pi / 6 * level * sign
        warp = functools.partial(functools.partial, _warp, kernel=kernel)
        return {
            "auto_contrast": _as_one_picture(functional.autocontrast),
            "equalize": _as_one_picture(functional.equalize),
            "invert": _as_one_picture(functional.invert),
            "posterize": _as_one_picture(functional.posterize, bits),
            "solarize": _as_one_picture(_solarize, threshold),
            "solarize_add": _as_one_picture(_lift_shadows, int(110 * level)),
            "colour": _as_one_picture(functional.adjust_saturation, factor),
            "contrast": _as_one_picture(functional.adjust_contrast, factor),
            "brightness": _as_one_picture(functional.adjust_brightness, factor),
            "sharpness": functools.partial(_sharpen, factor=factor),
            "rotate": warp(angle=angle),
            "shear_x": warp(shear=(shear, 0.0)),
            "shear_y": warp(shear=(0.0, shear)),
            "translate_x": warp(shift=(shift, 0.0)),
            "translate_y": warp(shift=(0.0, shift)),
        }


def _as_one_picture(function: Callable[..., Tensor], *args: Any) -> Callable[[Tensor], Tensor]:
    def apply(clip: Tensor) -> Tensor:
        picture = clip.flatten(0, 1).permute(2, 0, 1).contiguous()
        return function(picture, *args).permute(1, 2, 0).unflatten(0, clip.shape[:2])

    return apply


def _solarize(picture: Tensor, threshold: int) -> Tensor:
    return functional.solarize(picture, threshold) if threshold <= 255 else picture


def _lift_shadows(picture: Tensor, amount: int) -> Tensor:
    return torch.where(picture < _GREY, picture + amount, picture)


def _sharpen(clip: Tensor, factor: float) -> Tensor:
    return functional.adjust_sharpness(clip.permute(0, 3, 1, 2), factor).permute(0, 2, 3, 1)


def _warp(
    clip: Tensor,
    kernel: str,
    angle: float = 0.0,
    shear: tuple[float, float] = (0.0, 0.0),
    shift: tuple[float, float] = (0.0, 0.0),
) -> Tensor:
    """Turn about the centre, or shear about the corner. `shift` is in widths and heights.

    What the picture no longer covers turns grey.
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
    # As channels of one picture, all frames share the work on the coordinates.
    planes = clip.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)
    warped = grid_sample(planes.view(1, -1, height, width), grid[None], kernel, "border", False)
    warped = warped.view(planes.shape).round_().clamp_(0, 255).byte()
    return warped.masked_fill_(grid.abs().amax(-1) > 1, _GREY).permute(0, 2, 3, 1)
