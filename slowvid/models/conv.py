"""Convolution and max pooling that reshape their work to suit the CPU's kernels.

oneDNN fills its vectors with channels, and its 2-D kernels cover more cases than its 3-D ones.
Results are torch's own to rounding. A GPU, and any captured graph, gets the plain operators.
"""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

__all__ = ["plain_kernels"]

# The float32 values in a vector of AVX-512.
_LANES = 16
# On fewer samples torch may pass over oneDNN for a far slower kernel of its own.
_LARGE_BATCH = 16
_enabled = True


@contextlib.contextmanager
def plain_kernels() -> Iterator[None]:
    """Run torch's own operators in place of our CPU paths, to compare speed or results."""
    global _enabled
    before, _enabled = _enabled, False
    try:
        yield
    finally:
        _enabled = before


def use_cpu_path(x: Tensor) -> bool:
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    return _enabled and x.device.type == "cpu" and x.dim() == 5 and x.numel() > 0


def channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last_3d)


def _as_images(clips: Tensor) -> Tensor:
    return clips.movedim(1, -1).flatten(0, 1).movedim(-1, 1)


def _as_clips(images: Tensor, count: int) -> Tensor:
    return images.movedim(1, -1).unflatten(0, (count, -1)).movedim(-1, 1)


class Conv3d(nn.Conv3d):
    """`nn.Conv3d`, with the same parameters. On the CPU its output is channels-last."""

    padding: Any

    def forward(self, x: Tensor) -> Tensor:
        if use_cpu_path(x) and torch.is_autocast_enabled("cpu") and self._overhangs(x):
            # In bfloat16, oneDNN then gives wrong weight gradients, or writes out of bounds.
            with torch.autocast("cpu", enabled=False):
                return self._convolve(x.float()).to(torch.get_autocast_dtype("cpu"))
        return self._convolve(x)

    def _overhangs(self, x: Tensor) -> bool:
        return any(
            size < kernel for size, kernel in zip(x.shape[2:], self.kernel_size, strict=True)
        )

    def _convolve(self, x: Tensor) -> Tensor:
        if not use_cpu_path(x) or self.padding_mode != "zeros" or isinstance(self.padding, str):
            return super().forward(x)
        x = channels_last(x)
        axes = list(zip(self.kernel_size, self.stride, self.padding, strict=True))
        time, *space = axes
        if self._is_strided_pointwise():
            t, h, w = self.stride
            kept = x.movedim(1, -1)[:, ::t, ::h, ::w].contiguous()
            return F.linear(kept, self.weight.flatten(1), self.bias).movedim(-1, 1)
        if self.in_channels <= 4 and min(self.kernel_size) > 3 and self.groups == 1:
            return self._in_tiles(x)
        if time == (1, 1, 0):
            if len(x) >= _LARGE_BATCH and self.groups == 1:
                return super().forward(x)
            return self._over_space(x, self.weight[:, :, 0], self.bias)
        if space == [(1, 1, 0)] * 2:
            return self._over_time(x)
        learns = self.weight.requires_grad and torch.is_grad_enabled()
        if learns and self.groups == self.in_channels and self._is_plain_3x3x3():
            return self._tap_by_tap(x)
        return super().forward(x)

    def _is_strided_pointwise(self) -> bool:
        is_pointwise = (self.kernel_size, self.padding, self.groups) == ((1, 1, 1), (0, 0, 0), 1)
        return is_pointwise and max(self.stride) > 1

    def _is_plain_3x3x3(self) -> bool:
        ones = (1, 1, 1)
        return (
            self.kernel_size == (3, 3, 3) and self.stride == self.padding == self.dilation == ones
        )

    def _over_space(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Treat the frames as a batch of images."""
        geometry = self.stride[1:], self.padding[1:], self.dilation[1:]
        return _as_clips(F.conv2d(_as_images(x), weight, bias, *geometry, self.groups), len(x))

    def _over_time(self, x: Tensor) -> Tensor:
        """Treat each clip as an image with a row for each frame."""
        images = x.movedim(1, -1).flatten(2, 3).movedim(-1, 1)
        geometry = (self.stride[0], 1), (self.padding[0], 0), (self.dilation[0], 1)
        y = F.conv2d(images, self.weight[..., 0], self.bias, *geometry, self.groups)
        return y.movedim(1, -1).unflatten(2, x.shape[3:]).movedim(-1, 1)

    def _tap_by_tap(self, x: Tensor) -> Tensor:
        """Sum three 2-D convolutions: a channelwise 3-D one has a slow weight gradient."""
        y = self._over_space(x, self.weight[:, :, 1], self.bias)
        for tap, shift in ((0, (1, -1)), (2, (-1, 1))):
            y = y + F.pad(self._over_space(x, self.weight[:, :, tap], None), (0, 0, 0, 0, *shift))
        return y

    def _in_tiles(self, x: Tensor) -> Tensor:
        """Compute a tile of neighbouring outputs at once, as the channels of a larger kernel.

        The fast pathway's stem has too few channels to fill a vector, and this fills it.
        """
        geometry = zip(x.shape[2:], self.kernel_size, self.stride, self.padding, strict=True)
        sizes = [(size + 2 * pad - kernel) // stride + 1 for size, kernel, stride, pad in geometry]
        tile = _choose_tile(sizes, _LANES // self.out_channels)
        if max(tile) == 1 or max(self.dilation) > 1:
            return super().forward(x)
        margins = [
            [(i * stride, (count - 1 - i) * stride) for i in range(count)]
            for count, stride in zip(tile, self.stride, strict=True)
        ]
        kernels = [F.pad(self.weight, (*w, *h, *t)) for t, h, w in itertools.product(*margins)]
        bias = None if self.bias is None else self.bias.repeat(len(kernels))
        strides = [count * stride for count, stride in zip(tile, self.stride, strict=True)]
        y = F.conv3d(x, torch.cat(kernels), bias, strides, self.padding)
        y = y.movedim(1, -1).unflatten(4, (*tile, -1)).permute(0, 1, 4, 2, 5, 3, 6, 7)
        return y.reshape(len(x), *sizes, -1).movedim(-1, 1)


def _choose_tile(sizes: Sequence[int], most: int) -> list[int]:
    """Return a tile of at most `most` outputs that divides `sizes`, as near a cube as can be."""
    tile = [1, 1, 1]
    for axis in (0, 2, 1, 0, 2, 1):
        if 2 * math.prod(tile) <= most and sizes[axis] % (2 * tile[axis]) == 0:
            tile[axis] *= 2
    return tile


class SpatialMaxPool(nn.Module):
    """Max pooling of each frame over 3 x 3, with stride 2."""

    def forward(self, x: Tensor) -> Tensor:
        if not use_cpu_path(x):
            return F.max_pool3d(x, (1, 3, 3), (1, 2, 2), (0, 1, 1))
        if x.shape[1] >= _LANES:
            # In bfloat16 the 3-D kernel takes several times as long.
            return _as_clips(F.max_pool2d(_as_images(channels_last(x)), 3, 2, 1), len(x))
        # Frames join the channels, to fill the vectors.
        stacked = x.permute(0, 3, 4, 2, 1).flatten(3).contiguous().movedim(-1, 1)
        pooled = F.max_pool2d(stacked, 3, 2, 1).movedim(1, -1)
        return channels_last(pooled.unflatten(3, (x.shape[2], -1)).permute(0, 4, 3, 1, 2))
