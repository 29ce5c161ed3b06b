"""Workarounds for two faults in oneDNN, the library behind torch's CPU convolutions.

1. In half precision, an input smaller than the convolution's weight gives wrong gradients, or a
crash. Such a convolution is run in float32.
2. The weight gradient of a strided pointwise convolution with few input channels writes out of
bounds. That gradient is computed from a subsampled input instead, without a stride.

The workarounds are registered in torch's dispatcher, and not in a module. So they change no
network, and cover every convolution: functional, transposed, recomputed in backward or compiled.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from slowvid.utils.tensors import map_tensors

_HALF = (torch.bfloat16, torch.float16)
# The second fault was seen with fewer channels than AVX2's 8 lanes. AVX-512 has 16 lanes.
_FEW_CHANNELS = 16

Kernel = Callable[..., Any]


def avoid_faulty_kernels(dtype: torch.dtype) -> None:
    """Install the workarounds that computing in `dtype` needs, for the rest of the process."""
    _install("convolution_backward", _backward)
    if dtype in _HALF:  # The float32 forward pass is correct, and is spared the overhead.
        _install("convolution", _forward)


@functools.cache  # The cache also keeps the library alive, without which the guard is removed.
def _install(operator: str, guard: Kernel) -> torch.library.Library:
    """Route an ATen operator through `guard`, whose first argument is the original CPU kernel."""
    library = torch.library.Library("aten", "IMPL")
    kernel = torch.library.get_kernel(f"aten::{operator}", "CPU")
    library.impl(operator, functools.partial(_call, guard, kernel), "CPU", with_keyset=True)
    return library


def _call(guard: Kernel, kernel: Any, dispatch_keys: Any, *arguments: Any) -> Any:
    return guard(functools.partial(kernel.call_boxed, dispatch_keys), *arguments)


def _forward(kernel: Kernel, x: Tensor, weight: Tensor, *rest: Any) -> Tensor:
    if _needs_float32(x, weight):
        return _in_float32(kernel, x, weight, *rest)
    return kernel(x, weight, *rest)


def _backward(
    kernel: Kernel,
    gradient: Tensor,
    x: Tensor,
    weight: Tensor,
    bias_sizes: Any,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    output_mask: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    """Return the gradients of the input, weight and bias, where `output_mask` asks for them."""
    if _needs_float32(gradient if transposed else x, weight):
        kernel = functools.partial(_in_float32, kernel)
    settings = padding, dilation, transposed, output_padding, groups
    is_pointwise = max(weight.shape[2:]) == 1 and not (transposed or any(padding))
    if not (is_pointwise and max(stride) > 1 and weight.shape[1] < _FEW_CHANNELS):
        return kernel(gradient, x, weight, bias_sizes, stride, *settings, output_mask)
    # With a stride, the weight gradient writes out of bounds. A subsampled input needs no stride.
    steps = list(stride) * ((x.dim() - 2) // len(stride))  # A single stride applies to all axes.
    subsampled = x[tuple(slice(None, None, step) for step in (1, 1, *steps))]
    only_input, only_parameters = [output_mask[0], False, False], [False, *output_mask[1:]]
    grad_input, _, _ = kernel(gradient, x, weight, bias_sizes, stride, *settings, only_input)
    _, grad_weight, grad_bias = kernel(
        gradient, subsampled, weight, bias_sizes, [1], *settings, only_parameters
    )
    return grad_input, grad_weight, grad_bias


def _needs_float32(x: Tensor, weight: Tensor) -> bool:
    """Return whether `x` is in half precision and smaller than the weight along any axis."""
    sizes = zip(x.shape[2:], weight.shape[2:], strict=False)
    return x.dtype in _HALF and any(size < kernel_size for size, kernel_size in sizes)


def _in_float32(kernel: Kernel, *arguments: Any) -> Any:
    results = kernel(*map_tensors(Tensor.float, arguments))
    return map_tensors(lambda result: result.to(arguments[0].dtype), results)
