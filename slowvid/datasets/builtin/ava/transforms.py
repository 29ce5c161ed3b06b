"""Changes to a uint8 clip of T x H x W x 3, which its boxes follow."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from slowvid.datasets.sampling.clips import uniform
from slowvid.datasets.transforms import colours
from slowvid.datasets.transforms import spatial as transforms

_CHANGES = (colours.brightness, colours.contrast, colours.saturation)
_JITTER = 0.4
_LIGHTING = 0.1


def random_square(
    clip: Tensor, boxes: Tensor, crop: transforms.TrainingCrop
) -> tuple[Tensor, Tensor]:
    """Take boxes as shares of the frame, K x 4, and return them in pixels of the square."""
    height, width = clip.shape[1:3]
    short_side = transforms.random_short_side(crop.scales, crop.inverse_uniform)
    scaled = transforms.short_side_size(height, width, max(short_side, crop.size))
    area = transforms.unscale_box(
        transforms.random_box(*scaled, crop.size), scaled, (height, width)
    )
    boxes = (boxes * _xy(width, height) - _xy(area.left, area.top)) / _xy(area.width, area.height)
    clip = transforms.resize(transforms.crop(clip, area), crop.size, crop.size)
    return _finish(clip, boxes * crop.size, mirror=crop.random_flip and uniform(0, 1) < 0.5)


def evaluation_view(
    clip: Tensor, boxes: Tensor, short_side: int, square: bool, mirror: bool
) -> tuple[Tensor, Tensor]:
    """Scale the clip, and perhaps cut its centre. Boxes come and go as in `random_square`."""
    clip = transforms.resize_short_side(clip, short_side)
    height, width = clip.shape[1:3]
    boxes = boxes * _xy(width, height)
    if square:
        (area,) = transforms.spread_boxes(height, width, short_side, 1)
        clip, boxes = transforms.crop(clip, area), boxes - _xy(area.left, area.top)
    return _finish(clip, boxes, mirror)


@dataclass(frozen=True)
class ColourJitter:
    """Shifts an RGB clip along the principal components of colour (Krizhevsky et al., 2012).

    Unless `lighting_only`, it first scales brightness, contrast and saturation, in random order.
    """

    eigenvalues: Sequence[float]
    eigenvectors: Sequence[Sequence[float]]
    lighting_only: bool = True

    def __call__(self, clip: Tensor) -> Tensor:
        pixels = clip.permute(3, 0, 1, 2)[None] / 255
        for change in [] if self.lighting_only else torch.randperm(3).tolist():
            pixels = _CHANGES[change](pixels, torch.empty(1).uniform_(1 - _JITTER, 1 + _JITTER))
        amounts = _LIGHTING * torch.randn(3) * torch.tensor(self.eigenvalues)
        shift = torch.tensor(self.eigenvectors, dtype=torch.float32) @ amounts
        return (pixels[0].permute(1, 2, 3, 0) + shift).mul_(255).round_().clamp_(0, 255).byte()


def _finish(clip: Tensor, boxes: Tensor, mirror: bool) -> tuple[Tensor, Tensor]:
    height, width = clip.shape[1:3]
    if mirror:
        x1, y1, x2, y2 = boxes.unbind(1)
        clip, boxes = transforms.flip(clip), torch.stack([width - x2, y1, width - x1, y2], dim=1)
    return clip.contiguous(), boxes.clamp(_xy(0, 0), _xy(width - 1, height - 1)).float()


def _xy(x: float, y: float) -> Tensor:
    return torch.tensor([x, y, x, y], dtype=torch.float64)
