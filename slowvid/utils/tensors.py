"""Helpers for tensors inside nested containers and modules."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

__all__ = ["BufferSnapshot", "constant"]


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    """Apply `function` to each tensor in nested dicts, lists and plain tuples."""
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, dict):
        return {key: map_tensors(function, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map_tensors(function, item) for item in value)
    return value


def to_cpu(value: Any) -> Any:
    """Detach every tensor in nested containers, and move it to the CPU."""
    return map_tensors(lambda tensor: tensor.detach().cpu(), value)


def is_sharded(value: Any) -> bool:
    """Tell whether a value is a `DTensor`, without the slow import of that class."""
    return hasattr(value, "placements")


def full_tensor(tensor: Any) -> Tensor:
    """Return the whole tensor. If it is sharded, all ranks must call this, to all-gather it."""
    return tensor.full_tensor() if is_sharded(tensor) else tensor


def local_shard(tensor: Any) -> Tensor:
    """Return a view of this rank's shard, or the tensor itself if it is not sharded."""
    return tensor.to_local() if is_sharded(tensor) else tensor


def laid_out_like(parameter: Any, value: Tensor) -> Tensor:
    """Return a copy of `value` with the parameter's device, dtype, memory format and sharding."""
    if is_sharded(parameter) and not is_sharded(value):
        from torch.distributed.tensor import distribute_tensor

        mesh = parameter.device_mesh
        value = distribute_tensor(value, mesh, parameter.placements, src_data_rank=None)
    return torch.empty_like(parameter, requires_grad=False).copy_(value)


class BufferSnapshot:
    """A copy of modules' buffers, such as batch norm statistics, that can be restored later.

    Taking the copy costs one kernel for each dtype, which is cheap enough for every step.

    Args:
        modules: The modules whose buffers are copied.
        recurse: Whether to include the buffers of their submodules.
    """

    def __init__(self, modules: Iterable[nn.Module], recurse: bool = True) -> None:
        by_dtype = defaultdict(list)
        for module in modules:
            for buffer in module.buffers() if recurse else module._buffers.values():
                if buffer is not None:
                    by_dtype[buffer.dtype].append(buffer)
        with torch.no_grad():
            self._copies = [
                (buffers, torch.cat([buffer.flatten() for buffer in buffers]))
                for buffers in by_dtype.values()
            ]

    @torch.no_grad()
    def restore(self) -> None:
        """Write the copied values back into the buffers, in place."""
        for buffers, flat in self._copies:
            parts = flat.split([buffer.numel() for buffer in buffers])
            for buffer, part in zip(buffers, parts, strict=True):
                buffer.copy_(part.view(buffer.shape))


@functools.cache
def constant(values: tuple[float, ...], device: torch.device) -> Tensor:
    """Return a cached constant tensor. Copying it to a GPU at every step would force a sync.

    Args:
        values: The tensor's N values.
        device: Where the tensor is needed.

    Returns:
        A float32 tensor of shape (N,). All callers share it, so it must not be changed in place.
    """
    return torch.tensor(values, dtype=torch.float32, device=device)
