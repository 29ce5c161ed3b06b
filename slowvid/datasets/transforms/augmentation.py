"""Augmenting cropped training clips of uint8 T x H x W x 3, in a loader worker or on a GPU.

Every choice follows from the clip's seed and is made on the host, so both places give the same
clip, but for the noise of erasing.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

import torch
from torch import Tensor

from slowvid.datasets.transforms.spatial import Box, crop
from slowvid.utils.tensors import constant

#: It must not change the clip that it is given.
Transform = Callable[[Tensor, Random], Tensor]


@dataclass(frozen=True)
class RandomErasing:
    """Covers the same boxes in every frame (Zhong et al., 2020)."""

    chance: float
    #: Noise in each "pixel", one "rand"om colour to a frame, or the "const"ant mean.
    mode: str = "pixel"
    most_boxes: int = 1
    #: The fill is standard normal once normalised by these, as far as 8 bits can hold it.
    mean: tuple[float, ...] = (0.45,)
    std: tuple[float, ...] = (0.225,)

    def __call__(self, clip: Tensor, random: Random) -> Tensor:
        if random.random() >= self.chance:
            return clip
        clip, count, device = clip.clone(), random.randint(1, self.most_boxes), clip.device
        generator = torch.Generator(device).manual_seed(random.getrandbits(63))
        spread = constant(self.std, device) * (self.mode != "const")
        for _ in range(count):
            if box := _box_to_erase(clip.shape[1], clip.shape[2], count, random):
                area = crop(clip, box)
                shape = area.shape if self.mode == "pixel" else (len(clip), 1, 1, 3)
                noise = torch.randn(shape, generator=generator, device=device)
                fill = torch.addcmul(constant(self.mean, device), noise, spread)
                area.copy_(fill.mul_(255).round_().clamp_(0, 255))
        return clip


@dataclass(frozen=True)
class Augmentation:
    #: How many crops are cut from a sample's one clip.
    views: int = 1
    transforms: Sequence[Transform] = ()

    def draw_seeds(self) -> list[int]:
        """Return one for each view, from torch's global generator."""
        return torch.randint(2**62, (self.views,)).tolist()

    def __call__(self, views: Tensor, seeds: Sequence[int]) -> Tensor:
        """Augment V x T x H x W x 3 in place."""
        for view, seed in zip(views, seeds, strict=True):
            clip, random = view, Random(seed)
            for transform in self.transforms:
                clip = transform(clip, random)
            if clip is not view:
                view.copy_(clip)
        return views


def _box_to_erase(height: int, width: int, count: int, random: Random) -> Box | None:
    """All `count` boxes together take from 2% to a third of the picture."""
    for _ in range(100):
        pixels = random.uniform(0.02, 1 / 3) * height * width / count
        ratio = math.exp(random.uniform(math.log(0.3), -math.log(0.3)))
        rows, columns = round(math.sqrt(pixels * ratio)), round(math.sqrt(pixels / ratio))
        if rows < height and columns < width:
            top, left = random.randint(0, height - rows), random.randint(0, width - columns)
            return Box(top, left, rows, columns)
    return None
