"""Augmenting one training clip of uint8 T x H x W x 3, in a loader worker."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from slowvid.datasets.sampling.clips import uniform
from slowvid.datasets.transforms.spatial import Box, crop

Transform = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class RandomErasing:
    """Covers the same boxes in every frame (Zhong et al., 2020)."""

    chance: float
    #: Noise in each "pixel", one "rand"om colour to a frame, or the "const"ant mean.
    mode: str = "pixel"
    most_boxes: int = 1
    #: The fill is standard normal once normalised by these, as far as 8 bits can hold it.
    mean: Sequence[float] = (0.45,)
    std: Sequence[float] = (0.225,)

    def __call__(self, clip: Tensor) -> Tensor:
        if uniform(0, 1) >= self.chance:
            return clip
        clip, count = clip.clone(), 1 + int(torch.randint(self.most_boxes, ()))
        for _ in range(count):
            if box := _box_to_erase(clip.shape[1], clip.shape[2], count):
                area = crop(clip, box)
                noise = torch.randn(area.shape if self.mode == "pixel" else (len(clip), 1, 1, 3))
                spread = 0 if self.mode == "const" else torch.tensor(self.std)
                area.copy_((255 * (torch.tensor(self.mean) + noise * spread)).round().clamp(0, 255))
        return clip


@dataclass(frozen=True)
class Augmentation:
    """Makes a sample's training views from one clip, which is decoded once."""

    views: int = 1
    before_crop: Sequence[Transform] = ()
    after_crop: Sequence[Transform] = ()

    def __call__(self, clip: Tensor, training_crop: Transform) -> Tensor:
        """Return V x T x H x W x 3."""
        views = [clip] * self.views
        for transform in [*self.before_crop, training_crop, *self.after_crop]:
            views = [transform(view) for view in views]
        return torch.stack(views) if len(views) > 1 else views[0][None]


def _box_to_erase(height: int, width: int, count: int) -> Box | None:
    """All `count` boxes together take from 2% to a third of the picture."""
    for _ in range(100):
        pixels = uniform(0.02, 1 / 3) * height * width / count
        ratio = math.exp(uniform(math.log(0.3), -math.log(0.3)))
        rows, columns = round(math.sqrt(pixels * ratio)), round(math.sqrt(pixels / ratio))
        if rows < height and columns < width:
            top, left = (int(torch.randint(n + 1, ())) for n in (height - rows, width - columns))
            return Box(top, left, rows, columns)
    return None
