"""The regression targets of masked pre-training: pixels, or histograms of oriented gradients.

Tokens are ordered by time, then row, then column.
"""

import math
from dataclasses import dataclass
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from slowvid.config import CfgNode
from slowvid.models.layers.positions import Grid
from slowvid.utils.tensors import constant

#: The side of the square that one histogram covers, in pixels.
CELL = 8
_BINS = 9


class Target(Protocol):
    """Computes the values to predict for each token. `clips` are normalised, N x 3 x T x H x W."""

    @property
    def grid(self) -> Grid:
        """The number of tokens along time, height and width."""

    @property
    def width(self) -> int:
        """The number of target values per token."""

    def __call__(self, clips: Tensor) -> Tensor:
        """Return N x tokens x `width`."""

    def draw(self, values: Tensor, clips: Tensor) -> Tensor:
        """Render N x tokens x `width` values as clips from 0 to 1, N x 3 x T' x H x W.

        The T' frames are only the frames that the target covers.
        """


@dataclass(frozen=True)
class Colours:
    """The per-channel mean and standard deviation with which the clips were normalised."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "Colours":
        order = -1 if cfg.DATA.REVERSE_INPUT_CHANNEL else 1
        return cls(tuple(cfg.DATA.MEAN[::order]), tuple(cfg.DATA.STD[::order]))

    def undo(self, x: Tensor) -> Tensor:
        """Return un-normalised pixels, from 0 to 1. The colours are the last axis of `x`."""
        return x * constant(self.std, x.device) + constant(self.mean, x.device)


@dataclass(frozen=True)
class Pixels:
    """A token's pixels, in the order frame, row, column, colour."""

    grid: Grid
    #: The frames, rows and columns of a token.
    patch: Grid
    colours: Colours
    first_frame_only: bool = False
    #: Whether each token's pixels are normalised to a mean of 0 and a standard deviation of 1.
    standardised: bool = True
    #: Follow VideoMAE: start from un-normalised pixels, and standardise each colour separately.
    as_videomae: bool = False

    @property
    def width(self) -> int:
        frames, rows, columns = self.patch
        if self.first_frame_only:
            frames = 1
        return 3 * frames * rows * columns

    def __call__(self, clips: Tensor) -> Tensor:
        patches = self._patches(clips)
        mean, std = self._moments(patches)
        return ((patches - mean) / std).flatten(2)

    def draw(self, values: Tensor, clips: Tensor) -> Tensor:
        """Render with each token's true mean and standard deviation, which are not predicted."""
        mean, std = self._moments(self._patches(clips))
        patches = values.unflatten(2, (-1, 3)) * std + mean
        patches = patches if self.as_videomae else self.colours.undo(patches)
        blocks = patches.reshape(len(clips), *self.grid, -1, *self.patch[1:], 3)
        return blocks.permute(0, 7, 1, 4, 2, 5, 3, 6).reshape(len(clips), 3, -1, *clips.shape[3:])

    def _patches(self, clips: Tensor) -> Tensor:
        """Return N x tokens x pixels x 3."""
        (t, h, w), (frames, rows, columns) = self.grid, self.patch
        blocks = clips.reshape(-1, 3, t, frames, h, rows, w, columns)
        blocks = blocks[:, :, :, :1] if self.first_frame_only else blocks
        patches = blocks.permute(0, 2, 4, 6, 3, 5, 7, 1).reshape(len(clips), t * h * w, -1, 3)
        return self.colours.undo(patches) if self.as_videomae else patches

    def _moments(self, patches: Tensor) -> tuple[Tensor | float, Tensor | float]:
        """Return the mean and standard deviation by which each token is standardised."""
        if not self.standardised:
            return 0.0, 1.0
        if self.as_videomae:
            variance, mean = torch.var_mean(patches, 2, keepdim=True)
            return mean, variance.sqrt() + 1e-6
        variance, mean = torch.var_mean(patches, (2, 3), keepdim=True)
        return mean, (variance + 1e-6).sqrt()


@dataclass(frozen=True)
class Hog:
    """MaskFeat's target: histograms of oriented gradients (HOG) in a token's first frame.

    A token's values are ordered by colour, orientation bin, cell row and cell column.
    """

    grid: Grid
    patch: Grid

    @property
    def width(self) -> int:
        return 3 * _BINS * math.prod(self.patch[1:]) // CELL**2

    def __call__(self, clips: Tensor) -> Tensor:
        first_frames = clips[:, :, :: self.patch[0]]
        histograms = _histograms(first_frames.transpose(1, 2).flatten(0, 1))
        cells = histograms.unflatten(4, (self.grid[2], -1)).unflatten(3, (self.grid[1], -1))
        return cells.permute(0, 3, 5, 1, 2, 4, 6).reshape(len(clips), -1, self.width)

    def draw(self, values: Tensor, clips: Tensor) -> Tensor:
        """Draw each bin as a stroke in the direction of its edges, brighter for a larger value."""
        angles = (torch.arange(_BINS, device=values.device)[:, None, None] + 0.5) * math.pi / _BINS
        steps = torch.arange(CELL, device=values.device) - (CELL - 1) / 2
        across = steps * angles.sin() + steps[:, None] * angles.cos()
        strokes = (1 - across.abs()).relu()
        sides = (side // CELL for side in self.patch[1:])
        cells = values.reshape(len(clips), *self.grid, 3, _BINS, *sides).relu().square()
        image = torch.einsum("nthwcbij,byx->ncthiywjx", cells, strokes)
        return image.reshape(len(clips), 3, -1, *clips.shape[3:])


def _histograms(images: Tensor) -> Tensor:
    """Turn N x 3 x H x W into N x 3 x bins x H / CELL x W / CELL."""
    padded = F.pad(images, (1, 1, 1, 1), mode="reflect")
    # Apply the Sobel filters by slicing. At the borders, a convolution would give rounding errors
    # instead of exact zeros, and the sign of those errors would choose the bin.
    dx, dy = padded[..., :-2] - padded[..., 2:], padded[:, :, :-2] - padded[:, :, 2:]
    gx = dx[:, :, :-2] + 2 * dx[:, :, 1:-1] + dx[:, :, 2:]
    gy = dy[..., :-2] + 2 * dy[..., 1:-1] + dy[..., 2:]
    bins = (torch.atan2(gx, gy) / math.pi * _BINS).floor().remainder(_BINS).masked_fill(gx == 0, 0)
    magnitude = torch.hypot(gx, gy)
    sums = [
        F.avg_pool2d(magnitude * (bins == index), CELL, divisor_override=1)
        for index in range(_BINS)
    ]
    return F.normalize(torch.stack(sums, dim=2), dim=2)
