"""Following tensors through every torch operator, and checking them as CUDA would."""

import sys

import torch
from torch.overrides import TorchFunctionMode

from tests.simulated_gpu.findings import is_in_torch, report_fault, report_sync
from tests.simulated_gpu.memory import (
    HOST,
    UNKNOWN,
    context,
    has_storage,
    is_gpu,
    location_named,
    location_of,
    set_location,
    tensors_in,
)

# These run no kernel and return no tensor. `_parse_to` reads the arguments of Module.to.
_READ_NO_VALUES = {
    *("dim", "size", "stride", "numel", "element_size", "storage_offset", "__len__", "__hash__"),
    *("is_contiguous", "is_floating_point", "is_complex", "untyped_storage", "data_ptr"),
    *("_set_grad_enabled", "_parse_to"),
}
_MOVES = {"to", "cuda", "cpu", "type_as"}
# These give the host a value, or have a result whose shape depends on values.
_WAIT_FOR_THE_GPU = {
    *("item", "tolist", "__bool__", "__int__", "__float__", "__index__", "__contains__"),
    *("__format__", "__repr__", "equal", "allclose", "is_nonzero"),
    *("nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount"),
}
# The result stays where the first argument is, wherever the others are.
_KEEP_THEIR_LOCATION = {"copy_", "expand_as", "view_as", "reshape_as", "__set__", "__setitem__"}
_ACCEPT_TWO_DEVICES = {
    *_KEEP_THEIR_LOCATION,
    *("backward", "grad", "tensor_split", "__deepcopy__", "_foreach_copy_"),
    "_has_compatible_shallow_copy_type",
}
_BUILD_FROM_HOST_DATA = {"tensor", "as_tensor", "new_tensor"}


