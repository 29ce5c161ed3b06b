"""Where the networks' weights lie, and how ranks share their gradients: by default, through DDP."""

import contextlib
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


class DDPStrategy:
    """Each rank holds whole networks. `sharding.Shards` is the other way."""

    is_sharded = False

    def __init__(self, precision: Precision, find_unused: bool = False) -> None:
        self.precision, self._find_unused = precision, find_unused

    @property
    def can_fuse(self) -> bool:
        """Whether optimizers can take their fused kernels."""
        return self.precision.device.type == "cuda" and not self.is_sharded

    def place(self, net: nn.Module, is_main: bool) -> None:
        """Bring a network from the CPU to the device. Its optimizer is built afterwards."""
        self.precision.place(net)

    def wrap(self, nets: Nets, solvers: Mapping[str, Solver]) -> Nets:
        """Return what to call, in training, for each network that has a solver."""
        if du.get_world_size() == 1:
            return {name: nets[name] for name in solvers}
        return {
            name: DistributedDataParallel(
                nets[name],
                find_unused_parameters=self._find_unused or bool(solver.thaw_steps),
                gradient_as_bucket_view=True,
                **_LEAVE_BUFFERS_ALONE,
            )
            for name, solver in solvers.items()
        }

    def accumulating(self, wrapped: nn.Module) -> AbstractContextManager[None]:
        """For each part of a batch but the last."""
        is_ddp = isinstance(wrapped, DistributedDataParallel)
        return wrapped.no_sync() if is_ddp else contextlib.nullcontext()  # type: ignore[operator]

    def backward(self, loss: Tensor, parameters: list[nn.Parameter]) -> None:
        waiting.backward(loss, parameters)

    @contextlib.contextmanager
    def whole(self, nets: Nets, to_change: bool = False) -> Iterator[Nets]:
        """Give networks that a rank can run, or load weights into, on its own. A collective."""
        yield nets

    def weights(self, net: nn.Module) -> dict[str, Tensor]:
        """Return the whole state dict, to the master at least. A collective if `is_sharded`."""
        return net.state_dict()
