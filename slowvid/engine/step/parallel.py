"""Data-parallel training with DistributedDataParallel (DDP), which is the default strategy."""

import contextlib
import functools
import inspect
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from slowvid.models.precision import Precision
from slowvid.solver.solver import Solver
from slowvid.tasks import Nets
from slowvid.utils import distributed as du
from slowvid.utils.distributed import waiting

# torch has renamed this option.
_LEAVE_BUFFERS_ALONE: dict[str, Any] = (
    {"forward_sync_buffers": False}
    if "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
    else {"broadcast_buffers": False}
)


def _with_strides(strides: tuple[int, ...], gradient: Tensor | None) -> Tensor | None:
    """Return a view of the gradient with these strides, if they describe the same memory layout."""
    if gradient is None or gradient.is_sparse:
        return gradient
    axes = zip(gradient.shape, gradient.stride(), strides, strict=True)
    if all(size == 1 or own == wanted for size, own, wanted in axes):
        return gradient.as_strided(gradient.shape, strides)
    return gradient


def _match_gradient_strides(net: nn.Module) -> None:
    """Give the gradients of convolution weights the strides of those weights.

    On the CPU, activations are channels-last, and so the gradient of a 1 x 1 x 1 kernel has other
    strides on its axes of size 1. Those strides mean nothing, but DDP warns about them.
    """
    for weight in net.parameters():
        if weight.requires_grad and weight.dim() >= 4 and 1 in weight.shape:
            weight.register_hook(functools.partial(_with_strides, weight.stride()))


class DDPStrategy:
    """Each rank holds whole networks, and DDP all-reduces their gradients.

    With a single rank, nothing is wrapped. `sharding.FSDPStrategy` has the same methods for FSDP.
    """

    is_sharded = False

    def __init__(self, precision: Precision, find_unused: bool = False) -> None:
        self.precision, self._find_unused = precision, find_unused

    @property
    def can_fuse(self) -> bool:
        """Whether optimizers can use their fused kernels."""
        return self.precision.device.type == "cuda" and not self.is_sharded

    def place(self, net: nn.Module, is_main: bool) -> None:
        """Bring a network from the CPU to the device. Its optimizer is built afterwards."""
        self.precision.place(net)

    def wrap(self, nets: Nets, solvers: Mapping[str, Solver]) -> Nets:
        """Return the module to call in training, for each network that has an optimizer."""
        if du.get_world_size() == 1:
            return {name: nets[name] for name in solvers}
        if self.precision.device.type == "cpu":
            for name in solvers:
                _match_gradient_strides(nets[name])
        return {
            name: DistributedDataParallel(
                nets[name],
                find_unused_parameters=self._find_unused or bool(solver.unfreeze_steps),
                gradient_as_bucket_view=True,
                **_LEAVE_BUFFERS_ALONE,
            )
            for name, solver in solvers.items()
        }

    def no_sync(self, wrapped: nn.Module) -> AbstractContextManager[None]:
        """Skip the all-reduce of gradients, as every micro-batch but the last should."""
        if isinstance(wrapped, DistributedDataParallel):
            return wrapped.no_sync()
        return contextlib.nullcontext()

    def backward(self, loss: Tensor, parameters: list[nn.Parameter]) -> None:
        """Accumulate the gradient of `loss` in these parameters only."""
        waiting.backward(loss, parameters)

    @contextlib.contextmanager
    def unsharded(self, nets: Nets, write_back: bool = False) -> Iterator[Nets]:
        """Give networks that a rank can run alone. All ranks must call this.

        Pass `write_back` to keep changes to their weights, as when loading a checkpoint.
        """
        yield nets

    def weights(self, net: nn.Module) -> dict[str, Tensor]:
        """Return the full state dict, at least on the master. Under FSDP, all ranks must call."""
        return net.state_dict()
