"""Sharding the main network's weights, gradients and optimizer state over ranks, with FSDP2."""

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.utils._pytree import tree_map_only

from slowvid.engine.step.parallel import DDPStrategy
from slowvid.models.precision import Precision
from slowvid.solver.solver import Solver
from slowvid.tasks import Nets
from slowvid.utils import distributed as du
from slowvid.utils.distributed import waiting
from slowvid.utils.errors import UserError, some_of
from slowvid.utils.tensors import full_tensor, laid_out_like

_CONTAINERS = (nn.ModuleList, nn.ModuleDict, nn.Sequential)


class FSDPStrategy(DDPStrategy):
    """Each rank holds a shard of the main network. Other networks stay whole, and are not trained.

    Gradients are reduced after every micro-batch, or each rank would have to hold them unsharded.

    Args:
        precision: The device and the autocast dtype.
        within_machines: Shard within each machine, and replicate across machines (HSDP).
    """

    is_sharded = True

    def __init__(self, precision: Precision, within_machines: bool) -> None:
        # FSDP2 takes contiguous weights only.
        super().__init__(dataclasses.replace(precision, channels_last=False))
        self._mesh = _mesh(precision.device, within_machines)
        #: For each sharded network, a plain copy whose parameters are empty outside `unsharded`.
        self._empty_copies: dict[nn.Module, nn.Module] = {}

    def place(self, net: nn.Module, is_main: bool) -> None:
        if is_main:
            self._shard(net)
        super().place(net, is_main)

    def wrap(self, nets: Nets, solvers: Mapping[str, Solver]) -> Nets:
        main = next(iter(nets))
        if others := [name for name in solvers if name != main]:
            raise UserError(
                f"FSDP trains a task's main network alone, and this task trains {some_of(others)} "
                "too. Set DIST_STRATEGY ddp."
            )
        for name, parameter in solvers[main].named_parameters().items():
            if parameter.dim() == 0:  # A scalar is an error only once it gets a gradient.
                parameter.register_hook(functools.partial(_refuse_scalar, name))
        return {main: nets[main]}

    def backward(self, loss: Tensor, parameters: list[nn.Parameter]) -> None:
        waiting.backward(loss, None)  # The graph holds gathered copies, not these parameters.

    @contextlib.contextmanager
    def unsharded(self, nets: Nets, write_back: bool = False) -> Iterator[Nets]:
        """All-gather the weights into plain copies of the networks. All ranks must call this.

        A sharded forward pass is a collective, but ranks take unequal steps in evaluation.
        """
        copies = {name: self._empty_copies.get(net, net) for name, net in nets.items()}
        parameter_pairs: list[tuple[nn.Parameter, nn.Parameter]] = []
        for name, net in nets.items():
            if net in self._empty_copies:
                parameter_pairs += zip(net.parameters(), copies[name].parameters(), strict=True)
        for shard, gathered in parameter_pairs:
            gathered.data = full_tensor(shard.detach())
        for net in self._empty_copies.keys() & nets.values():
            _copy_attributes(net, self._empty_copies[net])
        yield copies
        for shard, gathered in parameter_pairs:
            if write_back:
                shard.detach().copy_(laid_out_like(shard, gathered.data))
            gathered.data = gathered.data.new_empty(0)

    def weights(self, net: nn.Module) -> dict[str, Tensor]:
        state_dict = {}
        for name, shard in net.state_dict().items():
            gathered = full_tensor(shard)  # Every rank takes part in this all-gather.
            if du.is_master():
                state_dict[name] = gathered.cpu()
        return state_dict

    def _shard(self, net: nn.Module) -> None:
        device = self.precision.device
        # Start from the master's weights, as DDP does.
        for tensor in (*net.parameters(), *net.buffers()):
            on_device = tensor.detach().to(device)
            du.broadcast([on_device])
            tensor.detach().copy_(on_device)
        self._empty_copies[net] = _empty_copy(net, device)
        scalars = {parameter for parameter in net.parameters() if parameter.dim() == 0}
        for module in net.modules():
            if isinstance(module, nn.RNNBase):  # cuDNN would move the weights out of FSDP's reach.
                module.flatten_parameters = _do_nothing  # type: ignore[method-assign]
        net.register_forward_hook(_without_views)
        for block in _blocks(net):
            block.register_forward_hook(_without_views)
            fully_shard(block, mesh=self._mesh, ignored_params=scalars)
        fully_shard(net, mesh=self._mesh, ignored_params=scalars, reshard_after_forward=True)


def _mesh(device: torch.device, within_machines: bool) -> DeviceMesh:
    """Build the device mesh from the job's process groups, which have the job's timeout."""
    all_ranks: Any = dist.group.WORLD
    if not within_machines or du.get_local_size() == du.get_world_size():
        return DeviceMesh.from_group(all_ranks, device.type)
    groups: Any = [du.get_group_across_machines(), du.get_local_group()]
    ranks = torch.arange(du.get_world_size()).view(-1, du.get_local_size())
    return DeviceMesh.from_group(groups, device.type, ranks, mesh_dim_names=("machine", "rank"))


def _blocks(module: nn.Module) -> Iterator[nn.Module]:
    """Yield the units that FSDP gathers at once: the outermost container entries with layers."""
    for child in module.children():
        has_layers = any(list(layer.parameters()) for layer in child.children())
        if has_layers and isinstance(module, _CONTAINERS) and not isinstance(child, _CONTAINERS):
            yield child
        else:
            yield from _blocks(child)


def _empty_copy(net: nn.Module, device: torch.device) -> nn.Module:
    """Return a copy of `net` that has empty parameters, and shares the buffers of `net`."""
    # `deepcopy` puts these objects in place of the objects with these ids.
    memo: dict[int, Any] = {id(module._buffers): module._buffers for module in net.modules()}
    for parameter in net.parameters():
        empty = parameter.new_empty(0, device=device)
        memo[id(parameter)] = nn.Parameter(empty, requires_grad=False)
    return copy.deepcopy(net, memo)


def _copy_attributes(net: nn.Module, net_copy: nn.Module) -> None:
    """Update the copy's plain attributes, such as a temperature, which a task may have changed."""
    originals = [*net.modules(), *net.parameters()]
    copies = [*net_copy.modules(), *net_copy.parameters()]
    # With this memo, an attribute that refers to a module or parameter will refer to its copy.
    memo: dict[int, Any] = dict(zip(map(id, originals), copies, strict=True))
    for module, module_copy in zip(net.modules(), net_copy.modules(), strict=True):
        for name, value in vars(module).items():
            if not name.startswith("_"):
                is_shared = isinstance(value, Tensor)
                vars(module_copy)[name] = value if is_shared else copy.deepcopy(value, memo)


def _do_nothing() -> None:
    pass


def _without_views(block: nn.Module, inputs: Any, output: Any) -> Any:
    """Clone outputs that are views, as an in-place operation would remove FSDP's backward hook."""

    def clone_if_view(tensor: Tensor) -> Tensor:
        return tensor if tensor._base is None else tensor.clone()

    return tree_map_only(Tensor, clone_if_view, output)


def _refuse_scalar(name: str, gradient: Tensor) -> None:
    raise UserError(
        f"FSDP cannot train {name}, which has no dimensions. Give it the shape (1,), list it in "
        "SOLVER.FREEZE, or set DIST_STRATEGY ddp."
    )
