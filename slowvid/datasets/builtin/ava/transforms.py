"""Transforms for action detection. They change a uint8 clip, T x H x W x 3, and its boxes."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from slowvid.datasets.sampling.clips import uniform
from slowvid.datasets.transforms import colours, spatial

_COLOUR_CHANGES = (colours.brightness, colours.contrast, colours.saturation)
_JITTER_STRENGTH = 0.4
_LIGHTING_STD = 0.1


def random_square(clip: Tensor, boxes: Tensor, crop: spatial.TrainingCrop) -> tuple[Tensor, Tensor]:
    """Crop a random square for training, and flip it at random.

    `boxes` are K x 4, as fractions of the frame. They are returned in pixels of the square.
    """
    height, width = clip.shape[1:3]
    short_side = spatial.random_short_side(crop.scales, crop.inverse_uniform)
    scaled = spatial.short_side_size(height, width, max(short_side, crop.size))
    crop_box = spatial.unscale_box(spatial.random_box(*scaled, crop.size), scaled, (height, width))
    boxes = boxes * _xy(width, height) - _xy(crop_box.left, crop_box.top)
    boxes = boxes / _xy(crop_box.width, crop_box.height)
    clip = spatial.resize(spatial.crop(clip, crop_box), crop.size, crop.size)
    return _flip_and_clamp(clip, boxes * crop.size, mirror=crop.random_flip and uniform(0, 1) < 0.5)


def evaluation_view(
    clip: Tensor, boxes: Tensor, short_side: int, square: bool, mirror: bool
) -> tuple[Tensor, Tensor]:
    """Resize a clip for evaluation, crop its centre if `square`, and flip it if `mirror`.

    `boxes` are K x 4, as fractions of the frame. They are returned in pixels of the new clip.
    """
    clip = spatial.resize_short_side(clip, short_side)
    height, width = clip.shape[1:3]
    boxes = boxes * _xy(width, height)
    if square:
        (crop_box,) = spatial.spread_boxes(height, width, short_side, 1)
        clip, boxes = spatial.crop(clip, crop_box), boxes - _xy(crop_box.left, crop_box.top)
    return _flip_and_clamp(clip, boxes, mirror)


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
        if not self.lighting_only:
            for index in torch.randperm(3).tolist():
                factor = torch.empty(1).uniform_(1 - _JITTER_STRENGTH, 1 + _JITTER_STRENGTH)
                pixels = _COLOUR_CHANGES[index](pixels, factor)
        amounts = _LIGHTING_STD * torch.randn(3) * torch.tensor(self.eigenvalues)
        shift = torch.tensor(self.eigenvectors, dtype=torch.float32) @ amounts
        return (pixels[0].permute(1, 2, 3, 0) + shift).mul_(255).round_().clamp_(0, 255).byte()


def _flip_and_clamp(clip: Tensor, boxes: Tensor, mirror: bool) -> tuple[Tensor, Tensor]:
    """Flip a clip and its boxes if `mirror`, and clamp the boxes to the frame."""
    height, width = clip.shape[1:3]
    if mirror:
        x1, y1, x2, y2 = boxes.unbind(1)
        clip, boxes = spatial.flip(clip), torch.stack([width - x2, y1, width - x1, y2], dim=1)
    return clip.contiguous(), boxes.clamp(_xy(0, 0), _xy(width - 1, height - 1)).float()


def _xy(x: float, y: float) -> Tensor:
    """Return x and y in the layout of a box, so that they can scale or shift both corners."""
    return torch.tensor([x, y, x, y], dtype=torch.float64)
