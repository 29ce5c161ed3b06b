"""Normalising pixels into a network's input."""

import functools
from dataclasses import dataclass

import torch
from torch import Tensor

from slowvid.utils.tensors import constant


@dataclass(frozen=True)
class Normalization:
    """Subtracts the mean and divides by the standard deviation, and may then swap RGB to BGR."""

    #: The mean and standard deviation of each channel, for pixel values from 0 to 1.
    mean: tuple[float, ...]
    std: tuple[float, ...]
    reverse_channels: bool = False

    def __call__(self, frames: Tensor) -> Tensor:
        """Turn N x T x H x W x 3 from 0 to 255 into float N x 3 x T x H x W, channels-last."""
        scale, shift = _scale_and_shift(self.mean, self.std, frames.device)
        clips = torch.addcmul(shift, frames, scale)
        if self.reverse_channels:
            clips = clips.flip(-1)
        return clips.permute(0, 4, 1, 2, 3)


@functools.cache
def _scale_and_shift(
    mean: tuple[float, ...], std: tuple[float, ...], device: torch.device
) -> tuple[Tensor, Tensor]:
    means, stds = constant(mean, device), constant(std, device)
    return 1 / (255 * stds), -means / stds
