"""Stand-ins for `torch.cuda` and NCCL. `install` cannot be undone, so it needs its own process."""

import contextlib
import inspect
import io
import os
import pickle
import sys
import time

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor

from slowvid.runtime import read_ahead
from tests.simulated_gpu.findings import is_in_torch, report_fault, report_sync
from tests.simulated_gpu.memory import (
    UNKNOWN,
    context,
    is_gpu,
    location_named,
    location_of,
    set_location,
    tensors_in,
)
from tests.simulated_gpu.operators import SimulatedCudaMode

#: The environment variable that holds the number of GPUs.
COUNT_VARIABLE = "SIMULATED_GPU_COUNT"

_TENSOR_COLLECTIVES = (
    *("all_reduce", "all_gather", "all_gather_into_tensor", "broadcast", "reduce"),
    "reduce_scatter_tensor",
)
_OBJECT_COLLECTIVES = ("all_gather_object", "broadcast_object_list", "gather_object")


def install():
    """From here on, this process has simulated GPUs."""
    context.device_count = int(os.environ[COUNT_VARIABLE])
    # slowvid avoids oneDNN's faulty kernels only when it sees the CPU.
    torch.backends.mkldnn.enabled = False
    _replace_cuda()
    _replace_nccl()
    _let_fsdp_run()
    SimulatedCudaMode().__enter__()
    # A mode holds only in its own thread, and `extract` has a thread for each GPU.
    read = read_ahead._Reader._read

    def read_in_mode(*args):
        with SimulatedCudaMode():
            read(*args)

    read_ahead._Reader._read = read_in_mode


class _Stream:
    def __init__(self, *args, **kwargs):
        context.use()

    def wait_stream(self, other):
        pass

    def synchronize(self):
        report_sync("Stream.synchronize")


class _Event:
    def __init__(self, **options):
        self._seconds = 0.0

    def record(self, stream=None):
        self._seconds = time.perf_counter()

    def query(self):
        return True

    def synchronize(self):
        report_sync("Event.synchronize")

    def elapsed_time(self, end):
        return 1000 * (end._seconds - self._seconds)


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.simulated_location = location_named(device)
        return generator

    def __init__(self, device="cpu"):
        pass


def _replace_outside_torch(owner, name, replacement):
    """Replace a function for all callers but torch."""
    original = getattr(owner, name)

    def dispatch(*args, **kwargs):
        function = original if is_in_torch(sys._getframe(1)) else replacement
        return function(*args, **kwargs)

    setattr(owner, name, dispatch)


def _warm_up_without_capturing(module, sample_args, **options):
    """Like `make_graphed_callables`, run both passes first. The module stays an eager one."""
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    torch.autograd.grad(module(*sample_args).sum(), trained, allow_unused=True)
    return module


def _replace_cuda():
    def set_device(device):
        context.current_device = location_named(device)

    replacements = {
        "is_available": lambda: True,
        "device_count": lambda: context.device_count,
        "is_initialized": lambda: context.owner == os.getpid(),
        "current_device": lambda: context.current_device,
        "set_device": set_device,
        "is_bf16_supported": lambda including_emulation=True: True,
        "get_device_capability": lambda device=None: (9, 0),
        "get_device_name": lambda device=None: "Simulated GPU",
        "manual_seed": lambda seed: None,
        "synchronize": lambda device=None: report_sync("torch.cuda.synchronize"),
        "max_memory_allocated": lambda device=None: 0,
        "max_memory_reserved": lambda device=None: 0,
        "empty_cache": lambda: None,
        "reset_peak_memory_stats": lambda device=None: None,
        "make_graphed_callables": _warm_up_without_capturing,
        "is_current_stream_capturing": lambda: False,
        "current_stream": _Stream,
        "stream": contextlib.nullcontext,
    }
    for name, replacement in replacements.items():
        _replace_outside_torch(torch.cuda, name, replacement)
    torch.cuda.Stream, torch.cuda.Event, torch.Generator = _Stream, _Event, _Generator
    torch.Tensor.record_stream = lambda tensor, stream: None
    fork_rng = torch.random.fork_rng
    _replace_outside_torch(torch.random, "fork_rng", lambda *args, **kwargs: fork_rng(devices=[]))
    _construct_for_the_cpu(torch.autocast)
    _construct_for_the_cpu(torch.amp.GradScaler)


