"""Ranks and collectives. Everything here also works in one process, without a process group."""

import os
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, Literal, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from slowvid.utils.distributed.failures import FailureMonitor
from slowvid.utils.distributed.waiting import for_other_ranks
from slowvid.utils.errors import UserError

__all__ = [
    "all_gather",
    "all_gather_unaligned",
    "all_gather_with_grad",
    "all_reduce",
    "all_reduce_with_grad",
    "barrier",
    "broadcast",
    "get_local_group",
    "get_local_rank",
    "get_local_size",
    "get_rank",
    "get_world_size",
    "is_master",
    "on_master",
]

T = TypeVar("T")
Group = dist.ProcessGroup | None

_REDUCTIONS = {"mean": dist.ReduceOp.SUM, "sum": dist.ReduceOp.SUM, "max": dist.ReduceOp.MAX}
_local_groups: dict[int, Group] = {}
_timeout: timedelta | None = None
_monitor = FailureMonitor()


def init(backend: str, store: dist.Store, rank: int, world_size: int, seconds: float) -> None:
    """Join the job. The timeout holds for every collective, in local groups too."""
    global _timeout, _monitor
    _timeout = timedelta(seconds=seconds)
    dist.init_process_group(
        backend, store=store, rank=rank, world_size=world_size, timeout=_timeout
    )
    try:
        host_group: Any = dist.new_group(backend="gloo", timeout=_timeout)
    except RuntimeError as error:
        raise UserError(
            f"The ranks cannot connect over gloo: {str(error).splitlines()[0]}\nOn each machine, "
            "set GLOO_SOCKET_IFNAME to the network interface that reaches the others, such as eth0."
        ) from None
    _monitor = FailureMonitor(host_group)
    _monitor.device_groups.append(dist.group.WORLD)


def failure_monitor() -> FailureMonitor:
    return _monitor


def check_in(values: Sequence[int] = ()) -> list[int]:
    """Wait for all ranks, but not for the GPU, and return each value's maximum over the ranks.

    Raises `RankFailed` if a rank has had an error. An NCCL collective would wait for it in vain.
    """
    with for_other_ranks():
        return _monitor.check_in(values)


def get_world_size(group: Group = None) -> int:
    return dist.get_world_size(group) if dist.is_initialized() else 1


def get_rank(group: Group = None) -> int:
    return dist.get_rank(group) if dist.is_initialized() else 0


def is_master() -> bool:
    return get_rank() == 0


def get_local_size() -> int:
    """Return the number of ranks on this machine."""
    if not dist.is_initialized():
        return 1
    return int(os.environ.get("LOCAL_WORLD_SIZE", get_world_size()))


def get_local_rank() -> int:
    return get_rank() % get_local_size()


def get_local_group(size: int | None = None) -> Group:
    """Return this rank's group of `size` neighbours on one machine (default: all of them).

    The first call for a size is a collective: every rank must make it.
    """
    size = size or get_local_size()
    if get_local_size() % size:
        raise ValueError(f"Groups of {size} do not divide a machine's {get_local_size()} ranks.")
    if size == get_world_size():
        return None
    if size not in _local_groups:
        _local_groups[size], _ = dist.new_subgroups(size, timeout=_timeout)
        _monitor.device_groups.append(_local_groups[size])
    return _local_groups[size]


def get_group_across_machines() -> Group:
    """Return the ranks that have this rank's place on their machine. A collective."""
    size = get_local_size()
    ranks = [list(range(place, get_world_size(), size)) for place in range(size)]
    own: Any = dist.new_subgroups_by_enumeration(ranks, timeout=_timeout)[0]
    _monitor.device_groups.append(own)
    return own


def destroy() -> None:
    """Leave the job."""
    global _monitor
    _monitor = FailureMonitor()
    _local_groups.clear()
    if dist.is_initialized():
        dist.destroy_process_group()


