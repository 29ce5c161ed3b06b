"""Residual and non-local blocks. Attribute names match PySlowFast's checkpoints.

Inputs and outputs are N x C x T x H x W. Kernel sizes are written as time x height x width.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from slowvid.models.conv import Conv3d
from slowvid.models.layers.common import downsample, drop_path, global_average, round_width
from slowvid.models.layers.norm import BatchNorm


@dataclass(frozen=True)
class BlockShape:
    """The channels and geometry of one residual block. `stride` and `dilation` are spatial."""

    dim_in: int
    dim_inner: int
    dim_out: int
    temporal_kernel: int = 1
    stride: int = 1
    dilation: int = 1
    groups: int = 1
    # Stride in the first convolution of a bottleneck, not in the second.
    stride_1x1: bool = False
    # Only the branches of CSN and R(2+1)D support a temporal stride.
    temporal_stride: int = 1
    # Normalise a projected shortcut even if it keeps the number of channels.
    norm_all_shortcuts: bool = True

    @property
    def strides(self) -> tuple[int, int]:
        """The spatial strides of a bottleneck's first and second convolution."""
        return (self.stride, 1) if self.stride_1x1 else (1, self.stride)


def conv(
    dim_in: int,
    dim_out: int,
    time: int = 1,
    side: int = 1,
    stride: int = 1,
    dilation: int = 1,
    groups: int = 1,
    temporal_stride: int = 1,
) -> Conv3d:
    """Return a padded time x side x side convolution. `stride` and `dilation` are spatial."""
    margin = side // 2 * dilation
    return Conv3d(
        dim_in,
        dim_out,
        (time, side, side),
        stride=(temporal_stride, stride, stride),
        padding=(time // 2, margin, margin),
        dilation=(1, dilation, dilation),
        groups=groups,
        bias=False,
    )


class BasicBranch(nn.Sequential):
    """The residual branch of a basic block: convolutions of Tx3x3, then 1x3x3."""

    def __init__(self, shape: BlockShape, inplace: bool = True) -> None:
        super().__init__()
        self.a = conv(shape.dim_in, shape.dim_out, shape.temporal_kernel, 3, shape.stride)
        self.a_bn = BatchNorm(shape.dim_out)
        self.a_relu = nn.ReLU(inplace)
        self.b = conv(shape.dim_out, shape.dim_out, 1, 3, dilation=shape.dilation)
        self.b_bn = BatchNorm(shape.dim_out)


class BottleneckBranch(nn.Sequential):
    """The residual branch of a bottleneck block: convolutions of Tx1x1, 1x3x3, then 1x1x1."""

    def __init__(self, shape: BlockShape, inplace: bool = True) -> None:
        super().__init__()
        inner, (first_stride, second_stride) = shape.dim_inner, shape.strides
        self.a = conv(shape.dim_in, inner, shape.temporal_kernel, 1, first_stride)
        self.a_bn = BatchNorm(inner)
        self.a_relu = nn.ReLU(inplace)
        self.b = conv(inner, inner, 1, 3, second_stride, shape.dilation, shape.groups)
        self.b_bn = BatchNorm(inner)
        self.b_relu = nn.ReLU(inplace)
        self.c = conv(inner, shape.dim_out)
        self.c_bn = BatchNorm(shape.dim_out)


class X3DBranch(nn.Sequential):
    """X3D's residual branch: 1x1x1, Tx3x3 with optional squeeze-and-excitation, then 1x1x1."""

    def __init__(self, shape: BlockShape, excite: bool, inplace: bool = True) -> None:
        super().__init__()
        inner, (first_stride, second_stride) = shape.dim_inner, shape.strides
        self.a = conv(shape.dim_in, inner, stride=first_stride)
        self.a_bn = BatchNorm(inner)
        self.a_relu = nn.ReLU(inplace)
        self.b = conv(
            inner, inner, shape.temporal_kernel, 3, second_stride, shape.dilation, shape.groups
        )
        self.b_bn = BatchNorm(inner)
        if excite:
            self.se = SqueezeExcite(inner)
        self.b_swish = nn.SiLU()
        self.c = conv(inner, shape.dim_out)
        self.c_bn = BatchNorm(shape.dim_out)


class ChannelSeparatedBranch(nn.Sequential):
    """CSN's residual branch: convolutions of 1x1x1, depthwise Tx3x3, then 1x1x1."""

    def __init__(self, shape: BlockShape, inplace: bool = True) -> None:
        super().__init__()
        inner = shape.dim_inner
        self.a = conv(shape.dim_in, inner)
        self.a_bn = BatchNorm(inner)
        self.a_relu = nn.ReLU(inplace)
        self.b = conv(
            inner,
            inner,
            time=shape.temporal_kernel,
            side=3,
            stride=shape.stride,
            dilation=shape.dilation,
            groups=inner,
            temporal_stride=shape.temporal_stride,
        )
        self.b_bn = BatchNorm(inner)
        self.b_relu = nn.ReLU(inplace)
        self.c = conv(inner, shape.dim_out)
        self.c_bn = BatchNorm(shape.dim_out)


class TimeThenSpaceBranch(nn.Sequential):
    """R(2+1)D's residual branch: convolutions of 1x1x1, Tx1x1, 1x3x3, then 1x1x1."""

    def __init__(self, shape: BlockShape, inplace: bool = True) -> None:
        super().__init__()
        inner = shape.dim_inner
        self.a = conv(shape.dim_in, inner)
        self.a_bn = BatchNorm(inner)
        self.a_relu = nn.ReLU(inplace)
        self.b_t = conv(inner, inner, shape.temporal_kernel, temporal_stride=shape.temporal_stride)
        self.b_t_bn = BatchNorm(inner)
        self.b_t_relu = nn.ReLU(inplace)
        self.b = conv(inner, inner, 1, 3, shape.stride, shape.dilation)
        self.b_bn = BatchNorm(inner)
        self.b_relu = nn.ReLU(inplace)
        self.c = conv(inner, shape.dim_out)
        self.c_bn = BatchNorm(shape.dim_out)


class SqueezeExcite(nn.Module):
    """Squeeze-and-excitation: scales each channel by a gate computed from the global average."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        hidden = round_width(dim / 16, divisor=8, min_width=8)
        self.fc1 = Conv3d(dim, hidden, 1)
        self.fc2 = Conv3d(hidden, dim, 1)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.fc2(self.fc1(global_average(x)).relu()).sigmoid()


class ResidualBlock(nn.Module):
    """`branch2` plus a shortcut, which is projected by `branch1` if the shape changes."""

    def __init__(
        self, shape: BlockShape, branch: nn.Sequential, drop_rate: float = 0.0, inplace: bool = True
    ) -> None:
        super().__init__()
        widens, temporal_stride = shape.dim_in != shape.dim_out, shape.temporal_stride
        self.projects = widens or shape.stride != 1 or temporal_stride != 1
        if self.projects:
            self.branch1 = conv(
                shape.dim_in, shape.dim_out, stride=shape.stride, temporal_stride=temporal_stride
            )
            has_norm = widens or shape.norm_all_shortcuts
            self.branch1_bn = BatchNorm(shape.dim_out) if has_norm else nn.Identity()
        self.branch2 = branch
        self.drop_path = drop_path(drop_rate)
        self.relu = nn.ReLU(inplace)

    def forward(self, x: Tensor) -> Tensor:
        shortcut = self.branch1_bn(self.branch1(x)) if self.projects else x
        y = self.drop_path(self.branch2(x))
        return self.relu(y.add_(shortcut) if self.relu.inplace else y + shortcut)


class NonLocalBlock(nn.Module):
    """A non-local block (Wang et al., 2018): every position attends to all pooled positions.

    With `groups` above 1, the frames are split into groups of consecutive frames, and attention
    stays within a group.
    """

    def __init__(self, dim: int, pool: Sequence[int], softmax: bool, groups: int = 1) -> None:
        super().__init__()
        self.pool, self.softmax, self.groups = tuple(pool), softmax, groups
        self.conv_theta = Conv3d(dim, dim // 2, 1)
        self.conv_phi = Conv3d(dim, dim // 2, 1)
        self.conv_g = Conv3d(dim, dim // 2, 1)
        self.conv_out = Conv3d(dim // 2, dim, 1)
        self.bn = BatchNorm(dim)

    def forward(self, x: Tensor) -> Tensor:
        batch, _, frames, height, width = x.shape
        frames_per_group = frames if self.groups == 1 else frames // math.gcd(frames, self.groups)
        grouped = (
            x.movedim(1, -1).reshape(-1, frames_per_group, height, width, x.shape[1]).movedim(-1, 1)
        )
        pooled = downsample(grouped, self.pool)
        # Each is batch x 1 head x positions x channels.
        query, key, value = (
            y.movedim(1, -1).flatten(1, 3)[:, None]
            for y in (self.conv_theta(grouped), self.conv_phi(pooled), self.conv_g(pooled))
        )
        if self.softmax:
            attended = F.scaled_dot_product_attention(query, key, value)
        elif not torch.jit.is_tracing() and query.shape[3] < key.shape[2]:
            # Without a softmax the matrix product is associative, and this order is cheaper. FLOP
            # counting, which traces the model, still sees the published order.
            attended = query @ ((key / key.shape[2]).mT @ value)
        else:
            attended = (query @ key.mT / key.shape[2]) @ value
        attended = attended.reshape(batch, frames, height, width, -1).movedim(-1, 1)
        return x + self.bn(self.conv_out(attended))
