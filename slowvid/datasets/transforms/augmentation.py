"""Augmenting cropped training clips of uint8 T x H x W x 3, in a loader worker or on a GPU.

Every random choice follows from the clip's seed and is made on the host. So a worker and a GPU give
the same clip, except for the noise that random erasing fills in.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

import torch
from torch import Tensor

from slowvid.datasets.transforms.spatial import Box, crop
from slowvid.utils.tensors import constant

#: Takes a clip and a seeded generator, and returns a clip. It must not change its input in place.
Transform = Callable[[Tensor, Random], Tensor]


@dataclass(frozen=True)
class RandomErasing:
    """Random erasing (Zhong et al., 2020), which covers the same boxes in every frame."""

    #: The probability that a clip is changed.
    chance: float
    #: The fill: "pixel" is noise, "rand" is a random colour for each frame, "const" is the mean.
    mode: str = "pixel"
    max_boxes: int = 1
    #: The fill is standard normal once normalised by this mean and std, as far as uint8 allows.
    mean: tuple[float, ...] = (0.45,)
    std: tuple[float, ...] = (0.225,)

    def __call__(self, clip: Tensor, random: Random) -> Tensor:
        if random.random() >= self.chance:
            return clip
        clip, device = clip.clone(), clip.device
        num_boxes = random.randint(1, self.max_boxes)
        generator = torch.Generator(device).manual_seed(random.getrandbits(63))
        noise_std = constant(self.std, device)
        if self.mode == "const":
            noise_std = torch.zeros_like(noise_std)
        for _ in range(num_boxes):
            if box := _box_to_erase(clip.shape[1], clip.shape[2], num_boxes, random):
                area = crop(clip, box)
                shape = area.shape if self.mode == "pixel" else (len(clip), 1, 1, 3)
                noise = torch.randn(shape, generator=generator, device=device)
                fill = torch.addcmul(constant(self.mean, device), noise, noise_std)
                area.copy_(fill.mul_(255).round_().clamp_(0, 255))
        return clip


@dataclass(frozen=True)
class Augmentation:
    """Applies a sequence of transforms to each view of a sample, with one seed for each view."""

    #: How many crops are cut from a sample's one clip.
    views: int = 1
    transforms: Sequence[Transform] = ()

    def draw_seeds(self) -> list[int]:
        """Return a seed for each view, drawn from torch's global generator."""
        return torch.randint(2**62, (self.views,)).tolist()

    def __call__(self, views: Tensor, seeds: Sequence[int]) -> Tensor:
        """Augment uint8 views, V x T x H x W x 3, in place, and return them."""
        for view, seed in zip(views, seeds, strict=True):
            clip, random = view, Random(seed)
            for transform in self.transforms:
                clip = transform(clip, random)
            if clip is not view:
                view.copy_(clip)
        return views


def _box_to_erase(height: int, width: int, num_boxes: int, random: Random) -> Box | None:
    """Draw a box, so that all `num_boxes` together cover from 2% to a third of the frame.

    Returns None if no draw fits inside the frame.
    """
    for _ in range(100):
        pixels = random.uniform(0.02, 1 / 3) * height * width / num_boxes
        ratio = math.exp(random.uniform(math.log(0.3), -math.log(0.3)))
        rows, columns = round(math.sqrt(pixels * ratio)), round(math.sqrt(pixels / ratio))
        if rows < height and columns < width:
            top, left = random.randint(0, height - rows), random.randint(0, width - columns)
            return Box(top, left, rows, columns)
    return None
