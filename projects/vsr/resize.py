"""The two standard ways to make low-resolution frames, and the bicubic baseline."""

import math
from collections.abc import Callable
from functools import lru_cache

import torch
from torch import Tensor

from .modeling.model import SCALE

#: How many pixels outside its 4 x 4 input cell can affect an output pixel of a degradation.
FILTER_REACH = 2 * SCALE


def matlab_bicubic(frames: Tensor, scale: float) -> Tensor:
    """Resize ... x H x W as MATLAB's `imresize` does. uint8 is rounded once, at the end."""
    return _apply_separable_filter(frames, lambda length: _bicubic_matrix(length, scale))


def blur_and_decimate(frames: Tensor) -> Tensor:
    """Blur ... x H x W with a Gaussian of sigma 1.6, and keep every fourth pixel."""
    return _apply_separable_filter(frames, _gaussian_matrix)


#: The functions that make low-resolution frames, by the value of `VSR.DATA.DEGRADATION`.
DEGRADATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "BI": lambda frames: matlab_bicubic(frames, 1 / SCALE),
    "BD": blur_and_decimate,
}


def _apply_separable_filter(frames: Tensor, matrix: Callable[[int], Tensor]) -> Tensor:
    """Filter the last two axes. `matrix(length)` gives the outputs x length matrix of an axis."""
    rows, columns = (matrix(length).to(frames.device) for length in frames.shape[-2:])
    result = rows @ (frames.double() @ columns.T)
    if frames.dtype == torch.uint8:
        result = result.add_(0.5).floor_().clamp_(0, 255)
    return result.to(frames.dtype)


@lru_cache(maxsize=32)
def _bicubic_matrix(length: int, scale: float) -> Tensor:
    """Return the outputs x `length` matrix that resizes one axis by `scale`."""
    centers = (torch.arange(math.ceil(scale * length), dtype=torch.float64) + 0.5) / scale - 0.5
    stretch = max(1, 1 / scale)  # When shrinking, a wider kernel prevents aliasing.
    radius = math.ceil(2 * stretch)
    taps = centers.floor().long()[:, None] + torch.arange(-radius, radius + 2)
    # Keys's cubic kernel with a = -0.5, at the distance x.
    x = (centers[:, None] - taps).abs() / stretch
    near = 1.5 * x**3 - 2.5 * x**2 + 1
    far = -0.5 * x**3 + 2.5 * x**2 - 4 * x + 2
    weights = torch.where(x <= 1, near, torch.where(x <= 2, far, 0.0))
    return _as_matrix(mirror_indices(taps, length), weights, length)


def mirror_indices(indices: Tensor, length: int) -> Tensor:
    """Reflect indices into 0 to `length` - 1, repeating the edge: -1 gives 0, and -2 gives 1."""
    folded = indices % (2 * length)
    return torch.minimum(folded, 2 * length - 1 - folded)


@lru_cache(maxsize=32)
def _gaussian_matrix(length: int) -> Tensor:
    """Return the outputs x `length` matrix that blurs one axis and keeps every fourth pixel."""
    offsets = torch.arange(-5, 7)
    taps = torch.arange(1, length, SCALE)[:, None] + offsets
    weights = torch.exp(-((offsets.double() - 0.5) ** 2) / (2 * 1.6**2))
    return _as_matrix(taps.clamp(0, length - 1), weights.expand(taps.shape), length)


def _as_matrix(taps: Tensor, weights: Tensor, length: int) -> Tensor:
    """Turn outputs x K input positions and their weights into an outputs x `length` matrix."""
    normalized = weights / weights.sum(1, keepdim=True)
    return normalized.new_zeros(len(taps), length).scatter_add_(1, taps, normalized)
