"""PSNR and SSIM, as super-resolution papers report them."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from slowvid.meters import Metric, Table
from slowvid.tasks import Batch, Output

SSIM_WINDOW = 11
#: What a frame without any error counts as: one black frame would make every mean infinite.
MAX_PSNR = 100.0


def to_uint8(frames: Tensor) -> Tensor:
    """Turn values from 0 to 1 into those that a saved picture would hold."""
    return frames.detach().float().clamp(0, 1).mul_(255).round_().to(torch.uint8)


def luma(frames: Tensor) -> Tensor:
    """Map ... x 3 x H x W RGB, 0 to 255, to ... x 1 x H x W BT.601 Y, 16 to 235, not rounded."""
    red, green, blue = frames.double().split(1, dim=-3)
    return 16 + (65.481 * red + 128.553 * green + 24.966 * blue) / 255


def psnr(a: Tensor, b: Tensor) -> Tensor:
    """Compare two C x H x W pictures, 0 to 255."""
    return 10 * torch.log10(255**2 / (a.double() - b.double()).square().mean())


def ssim(a: Tensor, b: Tensor) -> Tensor:
    """Compare two C x H x W pictures, 0 to 255, wherever an 11 x 11 window fits."""
    a, b = a.double(), b.double()
    mean_a, mean_b = _window_mean(a), _window_mean(b)
    product, squares = mean_a * mean_b, mean_a**2 + mean_b**2
    covariance = _window_mean(a * b) - product
    variances = _window_mean(a**2 + b**2) - squares
    c1, c2 = 2.55**2, 7.65**2
    return ((2 * product + c1) * (2 * covariance + c2) / ((squares + c1) * (variances + c2))).mean()


def _window_mean(x: Tensor) -> Tensor:
    offsets = torch.arange(SSIM_WINDOW, dtype=torch.float64) - SSIM_WINDOW // 2
    weights = torch.softmax(-(offsets**2) / (2 * 1.5**2), dim=0).tolist()
    for dim in (-2, -1):
        shifted = x.unfold(dim, SSIM_WINDOW, 1).unbind(-1)
        x = torch.zeros_like(shifted[0])
        for weight, part in zip(weights, shifted, strict=True):
            x.add_(part, alpha=weight)
    return x


class _FrameMetric(Metric):
    """Averages a score over each clip's frames, and then over clips equally.

    It compares `out.values[source]` with `batch["high"]`: uint8 RGB, N x T x 3 x H x W.
    """

    name: str

    def __init__(self, color: str = "rgb", crop_border: int = 0, source: str = "output") -> None:
        self.color = color
        self.crop_border = crop_border
        self.source = source
        self.field = self.name if source == "output" else f"{self.name}_{source}"

    def score(self, a: Tensor, b: Tensor) -> Tensor:
        raise NotImplementedError

    def rows(self, out: Output, batch: Batch) -> Mapping[str, Any]:
        clips = zip(out.values[self.source], batch["high"], strict=True)
        return {self.field: torch.stack([self._score_clip(*pair) for pair in clips])}

    def compute(self, table: Table) -> Mapping[str, Any]:
        return {self.field: table[self.field].mean().item()}

    def columns(self, table: Table) -> Mapping[str, Sequence[Any]]:
        return {self.field: table[self.field].tolist()}

    def _score_clip(self, ours: Tensor, truth: Tensor) -> Tensor:
        # Frame by frame: a whole clip in float64 would take gigabytes.
        frames = zip(map(self._prepare, ours), map(self._prepare, truth), strict=True)
        return torch.stack([self.score(*pair) for pair in frames]).mean()

    def _prepare(self, frame: Tensor) -> Tensor:
        inside = slice(self.crop_border, -self.crop_border or None)
        frame = frame[:, inside, inside]
        return luma(frame) if self.color == "y" else frame


class PSNR(_FrameMetric):
    name = "psnr"

    def score(self, a: Tensor, b: Tensor) -> Tensor:
        return psnr(a, b).clamp(max=MAX_PSNR)


class SSIM(_FrameMetric):
    name = "ssim"

    def score(self, a: Tensor, b: Tensor) -> Tensor:
        return ssim(a, b)
