"""Residual and non-local blocks. Attribute names are those of PySlowFast's weights."""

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
    dim_in: int
    dim_inner: int
    dim_out: int
    temporal_kernel: int = 1
    stride: int = 1
    dilation: int = 1
    groups: int = 1
    # Stride in the first convolution of a bottleneck, not in the second.
    stride_1x1: bool = False
    # Only the branches of CSN and R(2+1)D take one.
    temporal_stride: int = 1
    # Normalise a projected shortcut even if it keeps the number of channels.
    norm_all_shortcuts: bool = True

    @property
    def strides(self) -> tuple[int, int]:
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
    """Tx3x3, then 1x3x3."""

    def __init__(self, shape: BlockShape, inplace: bool = True) -> None:
        super().__init__()
        self.a = conv(shape.dim_in, shape.dim_out, shape.temporal_kernel, 3, shape.stride)
        self.a_bn = BatchNorm(shape.dim_out)
        self.a_relu = nn.ReLU(inplace)
        self.b = conv(shape.dim_out, shape.dim_out, 1, 3, dilation=shape.dilation)
        self.b_bn = BatchNorm(shape.dim_out)


class BottleneckBranch(nn.Sequential):
    """Tx1x1, 1x3x3, then 1x1x1."""

    def __init__(self, shape: BlockShape, inplace: bool = True) -> None:
        super().__init__()
        inner, (first, second) = shape.dim_inner, shape.strides
        self.a = conv(shape.dim_in, inner, shape.temporal_kernel, 1, first)
        self.a_bn = BatchNorm(inner)
        self.a_relu = nn.ReLU(inplace)
        self.b = conv(inner, inner, 1, 3, second, shape.dilation, shape.groups)
        self.b_bn = BatchNorm(inner)
        self.b_relu = nn.ReLU(inplace)
        self.c = conv(inner, shape.dim_out)
        self.c_bn = BatchNorm(shape.dim_out)


class X3DBranch(nn.Sequential):
    """1x1x1, Tx3x3 with optional squeeze and excitation, then 1x1x1."""

    def __init__(self, shape: BlockShape, excite: bool, inplace: bool = True) -> None:
        super().__init__()
        inner, (first, second) = shape.dim_inner, shape.strides
        self.a = conv(shape.dim_in, inner, stride=first)
        self.a_bn = BatchNorm(inner)
        self.a_relu = nn.ReLU(inplace)
        self.b = conv(inner, inner, shape.temporal_kernel, 3, second, shape.dilation, shape.groups)
        self.b_bn = BatchNorm(inner)
        if excite:
            self.se = SqueezeExcite(inner)
        self.b_swish = nn.SiLU()
        self.c = conv(inner, shape.dim_out)
        self.c_bn = BatchNorm(shape.dim_out)


class ChannelSeparatedBranch(nn.Sequential):
    """CSN's: 1x1x1, Tx3x3 on each channel alone, then 1x1x1."""

    def __init__(self, shape: BlockShape, inplace: bool = True) -> None:
        super().__init__()
        inner, space = shape.dim_inner, (3, shape.stride, shape.dilation)
        self.a = conv(shape.dim_in, inner)
        self.a_bn = BatchNorm(inner)
        self.a_relu = nn.ReLU(inplace)
        self.b = conv(inner, inner, shape.temporal_kernel, *space, inner, shape.temporal_stride)
        self.b_bn = BatchNorm(inner)
        self.b_relu = nn.ReLU(inplace)
        self.c = conv(inner, shape.dim_out)
        self.c_bn = BatchNorm(shape.dim_out)


class TimeThenSpaceBranch(nn.Sequential):
    """R(2+1)D's: 1x1x1, Tx1x1, 1x3x3, then 1x1x1."""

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
    def __init__(self, dim: int) -> None:
        super().__init__()
        hidden = round_width(dim / 16, divisor=8, least=8)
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
        widens, in_time = shape.dim_in != shape.dim_out, shape.temporal_stride
        self.projects = widens or shape.stride != 1 or in_time != 1
        if self.projects:
            self.branch1 = conv(
                shape.dim_in, shape.dim_out, stride=shape.stride, temporal_stride=in_time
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
    """Attention of every position to the pooled positions of its group of consecutive frames."""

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
        length = frames if self.groups == 1 else frames // math.gcd(frames, self.groups)
        grouped = x.movedim(1, -1).reshape(-1, length, height, width, x.shape[1]).movedim(-1, 1)
        pooled = downsample(grouped, self.pool)
        query, key, value = (
            y.movedim(1, -1).flatten(1, 3)[:, None]
            for y in (self.conv_theta(grouped), self.conv_phi(pooled), self.conv_g(pooled))
        )
        if self.softmax:
            mixed = F.scaled_dot_product_attention(query, key, value)
        elif not torch.jit.is_tracing() and query.shape[3] < key.shape[2]:
            # Without a softmax the product is associative, and this order is the cheaper one.
            # FLOPs, which are counted by tracing, stay those of the published order.
            mixed = query @ ((key / key.shape[2]).mT @ value)
        else:
            mixed = (query @ key.mT / key.shape[2]) @ value
        mixed = mixed.reshape(batch, frames, height, width, -1).movedim(-1, 1)
        return x + self.bn(self.conv_out(mixed))