def _construct_for_the_cpu(cls):
    original = cls.__init__

    def initialize(self, *args, **kwargs):
        args = ["cpu" if value == "cuda" else value for value in args]
        kwargs = {name: "cpu" if value == "cuda" else value for name, value in kwargs.items()}
        original(self, *args, **kwargs)

    cls.__init__ = initialize


#: The backend that was asked for, by process group. None stands for the default group.
_backends = {}


def _backend_of(group=None):
    return _backends.get(group, _backends[None])


def _replace_nccl():
    init_process_group, new_group, barrier = dist.init_process_group, dist.new_group, dist.barrier

    def init_over_gloo(backend, *, device_id=None, **options):
        _backends[None] = backend
        init_process_group("gloo", **options)

    def new_group_over_gloo(*args, backend=None, **options):
        group = new_group(*args, backend="gloo", **options)
        _backends[group] = backend or _backend_of()
        return group

    def barrier_over_gloo(group=None, async_op=False, device_ids=None):
        if _backend_of(group) == "nccl":
            report_sync("barrier")
        return barrier(group, async_op)

    _replace_outside_torch(dist, "init_process_group", init_over_gloo)
    _replace_outside_torch(dist, "new_group", new_group_over_gloo)
    _replace_outside_torch(dist, "barrier", barrier_over_gloo)
    _replace_outside_torch(dist, "get_backend", _backend_of)
    for name in _TENSOR_COLLECTIVES:
        _check_collective(name, _check_tensors)
    for name in _OBJECT_COLLECTIVES:
        _check_collective(name, _check_objects)


def _check_collective(name, check):
    collective = getattr(dist, name)
    signature = inspect.signature(collective)

    def checked(*args, **kwargs):
        group = signature.bind(*args, **kwargs).arguments.get("group")
        # The mode is off inside a backward pass, so tensors made there have no tags.
        has_tags = torch._C._is_torch_function_mode_enabled()
        with torch._C.DisableTorchFunction():
            if has_tags:
                check(name, args, _backend_of(group))
            return collective(*args, **kwargs)

    _replace_outside_torch(dist, name, checked)


def _check_tensors(name, args, backend):
    locations = {location_of(tensor) for tensor in tensors_in(args)}
    if backend == "nccl" and locations - {UNKNOWN, context.current_device}:
        report_fault(f"NCCL's {name} of a tensor that is not on this rank's GPU")
    if backend == "gloo" and any(map(is_gpu, locations)):
        report_sync(name)


def _check_objects(name, args, backend):
    class TensorFinder(pickle.Pickler):
        def persistent_id(self, value):
            if not isinstance(value, torch.Tensor):
                return None
            if is_gpu(location_of(value)):
                report_fault(f"{name} of a GPU tensor, which would open its GPU on every rank")
            return "tensor"

    TensorFinder(io.BytesIO()).dump(args)
    if backend == "nccl":  # The pickled bytes travel through the GPU.
        report_sync(name)


def _let_fsdp_run():
    from_group, full_tensor, to_local = DeviceMesh.from_group, DTensor.full_tensor, DTensor.to_local

    def mesh_of_cpus(group, device_type, *args, **kwargs):
        return from_group(group, "cpu", *args, **kwargs)

    def trusted(method):
        return lambda *args, **kwargs: set_location(method(*args, **kwargs), UNKNOWN)

    DeviceMesh.from_group = staticmethod(mesh_of_cpus)
    _replace_outside_torch(DTensor, "full_tensor", trusted(full_tensor))
    _replace_outside_torch(DTensor, "to_local", trusted(to_local))
