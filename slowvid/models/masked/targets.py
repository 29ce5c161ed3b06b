"""What is predicted of each token. Tokens run in the order time, row, column."""

import math
from dataclasses import dataclass
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from slowvid.config import CfgNode
from slowvid.models.layers.positions import Grid
from slowvid.utils.tensors import constant

#: The side of a histogram's square, in pixels.
CELL = 8
_BINS = 9


class Target(Protocol):
    """`clips` are normalised, N x 3 x T x H x W."""

    @property
    def grid(self) -> Grid: ...

    @property
    def width(self) -> int:
        """The number of values of a token."""

    def __call__(self, clips: Tensor) -> Tensor:
        """Return N x tokens x `width`."""

    def draw(self, values: Tensor, clips: Tensor) -> Tensor:
        """Turn such values into N x 3 x T x H x W from 0 to 1, with the predicted frames alone."""


@dataclass(frozen=True)
class Colours:
    """How the clips were normalised."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "Colours":
        order = -1 if cfg.DATA.REVERSE_INPUT_CHANNEL else 1
        return cls(tuple(cfg.DATA.MEAN[::order]), tuple(cfg.DATA.STD[::order]))

    def undo(self, x: Tensor) -> Tensor:
        """The colours are the last axis."""
        return x * constant(self.std, x.device) + constant(self.mean, x.device)


@dataclass(frozen=True)
class Pixels:
    """A token's pixels, in the order frame, row, column, colour."""

    grid: Grid
    #: The frames, rows and columns of a token.
    patch: Grid
    colours: Colours
    first_frame_only: bool = False
    standardised: bool = True
    #: From 0 to 1, with each colour standardised on its own.
    as_videomae: bool = False

    @property
    def width(self) -> int:
        return 3 * math.prod(self.patch[self.first_frame_only :])

    def __call__(self, clips: Tensor) -> Tensor:
        patches = self._patches(clips)
        mean, deviation = self._moments(patches)
        return ((patches - mean) / deviation).flatten(2)

    def draw(self, values: Tensor, clips: Tensor) -> Tensor:
        """The network does not predict a token's mean and deviation, so they are the true ones."""
        mean, deviation = self._moments(self._patches(clips))
        patches = values.unflatten(2, (-1, 3)) * deviation + mean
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
        if not self.standardised:
            return 0.0, 1.0
        variance, mean = torch.var_mean(patches, 2 if self.as_videomae else (2, 3), keepdim=True)
        return mean, variance.sqrt() + 1e-6 if self.as_videomae else (variance + 1e-6).sqrt()


@dataclass(frozen=True)
class Hog:
    """Histograms of oriented gradients in a token's first frame: colour, bin, row, column."""

    grid: Grid
    patch: Grid

    @property
    def width(self) -> int:
        return 3 * _BINS * math.prod(self.patch[1:]) // CELL**2

    def __call__(self, clips: Tensor) -> Tensor:
        histograms = _histograms(clips[:, :, :: self.patch[0]].transpose(1, 2).flatten(0, 1))
        cells = histograms.unflatten(4, (self.grid[2], -1)).unflatten(3, (self.grid[1], -1))
        return cells.permute(0, 3, 5, 1, 2, 4, 6).reshape(len(clips), -1, self.width)

    def draw(self, values: Tensor, clips: Tensor) -> Tensor:
        """Each bin is a stroke along its edges, as bright as the bin is full."""
        angles = (torch.arange(_BINS, device=values.device)[:, None, None] + 0.5) * math.pi / _BINS
        steps = torch.arange(CELL, device=values.device) - (CELL - 1) / 2
        across = steps * angles.sin() + steps[:, None] * angles.cos()
        strokes = (1 - across.abs()).relu()
        sides = (side // CELL for side in self.patch[1:])
        cells = values.reshape(len(clips), *self.grid, 3, _BINS, *sides).relu().square()
        picture = torch.einsum("nthwcbij,byx->ncthiywjx", cells, strokes)
        return picture.reshape(len(clips), 3, -1, *clips.shape[3:])


def _histograms(images: Tensor) -> Tensor:
    """Turn N x 3 x H x W into N x 3 x bins x H / CELL x W / CELL."""
    padded = F.pad(images, (1, 1, 1, 1), mode="reflect")
    # Sobel's filters by slices: a convolution would leave rounding errors where 0 is due, at the
    # borders, and their sign would choose the bin.
    dx, dy = padded[..., :-2] - padded[..., 2:], padded[:, :, :-2] - padded[:, :, 2:]
    gx = dx[:, :, :-2] + 2 * dx[:, :, 1:-1] + dx[:, :, 2:]
    gy = dy[..., :-2] + 2 * dy[..., 1:-1] + dy[..., 2:]
    bins = (torch.atan2(gx, gy) / math.pi * _BINS).floor().remainder(_BINS).masked_fill(gx == 0, 0)
    strength = torch.hypot(gx, gy)
    sums = [F.avg_pool2d(strength * (bins == n), CELL, divisor_override=1) for n in range(_BINS)]
    return F.normalize(torch.stack(sums, dim=2), dim=2)