class SimulatedCudaMode(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        if name in _READ_NO_VALUES:
            return function(*args, **kwargs) if kwargs else function(*args)
        caller = sys._getframe(1)
        if name == "__get__":
            return _get_attribute(function, args[0], caller)
        kwargs = dict(kwargs) if kwargs else {}
        if name in _MOVES:
            return _move(function, name, args, kwargs, is_in_torch(caller))
        if name == "pin_memory":
            return args[0].clone()
        return _compute(function, name, args, kwargs, caller)


def _get_attribute(getter, tensor, caller):
    attribute = getattr(getter.__self__, "__name__", "")
    if attribute == "grad":
        return set_location(getter(tensor), location_of(tensor))
    if attribute not in ("device", "is_cuda", "is_cpu") or is_in_torch(caller):
        return getter(tensor)
    location = location_of(tensor)
    if location == HOST:
        return getter(tensor)
    if attribute == "device":
        return torch.device("cuda", location if is_gpu(location) else context.current_device)
    return attribute == "is_cuda"


def _move(function, name, args, kwargs, called_by_torch):
    """Run `Tensor.to` or one of its relatives."""
    tensor, options = args[0], list(args[1:])
    source = target = location_of(tensor)
    if name == "cuda":
        device = options[0] if options else kwargs.get("device")
        target = location_named("cuda" if device is None else device)
        moved = tensor
    else:
        target = HOST if name == "cpu" else source
        for key, value in [*enumerate(options), *kwargs.items()]:
            if isinstance(value, torch.Tensor):
                target = location_of(value)
            elif isinstance(value, str | torch.device):
                target = location_named(value)
                if is_gpu(target):
                    (options if isinstance(key, int) else kwargs)[key] = "cpu"
                elif called_by_torch:  # It names the CPU because it sees every tensor there.
                    target = source
        moved = function(tensor, *options, **kwargs)
    if not has_storage(moved):
        return moved
    if target != source and moved.untyped_storage() is tensor.untyped_storage():
        if target == UNKNOWN or (source == UNKNOWN and is_gpu(target)):
            return moved  # It may be there already.
        moved = moved.clone()
    crosses_to_or_from_host = source != target and HOST in (source, target)
    if crosses_to_or_from_host and not (kwargs.get("non_blocking") or called_by_torch):
        report_sync("blocking copy")
    return set_location(moved, target)


def _compute(function, name, args, kwargs, caller):
    """Run any other operator, and tag its results."""
    gpus, host_tensors, target = set(), [], HOST
    for tensor in tensors_in((*args, *kwargs.values())):
        location = location_of(tensor)
        if location == HOST:
            host_tensors.append(tensor)
        elif location == UNKNOWN:
            target = UNKNOWN
        else:
            gpus.add(location)
    if gpus:
        target = min(gpus)
        context.use()
        _check(name, args, kwargs, gpus, host_tensors)
    if name in _KEEP_THEIR_LOCATION:
        return function(*args, **kwargs)

    if kwargs.get("device") is not None:
        target = location_named(kwargs["device"])
        if is_gpu(target):
            kwargs["device"] = "cpu"
        elif is_in_torch(caller):
            target = UNKNOWN
    if (generator := kwargs.get("generator")) and target != UNKNOWN:
        generator_location = getattr(generator, "simulated_location", HOST)
        if is_gpu(generator_location) != is_gpu(target):
            report_fault(f"{name} with a generator of another device")

    result = function(*args, **kwargs)
    if target == HOST:
        return result
    if name in _BUILD_FROM_HOST_DATA and is_gpu(target):
        data = args[1] if name == "new_tensor" else args[0]
        if not any(is_gpu(location_of(tensor)) for tensor in tensors_in(data)):
            report_sync("blocking copy")
            return set_location(result.clone(), target)
    host_storages = [tensor.untyped_storage() for tensor in host_tensors if has_storage(tensor)]
    for output in filter(has_storage, tensors_in(result)):
        if location_of(output) != HOST:
            continue
        is_view_of_input = any(output.untyped_storage() is storage for storage in host_storages)
        if not is_view_of_input:
            set_location(output, target)
    return result


def _check(name, args, kwargs, gpus, host_tensors):
    """Report what is wrong with an operator that has at least one input on a GPU."""
    # CUDA accepts a host tensor without dimensions wherever it accepts a number.
    mixes_devices = len(gpus) > 1 or any(tensor.dim() for tensor in host_tensors)
    is_in_place = name.endswith("_") and not name.endswith("__")
    if name in ("numpy", "__array__") and not kwargs.get("force"):
        report_fault("numpy() of a GPU tensor")
    elif name == "binary_cross_entropy" and torch.is_autocast_enabled("cpu"):
        report_fault("binary_cross_entropy under autocast")
    elif name == "__setitem__" and _is_masked_fill(*args):
        pass
    elif name in ("__getitem__", "__setitem__"):
        _check_indexing(args[0], tensors_in(args[1]))
    elif name == "copy_":
        non_blocking = kwargs.get("non_blocking") or any(args[2:])
        if host_tensors and not non_blocking:
            report_sync("blocking copy")
    elif mixes_devices and name not in _ACCEPT_TWO_DEVICES:
        report_fault(f"{name} of tensors on two devices")
    elif name in _WAIT_FOR_THE_GPU or (name == "where" and len(args) + len(kwargs) == 1):
        report_sync(name)
    elif is_in_place and any(args[0] is tensor for tensor in host_tensors):
        report_fault(f"{name} writes a GPU tensor into a host scalar")


def _is_masked_fill(tensor, index, value):
    """torch runs `tensor[mask] = number` as `masked_fill_`, which does not wait."""
    is_mask = isinstance(index, torch.Tensor) and index.dtype == torch.bool
    return is_mask and location_of(index) == location_of(tensor) and isinstance(value, int | float)


def _check_indexing(tensor, indices):
    has_gpu_index = any(index.dim() and is_gpu(location_of(index)) for index in indices)
    if location_of(tensor) == HOST and has_gpu_index:
        report_fault("a host tensor is indexed by a GPU tensor")
    for index in indices:
        # A mask must be counted, a host index copied, and a scalar index on the GPU read.
        is_on_host = location_of(index) == HOST
        if index.dtype == torch.bool or (is_on_host if index.dim() else not is_on_host):
            report_sync("indexing")
