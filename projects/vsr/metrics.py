"""PSNR and SSIM, as super-resolution papers report them."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from slowvid.meters import Metric, Table
from slowvid.tasks import Batch, Output

SSIM_WINDOW = 11
#: The PSNR of a frame without any error. Uncapped, one black frame would make the mean infinite.
MAX_PSNR = 100.0


def to_uint8(frames: Tensor) -> Tensor:
    """Clamp and round values from 0 to 1 to the 0 to 255 that a saved image would hold."""
    return frames.detach().float().clamp(0, 1).mul_(255).round_().to(torch.uint8)


def luma(frames: Tensor) -> Tensor:
    """Map ... x 3 x H x W RGB, 0 to 255, to ... x 1 x H x W BT.601 Y, 16 to 235, not rounded."""
    red, green, blue = frames.double().split(1, dim=-3)
    return 16 + (65.481 * red + 128.553 * green + 24.966 * blue) / 255


def psnr(output: Tensor, target: Tensor) -> Tensor:
    """Return the PSNR in dB between two images, C x H x W, with values from 0 to 255."""
    return 10 * torch.log10(255**2 / (output.double() - target.double()).square().mean())


def ssim(output: Tensor, target: Tensor) -> Tensor:
    """Return the mean SSIM between two images, C x H x W, with values from 0 to 255.

    The mean is over all positions at which the 11 x 11 Gaussian window fits without padding.
    """
    x, y = output.double(), target.double()
    mean_x, mean_y = _window_mean(x), _window_mean(y)
    product_of_means = mean_x * mean_y
    squared_means = mean_x**2 + mean_y**2
    covariance = _window_mean(x * y) - product_of_means
    sum_of_variances = _window_mean(x**2 + y**2) - squared_means
    c1, c2 = 2.55**2, 7.65**2  # (0.01 * 255)^2 and (0.03 * 255)^2, from the SSIM paper.
    numerator = (2 * product_of_means + c1) * (2 * covariance + c2)
    denominator = (squared_means + c1) * (sum_of_variances + c2)
    return (numerator / denominator).mean()


def _window_mean(x: Tensor) -> Tensor:
    """Filter the last two axes with a Gaussian of standard deviation 1.5, without padding."""
    offsets = torch.arange(SSIM_WINDOW, dtype=torch.float64) - SSIM_WINDOW // 2
    weights = torch.softmax(-(offsets**2) / (2 * 1.5**2), dim=0).tolist()
    for dim in (-2, -1):
        shifted = x.unfold(dim, SSIM_WINDOW, 1).unbind(-1)
        x = torch.zeros_like(shifted[0])
        for weight, part in zip(weights, shifted, strict=True):
            x.add_(part, alpha=weight)
    return x


class _FrameMetric(Metric):
    """Base class that averages a score over each clip's frames, and then equally over clips."""

    name: str

    def __init__(self, color: str = "rgb", crop_border: int = 0, source: str = "output") -> None:
        self.color = color
        self.crop_border = crop_border
        self.source = source
        self.field = self.name if source == "output" else f"{self.name}_{source}"

    def score(self, a: Tensor, b: Tensor) -> Tensor:
        """Return the score, a scalar, of frame `a` against frame `b`: C x H x W, from 0 to 255."""
        raise NotImplementedError

    def rows(self, out: Output, batch: Batch) -> Mapping[str, Any]:
        """Return the mean score of each of the batch's N clips, as a tensor of length N."""
        clips = zip(out.values[self.source], batch["high"], strict=True)
        scores = [self._score_clip(output, target) for output, target in clips]
        return {self.field: torch.stack(scores)}

    def compute(self, table: Table) -> Mapping[str, Any]:
        """Return the log field, the mean of the clips' scores in `table`."""
        return {self.field: table[self.field].mean().item()}

    def columns(self, table: Table) -> Mapping[str, Sequence[Any]]:
        """Return each clip's score, as a column for test_predictions.csv."""
        return {self.field: table[self.field].tolist()}

    def _score_clip(self, output: Tensor, target: Tensor) -> Tensor:
        # Frame by frame, because a whole clip in float64 would take gigabytes.
        scores = [
            self.score(self._prepare(output_frame), self._prepare(target_frame))
            for output_frame, target_frame in zip(output, target, strict=True)
        ]
        return torch.stack(scores).mean()

    def _prepare(self, frame: Tensor) -> Tensor:
        """Crop the border of a frame, 3 x H x W, and convert it to the colour space to score."""
        border = self.crop_border
        if border:
            frame = frame[:, border:-border, border:-border]
        return luma(frame) if self.color == "y" else frame


class PSNR(_FrameMetric):
    """Peak signal-to-noise ratio in dB, averaged over each clip's frames and then over clips.

    It compares `out.values[source]` with `batch["high"]`. Both are uint8 RGB, N x T x 3 x H x W.

    Args:
        color: "rgb" scores the three channels, and "y" scores the luma.
        crop_border: How many pixels to leave out on each side of a frame.
        source: The entry of `out.values` to score. The log field is `psnr` for "output", and
            otherwise `psnr_<source>`.
    """

    name = "psnr"

    def score(self, a: Tensor, b: Tensor) -> Tensor:
        """Return the PSNR of two frames, C x H x W from 0 to 255, capped at `MAX_PSNR`."""
        return psnr(a, b).clamp(max=MAX_PSNR)


class SSIM(_FrameMetric):
    """Structural similarity, averaged over each clip's frames and then over clips.

    It compares `out.values[source]` with `batch["high"]`. Both are uint8 RGB, N x T x 3 x H x W.

    Args:
        color: "rgb" scores the three channels, and "y" scores the luma.
        crop_border: How many pixels to leave out on each side of a frame.
        source: The entry of `out.values` to score. The log field is `ssim` for "output", and
            otherwise `ssim_<source>`.
    """

    name = "ssim"

    def score(self, a: Tensor, b: Tensor) -> Tensor:
        """Return the SSIM of two frames, C x H x W from 0 to 255."""
        return ssim(a, b)
