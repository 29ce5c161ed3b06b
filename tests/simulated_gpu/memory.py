"""Where a real GPU run would keep each tensor.

A location is a GPU's index, `HOST` or `UNKNOWN`.
"""

import os
from dataclasses import dataclass

import torch
from torch.distributed.tensor import DTensor

from tests.simulated_gpu.findings import report_fault

HOST = "host"
#: torch made the tensor on what it saw as its inputs' device. It is trusted to be in the right
#: place, and code outside torch sees it on the current GPU.
UNKNOWN = "unknown"


@dataclass
class CudaContext:
    device_count: int = 0
    current_device: int = 0
    #: The process that first used a GPU.
    owner: int | None = None

    def use(self):
        """Start CUDA if it has not started. As on a real GPU, a forked child cannot use it."""
        self.owner = self.owner or os.getpid()
        if self.owner != os.getpid():
            report_fault("CUDA is used after a fork")
            raise RuntimeError("Cannot re-initialize CUDA in forked subprocess.")


context = CudaContext()


def is_gpu(location):
    return isinstance(location, int)


# The functions below run for every argument of every operator, so they are written for speed.
_SEQUENCES = (list, tuple)
_PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)


def tensors_in(value):
    """Return a list of the tensors in a value, or in its nested lists and tuples."""
    if not isinstance(value, _SEQUENCES):
        return [value] if isinstance(value, torch.Tensor) else []
    tensors = []
    for item in value:
        if isinstance(item, torch.Tensor):
            tensors.append(item)
        elif isinstance(item, _SEQUENCES):
            tensors += tensors_in(item)
    return tensors


def has_storage(tensor):
    """Meta tensors, FSDP's shards and the stand-ins of torch.export have no storage to tag."""
    return type(tensor) in _PLAIN_TENSORS and not tensor.is_meta


def location_of(tensor):
    if has_storage(tensor):
        return getattr(tensor.untyped_storage(), "simulated_location", HOST)
    return UNKNOWN if isinstance(tensor, DTensor) else HOST


def set_location(value, location):
    """Tag the tensors in `value`, and so all views of them. Return `value`."""
    for tensor in filter(has_storage, tensors_in(value)):
        tensor.untyped_storage().simulated_location = location
    return value


def location_named(device):
    """Return the location for a `device=` argument."""
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if device.type != "cuda":
        return HOST
    context.use()
    index = context.current_device if device.index is None else device.index
    if index >= context.device_count:
        raise RuntimeError("CUDA error: invalid device ordinal")
    return index
