"""3-D convolution and max pooling with faster code paths for the CPU.

torch's CPU kernels come from oneDNN, which vectorises over channels and is optimised for more 2-D
cases than 3-D cases. The layers here rewrite their work to suit those kernels, and match torch's
results up to rounding. On a GPU, and under tracing or compilation, they use the plain operators.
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

# The number of float32 values in an AVX-512 vector.
_LANES = 16
# On a smaller batch, torch may choose a far slower native kernel instead of oneDNN's.
_LARGE_BATCH = 16
_enabled = True


@contextlib.contextmanager
def plain_kernels() -> Iterator[None]:
    """Within this context, use torch's plain operators instead of slowvid's faster CPU paths.

    This affects the convolutions, max pooling and batch norm of the built-in models, in the whole
    process. Use it to compare speed or results.
    """
    global _enabled
    before, _enabled = _enabled, False
    try:
        yield
    finally:
        _enabled = before


def use_cpu_path(x: Tensor) -> bool:
    """Return whether to process `x` with the faster CPU paths."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    return _enabled and x.device.type == "cpu" and x.dim() == 5 and x.numel() > 0


def channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last_3d)


def _as_images(clips: Tensor) -> Tensor:
    """Turn N x C x T x H x W into NT x C x H x W, without a copy if `clips` is channels-last."""
    return clips.movedim(1, -1).flatten(0, 1).movedim(-1, 1)


def _as_clips(images: Tensor, batch_size: int) -> Tensor:
    """Undo `_as_images`."""
    return images.movedim(1, -1).unflatten(0, (batch_size, -1)).movedim(-1, 1)


class Conv3d(nn.Conv3d):
    """A drop-in replacement for `nn.Conv3d`. On the CPU its output is channels-last."""

    padding: Any

    def forward(self, x: Tensor) -> Tensor:
        if use_cpu_path(x) and torch.is_autocast_enabled("cpu") and self._kernel_exceeds(x):
            # For such an input in bfloat16, oneDNN gives wrong weight gradients or writes out of
            # bounds.
            with torch.autocast("cpu", enabled=False):
                return self._convolve(x.float()).to(torch.get_autocast_dtype("cpu"))
        return self._convolve(x)

    def _kernel_exceeds(self, x: Tensor) -> bool:
        return any(
            size < kernel for size, kernel in zip(x.shape[2:], self.kernel_size, strict=True)
        )

    def _convolve(self, x: Tensor) -> Tensor:
        if not use_cpu_path(x) or self.padding_mode != "zeros" or isinstance(self.padding, str):
            return super().forward(x)
        x = channels_last(x)
        # An axis with kernel size 1, stride 1 and no padding is not convolved at all.
        geometry = zip(self.kernel_size, self.stride, self.padding, strict=True)
        skips_time, skips_height, skips_width = (axis == (1, 1, 0) for axis in geometry)
        if self._is_strided_pointwise():
            t, h, w = self.stride
            subsampled = x.movedim(1, -1)[:, ::t, ::h, ::w].contiguous()
            return F.linear(subsampled, self.weight.flatten(1), self.bias).movedim(-1, 1)
        if self.in_channels <= 4 and min(self.kernel_size) > 3 and self.groups == 1:
            return self._in_tiles(x)
        if skips_time:
            if len(x) >= _LARGE_BATCH and self.groups == 1:
                return super().forward(x)
            return self._over_space(x, self.weight[:, :, 0], self.bias)
        if skips_height and skips_width:
            return self._over_time(x)
        needs_weight_gradient = self.weight.requires_grad and torch.is_grad_enabled()
        is_depthwise = self.groups == self.in_channels
        if needs_weight_gradient and is_depthwise and self._is_plain_3x3x3():
            return self._as_three_2d_convolutions(x)
        return super().forward(x)

    def _is_strided_pointwise(self) -> bool:
        is_pointwise = self.kernel_size == (1, 1, 1) and self.padding == (0, 0, 0)
        return is_pointwise and self.groups == 1 and max(self.stride) > 1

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

    def _as_three_2d_convolutions(self, x: Tensor) -> Tensor:
        """Sum a 2-D convolution per time offset, as the depthwise 3-D weight gradient is slow."""
        y = self._over_space(x, self.weight[:, :, 1], self.bias)
        for kernel_frame, shift in ((0, (1, -1)), (2, (-1, 1))):
            term = self._over_space(x, self.weight[:, :, kernel_frame], None)
            # Padding one end of the time axis and cropping the other shifts the term by a frame.
            y = y + F.pad(term, (0, 0, 0, 0, *shift))
        return y

    def _in_tiles(self, x: Tensor, max_channels: int = _LANES) -> Tensor:
        """Compute a tile of neighbouring outputs at once, as the channels of a larger kernel.

        The stem of SlowFast's fast pathway has too few output channels to fill a CPU vector.
        Shifted copies of the kernel, one per position in the tile, fill the vector.
        """
        geometry = zip(x.shape[2:], self.kernel_size, self.stride, self.padding, strict=True)
        sizes = [(size + 2 * pad - kernel) // stride + 1 for size, kernel, stride, pad in geometry]
        tile = _choose_tile(sizes, max_channels // self.out_channels)
        if max(tile) == 1 or max(self.dilation) > 1:
            return super().forward(x)
        # For each axis and each position in the tile: the zeros before and after the kernel.
        margins = [
            [(position * stride, (count - 1 - position) * stride) for position in range(count)]
            for count, stride in zip(tile, self.stride, strict=True)
        ]
        kernels = [F.pad(self.weight, (*w, *h, *t)) for t, h, w in itertools.product(*margins)]
        bias = None if self.bias is None else self.bias.repeat(len(kernels))
        strides = [count * stride for count, stride in zip(tile, self.stride, strict=True)]
        y = F.conv3d(x, torch.cat(kernels), bias, strides, self.padding)
        # Move each tile's outputs from the channels back to their places in time and space.
        y = y.movedim(1, -1).unflatten(4, (*tile, -1)).permute(0, 1, 4, 2, 5, 3, 6, 7)
        return y.reshape(len(x), *sizes, -1).movedim(-1, 1)


def _choose_tile(sizes: Sequence[int], max_outputs: int) -> list[int]:
    """Return a nearly cubic T x H x W tile that divides `sizes` and has at most `max_outputs`."""
    tile = [1, 1, 1]
    for axis in (0, 2, 1, 0, 2, 1):
        if 2 * math.prod(tile) <= max_outputs and sizes[axis] % (2 * tile[axis]) == 0:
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
        # With few channels, fold the frames into the channels to fill the CPU's vectors.
        stacked = x.permute(0, 3, 4, 2, 1).flatten(3).contiguous().movedim(-1, 1)
        pooled = F.max_pool2d(stacked, 3, 2, 1).movedim(1, -1)
        return channels_last(pooled.unflatten(3, (x.shape[2], -1)).permute(0, 4, 3, 1, 2))
