"""Keeping CPU convolutions away from two faulty kernels of oneDNN.

The guard sits in torch's dispatcher, and not in a module. So it changes no network, and holds for
any convolution: functional, transposed, recomputed in backward or compiled.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from slowvid.utils.tensors import map_tensors

_HALF = (torch.bfloat16, torch.float16)
# The fault is seen below the 8 lanes of AVX2. AVX-512 has 16.
_FEW_CHANNELS = 16

Kernel = Callable[..., Any]


def avoid_faulty_kernels(dtype: torch.dtype) -> None:
    """Guard all convolutions on the CPU, for the rest of the process."""
    _install("convolution_backward", _backward)
    if dtype in _HALF:  # In float32 the forward pass is sound, and is spared the detour.
        _install("convolution", _forward)


@functools.cache  # Which also keeps the library, and so the guard, alive.
def _install(operator: str, guard: Kernel) -> torch.library.Library:
    library = torch.library.Library("aten", "IMPL")
    kernel = torch.library.get_kernel(f"aten::{operator}", "CPU")
    library.impl(operator, functools.partial(_call, guard, kernel), "CPU", with_keyset=True)
    return library


def _call(guard: Kernel, kernel: Any, keys: Any, *arguments: Any) -> Any:
    return guard(functools.partial(kernel.call_boxed, keys), *arguments)


def _forward(kernel: Kernel, x: Tensor, weight: Tensor, *rest: Any) -> Tensor:
    run = functools.partial(_in_float32, kernel) if _overhangs(x, weight) else kernel
    return run(x, weight, *rest)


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
    *rest: Any,
) -> tuple[Tensor | None, ...]:
    if _overhangs(gradient if transposed else x, weight):
        kernel = functools.partial(_in_float32, kernel)
    *settings, wanted = padding, dilation, transposed, *rest
    is_pointwise = max(weight.shape[2:]) == 1 and not (transposed or any(padding))
    if not (is_pointwise and max(stride) > 1 and weight.shape[1] < _FEW_CHANNELS):
        return kernel(gradient, x, weight, bias_sizes, stride, *settings, wanted)
    # With a stride, the weight gradient writes out of bounds. A slice of the input needs none.
    steps = list(stride) * ((x.dim() - 2) // len(stride))
    kept = x[tuple(slice(None, None, step) for step in (1, 1, *steps))]
    of_x = kernel(gradient, x, weight, bias_sizes, stride, *settings, [wanted[0], False, False])[0]
    others = kernel(gradient, kept, weight, bias_sizes, [1], *settings, [False, *wanted[1:]])[1:]
    return of_x, *others


def _overhangs(x: Tensor, weight: Tensor) -> bool:
    """In half precision, a map smaller than the kernel gives wrong gradients, or a crash."""
    sizes = zip(x.shape[2:], weight.shape[2:], strict=False)
    return x.dtype in _HALF and any(size < reach for size, reach in sizes)


def _in_float32(kernel: Kernel, *arguments: Any) -> Any:
    results = kernel(*map_tensors(Tensor.float, arguments))
    return map_tensors(lambda result: result.to(arguments[0].dtype), results)
