"""Small layers and helper functions that several architectures share."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn


def round_width(width: float, divisor: int = 1, min_width: int = 1) -> int:
    """Round to the nearest multiple of `divisor`, but round up rather than lose over 10%."""
    rounded = max(min_width, int(width + divisor / 2) // divisor * divisor)
    return rounded + divisor if rounded < 0.9 * width else rounded


def downsample(x: Tensor, window: Sequence[int]) -> Tensor:
    """Max-pool N x C x T x H x W over `window`, which is shrunk if the input is smaller."""
    window = [min(side, size) for side, size in zip(window, x.shape[2:], strict=True)]
    return F.max_pool3d(x, window) if max(window) > 1 else x


def global_average(x: Tensor) -> Tensor:
    """Average N x C x T x H x W to N x C x 1 x 1 x 1.

    The axes are moved so that the gradient is channels-last, like the feature maps in backward.
    """
    return x.movedim(1, -1).mean((1, 2, 3), keepdim=True).movedim(-1, 1)


def init_convolutions(model: nn.Module) -> None:
    """Initialise every 3-D convolution with He initialisation by fan-out, as in Caffe2."""
    for module in model.modules():
        if isinstance(module, nn.Conv3d):
            nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
            if module.bias is not None:
                nn.init.zeros_(module.bias)


def drop_path(rate: float) -> nn.Module:
    """Return a stochastic depth layer: in training it zeroes whole samples and scales the rest."""
    if not rate:
        return nn.Identity()
    from torchvision.ops import StochasticDepth  # Slow to import.

    return StochasticDepth(rate, "row")
