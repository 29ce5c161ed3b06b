"""Optical flow: SPyNet (Ranjan and Black, CVPR 2017), and warping by its result."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from slowvid.checkpoint import IMAGENET_MEAN, IMAGENET_STD


def warp(source: Tensor, flow: Tensor, padding: str = "zeros") -> Tensor:
    """Warp images or features by optical flow, with bilinear sampling.

    It works in at least float32, as half precision cannot hold a position to a fraction of a pixel.

    Args:
        source: N x C x H x W.
        flow: N x 2 x H x W, in pixels, x first. Each output pixel is sampled from `source` at its
            position plus the flow.
        padding: The `padding_mode` of `grid_sample`, for positions outside the image.

    Returns:
        N x C x H x W.
    """
    height, width = source.shape[-2:]
    dtype = torch.promote_types(source.dtype, torch.float32)
    x = flow[:, 0] + torch.arange(width, device=flow.device, dtype=dtype)
    y = flow[:, 1] + torch.arange(height, device=flow.device, dtype=dtype)[:, None]
    # grid_sample takes coordinates from -1 to 1.
    grid = torch.stack([x * (2 / max(width - 1, 1)), y * (2 / max(height - 1, 1))], dim=-1) - 1
    return F.grid_sample(source.to(dtype), grid, padding_mode=padding, align_corners=True)


class _ConvLayer(nn.Module):
    """Holds one convolution, only so that its weight has the name that published files use."""

    def __init__(self, in_channels: int, out_channels: int, kernel: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, kernel, padding=kernel // 2)


class _PyramidLevel(nn.Module):
    """Predicts a correction to the flow at one resolution.

    Its input has 8 channels: the frame, the other frame warped by the flow so far, and that flow.
    """

    def __init__(self, channels: Sequence[int], kernel: int) -> None:
        super().__init__()
        layers = [
            _ConvLayer(in_channels, out_channels, kernel)
            for in_channels, out_channels in pairwise([8, *channels, 2])
        ]
        self.basic_module = nn.ModuleList(layers)
        with torch.no_grad():
            for layer in layers:
                nn.init.kaiming_normal_(layer.conv.weight)
                nn.init.zeros_(layer.conv.bias)  # type: ignore[arg-type]
            _init_as_derivative_filters(layers[0].conv.weight)
            # Start near no motion: each finer level doubles an error.
            layers[-1].conv.weight.mul_(0.01)

    def forward(self, x: Tensor) -> Tensor:
        x = x.contiguous(memory_format=torch.channels_last)
        *hidden, last = (layer.get_submodule("conv") for layer in self.basic_module)
        for conv in hidden:
            x = F.relu(conv(x), inplace=True)
        return last(x)


def _init_as_derivative_filters(weight: Tensor) -> None:
    """Make each first-layer filter a random mix of the frames' derivatives along x, y and time.

    Flow is a function of those three derivatives, whereas random filters see mostly brightness.
    Without pretrained weights, this saves most of the steps that SPyNet needs to find small motion.
    """
    middle = weight.shape[-1] // 2
    along_x, along_y, along_time = torch.randn(3, len(weight), 1)
    weight.mul_(0.1)
    for offset in (-1, 1):
        weight[:, :6, middle, middle + offset] += 0.15 * offset * along_x
        weight[:, :6, middle + offset, middle] += 0.15 * offset * along_y
    weight[:, :3, middle, middle] += 0.6 * along_time
    weight[:, 3:6, middle, middle] -= 0.6 * along_time


class SPyNet(nn.Module):
    """Estimates flow from coarse to fine. The defaults are the published size."""

    mean: Tensor
    std: Tensor

    def __init__(
        self, levels: int = 6, channels: Sequence[int] = (32, 64, 32, 16), kernel: int = 7
    ) -> None:
        super().__init__()
        self.basic_module = nn.ModuleList(_PyramidLevel(channels, kernel) for _ in range(levels))
        self.register_buffer("mean", torch.tensor(IMAGENET_MEAN).view(1, 3, 1, 1))
        self.register_buffer("std", torch.tensor(IMAGENET_STD).view(1, 3, 1, 1))

    def forward(self, frame: Tensor, other: Tensor) -> Tensor:
        """Return the N x 2 x H x W flow that warps `other` onto `frame` (N x 3 x H x W, 0 to 1)."""
        height, width = frame.shape[-2:]
        # Round the size up to a multiple of the coarsest level's stride.
        stride = 2 ** (len(self.basic_module) - 1)
        rounded_height = (height + stride - 1) // stride * stride
        rounded_width = (width + stride - 1) // stride * stride
        both = torch.cat([(image - self.mean) / self.std for image in (frame, other)], dim=1)
        pyramid = [_resize(both, (rounded_height, rounded_width))]  # The coarsest comes first.
        while len(pyramid) < len(self.basic_module):
            pyramid.insert(0, F.avg_pool2d(pyramid[0], 2))

        flow = torch.zeros_like(pyramid[0][:, :2])
        for index, (level, pair) in enumerate(zip(self.basic_module, pyramid, strict=True)):
            if index > 0:
                flow = 2 * F.interpolate(flow, scale_factor=2, mode="bilinear", align_corners=True)
            warped_other = warp(pair[:, 3:], flow, "border")
            flow = flow + level(torch.cat([pair[:, :3], warped_other, flow], dim=1))

        flow_x, flow_y = _resize(flow, (height, width)).unbind(1)
        flow_x, flow_y = flow_x * (width / rounded_width), flow_y * (height / rounded_height)
        return torch.stack([flow_x, flow_y], dim=1)


def _resize(x: Tensor, size: tuple[int, int]) -> Tensor:
    return x if x.shape[-2:] == size else F.interpolate(x, size, mode="bilinear")