def barrier() -> None:
    if get_world_size() > 1:
        check_in()
        device_ids = [torch.cuda.current_device()] if dist.get_backend() == "nccl" else None
        with for_other_ranks():
            dist.barrier(device_ids=device_ids)


def all_gather(tensors: Sequence[Tensor], group: Group = None) -> list[Tensor]:
    """Join each tensor with the other ranks' along dimension 0, in rank order, without gradient.

    Shapes must be equal on all ranks. A scalar counts as one row.
    """
    joined = []
    for tensor in tensors:
        parts = [torch.atleast_1d(tensor.detach()).contiguous()]
        if get_world_size(group) > 1:
            mine = parts[0]
            parts = [torch.empty_like(mine) for _ in range(get_world_size(group))]
            with for_other_ranks():
                dist.all_gather(parts, mine, group=group)
        joined.append(torch.cat(parts))
    return joined


def all_gather_unaligned(data: T, group: Group = None) -> list[T]:
    """Return every rank's `data` in rank order: any picklable value, of any size."""
    if get_world_size(group) == 1:
        return [data]
    if group is None:
        check_in()
    gathered: list[Any] = [None] * get_world_size(group)
    with for_other_ranks():
        dist.all_gather_object(gathered, data, group=group)
    return gathered


def all_reduce(
    tensors: Sequence[Tensor],
    average: bool = True,
    *,
    op: Literal["mean", "sum", "max"] | None = None,
    group: Group = None,
) -> list[Tensor]:
    """Reduce each tensor over ranks, in place, and return them.

    `op` defaults to the mean, or to the sum if `average` is false, as in PySlowFast.
    """
    op = op or ("mean" if average else "sum")
    if op not in _REDUCTIONS:
        raise ValueError(f"op must be one of {list(_REDUCTIONS)}, not {op!r}.")
    if op == "mean" and not all(tensor.is_floating_point() for tensor in tensors):
        raise ValueError("The mean of integer tensors cannot be taken in place; use op='sum'.")
    if get_world_size(group) > 1:
        for tensor in tensors:
            with for_other_ranks():
                dist.all_reduce(tensor, _REDUCTIONS[op], group=group)
            if op == "mean":
                tensor.div_(get_world_size(group))
    return list(tensors)


def broadcast(tensors: Sequence[Tensor]) -> None:
    """Overwrite each tensor with the master's."""
    if get_world_size() > 1:
        for tensor in tensors:
            dense = tensor.detach().contiguous()
            with for_other_ranks():
                dist.broadcast(dense, src=0)
            tensor.detach().copy_(dense)


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, group: Group) -> Tensor:
        ctx.group = group
        return all_reduce([tensor.contiguous().clone()], op="sum", group=group)[0]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _SumOverRanks.apply(gradient, ctx.group), None


class _JoinOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, group: Group) -> Tensor:
        ctx.group = group
        return all_gather([tensor], group)[0]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        total = _SumOverRanks.apply(gradient, ctx.group)
        return total.chunk(get_world_size(ctx.group))[get_rank(ctx.group)], None


def all_reduce_with_grad(tensor: Tensor, group: Group = None) -> Tensor:
    """Return the sum over ranks. Each rank's input gets the gradient of all ranks' losses."""
    return _SumOverRanks.apply(tensor, group)


def all_gather_with_grad(tensor: Tensor, group: Group = None) -> Tensor:
    """Join equal shapes along dimension 0. Each part gets the gradient of all ranks' losses."""
    return _JoinOverRanks.apply(torch.atleast_1d(tensor), group)


def on_master(function: Callable[[], T]) -> T:
    """Call `function` on the master alone, and give every rank its result or its `UserError`."""
    outcome: list[Any] = [None]
    if is_master():
        try:
            outcome[0] = function()
        except UserError as error:
            outcome[0] = error
    if get_world_size() > 1:
        check_in()
        with for_other_ranks():
            dist.broadcast_object_list(outcome, src=0)
    if isinstance(outcome[0], UserError):
        raise outcome[0]
    return outcome[0]
