"""The U-Net discriminator of the GAN fine-tune (Chan et al., RealBasicVSR, CVPR 2022)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_INITIAL_POWER_ITERATIONS = 15


class SpectralConv(nn.Module):
    """A convolution with spectral normalisation and without bias.

    The weight is divided by an estimate of its largest singular value. torch's `spectral_norm`
    refines that estimate in every forward pass, so a step would depend on the number of
    micro-batches. Here the estimate changes only when `refine` is called.
    """

    weight_u: Tensor
    weight_v: Tensor

    def __init__(self, in_channels: int, out_channels: int, kernel: int, stride: int = 1) -> None:
        super().__init__()
        self.stride = stride
        self.weight_orig = nn.Conv2d(in_channels, out_channels, kernel, bias=False).weight
        self.register_buffer("weight_u", F.normalize(torch.randn(out_channels), dim=0))
        self.register_buffer("weight_v", torch.zeros(in_channels * kernel**2))
        for _ in range(_INITIAL_POWER_ITERATIONS):
            self.refine()

    @torch.no_grad()
    def refine(self) -> None:
        """Take one step of the power iteration."""
        matrix = self.weight_orig.flatten(1)
        self.weight_v.copy_(F.normalize(self.weight_u @ matrix, dim=0))
        self.weight_u.copy_(F.normalize(matrix @ self.weight_v, dim=0))

    @property
    def weight(self) -> Tensor:
        # The singular value u'Wv, computed without a matrix product, which autocast would round.
        outer = torch.outer(self.weight_u, self.weight_v)
        return self.weight_orig / (outer * self.weight_orig.flatten(1)).sum()

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x, self.weight, stride=self.stride, padding=1)


class UNetDiscriminator(nn.Module):
    """Gives each pixel of single frames a logit for being real."""

    def __init__(self, channels: int = 64) -> None:
        super().__init__()
        widths = [channels, 2 * channels, 4 * channels]
        self.first = nn.Conv2d(3, channels, 3, padding=1)
        self.down = nn.ModuleList(SpectralConv(width, 2 * width, 4, 2) for width in widths)
        self.up = nn.ModuleList(SpectralConv(2 * width, width, 3) for width in reversed(widths))
        self.finish = nn.ModuleList(SpectralConv(channels, channels, 3) for _ in range(2))
        self.last = nn.Conv2d(channels, 1, 3, padding=1)

    def refine_norms(self) -> None:
        """Refine every layer's spectral norm. Call this once per step, outside autocast."""
        for module in self.modules():
            if isinstance(module, SpectralConv):
                module.refine()

    def forward(self, frames: Tensor) -> Tensor:
        """Map N x 3 x H x W to N x 1 x H x W. H and W are at least 8."""
        x = _leaky_relu(self.first(frames.contiguous(memory_format=torch.channels_last)))
        skips = []
        for conv in self.down:
            skips.append(x)
            x = _leaky_relu(conv(x))
        for conv, skip in zip(self.up, reversed(skips), strict=True):
            x = _leaky_relu(conv(F.interpolate(x, skip.shape[-2:], mode="bilinear"))) + skip
        for conv in self.finish:
            x = _leaky_relu(conv(x))
        return self.last(x)


def _leaky_relu(x: Tensor) -> Tensor:
    return F.leaky_relu(x, 0.2, inplace=True)
