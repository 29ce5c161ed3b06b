"""Small layers and rules that several architectures share."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn


def round_width(width: float, divisor: int = 1, least: int = 1) -> int:
    """Return the nearest multiple of `divisor`, or the next one up if that loses over a tenth."""
    rounded = max(least, int(width + divisor / 2) // divisor * divisor)
    return rounded + divisor if rounded < 0.9 * width else rounded


def downsample(x: Tensor, window: Sequence[int]) -> Tensor:
    """Take the maximum of each T x H x W window. A window is cut to a map that is smaller."""
    window = [min(side, size) for side, size in zip(window, x.shape[2:], strict=True)]
    return F.max_pool3d(x, window) if max(window) > 1 else x


def global_average(x: Tensor) -> Tensor:
    """Average to N x C x 1 x 1 x 1.

    Written so that the gradient is channels-last, like the maps that it meets on its way back.
    """
    return x.movedim(1, -1).mean((1, 2, 3), keepdim=True).movedim(-1, 1)


def init_convolutions(model: nn.Module) -> None:
    """He initialisation by fan-out, as in Caffe2."""
    for module in model.modules():
        if isinstance(module, nn.Conv3d):
            nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
            if module.bias is not None:
                nn.init.zeros_(module.bias)


def drop_path(rate: float) -> nn.Module:
    """Stochastic depth: in training, zero whole samples and scale up the rest."""
    if not rate:
        return nn.Identity()
    from torchvision.ops import StochasticDepth  # Slow to import.

    return StochasticDepth(rate, "row")
