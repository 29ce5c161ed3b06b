"""RandAugment (Cubuk et al., 2020) with timm's operations and ranges, on uint8 T x H x W x 3.

One choice serves all frames. Operations that measure the picture (its histogram, range or mean)
measure the whole clip, so that they do not make it flicker.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms.v2 import InterpolationMode, functional

from slowvid.datasets.sampling.clips import uniform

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

    def __call__(self, clip: Tensor) -> Tensor:
        for _ in range(self.count):
            magnitude = self.magnitude + self.spread * float(torch.randn(()))
            sign = 1 if uniform(0, 1) < 0.5 else -1
            choices = list(self.operations(min(max(magnitude / 10, 0), 1), sign).values())
            if uniform(0, 1) < 0.5:
                clip = choices[int(torch.randint(len(choices), ()))](clip)
        return clip

    def operations(self, level: float, sign: int) -> dict[str, Callable[[Tensor], Tensor]]:
        """Return every operation at a `level` from 0 to 1. `sign` gives those that have one."""
        bits, threshold, factor = int(4 * level), int(256 * level), 0.1 + 1.8 * level
        if self.increasing:
            bits, threshold, factor = 4 - bits, 256 - threshold, 1 + 0.9 * level * sign
        shear, shift = math.degrees(math.atan(0.3 * level * sign)), 0.45 * level * sign
        warp = functools.partial(functools.partial, _warp, interpolation=self.interpolation)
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
            "rotate": warp(angle=30 * level * sign),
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
    interpolation: str,
    angle: float = 0.0,
    shear: tuple[float, float] = (0.0, 0.0),
    shift: tuple[float, float] = (0.0, 0.0),
) -> Tensor:
    """`shift` is in widths and heights. What the picture no longer covers turns grey."""
    if interpolation == "random":
        interpolation = "bilinear" if uniform(0, 1) < 0.5 else "bicubic"
    warp = functools.partial(
        functional.affine,
        angle=angle,
        translate=[shift[0] * clip.shape[2], shift[1] * clip.shape[1]],
        scale=1.0,
        shear=list(shear),
        interpolation=InterpolationMode(interpolation),
        fill=[_GREY] * 3,
        center=None if angle else [0.0, 0.0],
    )
    # torchvision has bicubic warps for Pillow's pictures only.
    return torch.from_numpy(np.stack([warp(Image.fromarray(frame)) for frame in clip.numpy()]))
