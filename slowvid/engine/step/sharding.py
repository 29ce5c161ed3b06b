"""Dividing the main network's weights, gradients and optimizer state among ranks, with FSDP2."""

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
    """Every part of a batch shares its gradient at once: to wait, a rank would hold all of it."""

    is_sharded = True

    def __init__(self, precision: Precision, within_machines: bool) -> None:
        # FSDP2 takes contiguous weights only.
        super().__init__(dataclasses.replace(precision, channels_last=False))
        self._mesh = _mesh(precision.device, within_machines)
        self._hollow_copies: dict[nn.Module, nn.Module] = {}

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
            if parameter.dim() == 0:  # Published networks have some that training never uses.
                parameter.register_hook(functools.partial(_refuse_scalar, name))
        return {main: nets[main]}

    def backward(self, loss: Tensor, parameters: list[nn.Parameter]) -> None:
        waiting.backward(loss, None)  # The graph holds gathered copies, not these parameters.

    @contextlib.contextmanager
    def whole(self, nets: Nets, to_change: bool = False) -> Iterator[Nets]:
        """A sharded forward pass is a collective, and ranks take unequal steps in evaluation."""
        copies = {name: self._hollow_copies.get(net, net) for name, net in nets.items()}
        pairs = [
            pair
            for name, net in nets.items()
            if copies[name] is not net
            for pair in zip(net.parameters(), copies[name].parameters(), strict=True)
        ]
        for part, gathered in pairs:
            gathered.data = full_tensor(part.detach())
        for net in self._hollow_copies.keys() & nets.values():
            _copy_attributes(net, self._hollow_copies[net])
        yield copies
        for part, gathered in pairs:
            if to_change:
                part.detach().copy_(laid_out_like(part, gathered.data))
            gathered.data = gathered.data.new_empty(0)

    def weights(self, net: nn.Module) -> dict[str, Tensor]:
        gathered = ((name, full_tensor(part)) for name, part in net.state_dict().items())
        return {name: tensor.cpu() for name, tensor in gathered if du.is_master()}

    def _shard(self, net: nn.Module) -> None:
        device = self.precision.device
        for tensor in (*net.parameters(), *net.buffers()):  # As DDP does.
            du.broadcast([masters := tensor.detach().to(device)])
            tensor.detach().copy_(masters)
        self._hollow_copies[net] = _hollow_copy(net, device)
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
    """It is made of our own groups, which have the job's timeout."""
    everyone: Any = dist.group.WORLD
    if not within_machines or du.get_local_size() == du.get_world_size():
        return DeviceMesh.from_group(everyone, device.type)
    groups: Any = [du.get_group_across_machines(), du.get_local_group()]
    ranks = torch.arange(du.get_world_size()).view(-1, du.get_local_size())
    return DeviceMesh.from_group(groups, device.type, ranks, mesh_dim_names=("machine", "rank"))


def _blocks(module: nn.Module) -> Iterator[nn.Module]:
    """Yield what is gathered as one: the outermost entries of containers that have layers."""
    for child in module.children():
        has_layers = any(list(layer.parameters()) for layer in child.children())
        if has_layers and isinstance(module, _CONTAINERS) and not isinstance(child, _CONTAINERS):
            yield child
        else:
            yield from _blocks(child)


def _hollow_copy(net: nn.Module, device: torch.device) -> nn.Module:
    """Its parameters are empty, and its buffers are the network's own."""
    shared: dict[int, Any] = {id(it._buffers): it._buffers for it in net.modules()}
    for parameter in net.parameters():
        shared[id(parameter)] = nn.Parameter(parameter.new_empty(0, device=device), False)
    return copy.deepcopy(net, shared)


def _copy_attributes(net: nn.Module, hollow: nn.Module) -> None:
    """A task may have changed some since the copy was made, such as a temperature."""
    originals, copies = ([*it.modules(), *it.parameters()] for it in (net, hollow))
    known: dict[int, Any] = dict(zip(map(id, originals), copies, strict=True))
    for module, twin in zip(net.modules(), hollow.modules(), strict=True):
        for name, value in vars(module).items():
            if not name.startswith("_"):
                is_shared = isinstance(value, Tensor)
                vars(twin)[name] = value if is_shared else copy.deepcopy(value, known)


def _do_nothing() -> None:
    pass


def _without_views(block: nn.Module, inputs: Any, output: Any) -> Any:
    """A later operation in place would take FSDP's hook off a view, and so spoil gradients."""
    return tree_map_only(Tensor, lambda it: it if it._base is None else it.clone(), output)


def _refuse_scalar(name: str, gradient: Tensor) -> None:
    raise UserError(
        f"FSDP cannot train {name}, which has no dimensions. Give it the shape (1,), list it in "
        "SOLVER.FREEZE, or set DIST_STRATEGY ddp."
    )
