"""Ranks and collectives, under PySlowFast's names. Import this module as `du`.

A rank is one of a job's processes, and the master is rank 0. A collective is a call that all ranks
must make, in the same order. Everything here also works in one process, without a process group.
"""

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
    """Create the job's process groups. Every collective will time out after `seconds`."""
    global _timeout, _monitor
    _timeout = timedelta(seconds=seconds)
    try:
        dist.init_process_group(
            backend, store=store, rank=rank, world_size=world_size, timeout=_timeout
        )
        host_group: Any = dist.new_group(backend="gloo", timeout=_timeout)
    except RuntimeError as error:
        if "gloo" not in str(error).lower():
            raise
        raise UserError(
            f"The ranks cannot connect over gloo: {str(error).splitlines()[0]}\nOn each machine, "
            "set GLOO_SOCKET_IFNAME to the network interface that reaches the others, such as eth0."
        ) from None
    _monitor = FailureMonitor(host_group)
    _monitor.device_groups.append(dist.group.WORLD)


def failure_monitor() -> FailureMonitor:
    """Return the object that holds what this rank knows of failures in the job."""
    return _monitor


def all_reduce_flags(flags: Sequence[int]) -> list[int]:
    """Return the maximum over the ranks of each of up to three integers.

    This runs over gloo on the CPU, so it waits for all ranks, but not for the GPU.

    Raises:
        RankFailed: If another rank has had an error.
    """
    with for_other_ranks():
        return _monitor.all_reduce_flags(flags)


def raise_if_any_rank_failed() -> None:
    """Wait for all ranks, but not for the GPU, and raise `RankFailed` if a rank has had an error.

    Call this before NCCL collectives, which would wait for a failed rank until they time out.
    """
    all_reduce_flags([])


def get_world_size(group: Group = None) -> int:
    """Return the number of ranks in `group`, or by default in the whole job."""
    return dist.get_world_size(group) if dist.is_initialized() else 1


def get_rank(group: Group = None) -> int:
    """Return this process's rank in `group`, or by default in the whole job."""
    return dist.get_rank(group) if dist.is_initialized() else 0


def is_master() -> bool:
    """Tell whether this process is rank 0, which writes the logs and checkpoints."""
    return get_rank() == 0


def get_local_size() -> int:
    """Return the number of ranks on this machine."""
    if not dist.is_initialized():
        return 1
    return int(os.environ.get("LOCAL_WORLD_SIZE", get_world_size()))


def get_local_rank() -> int:
    """Return this process's index among the ranks on its machine."""
    return get_rank() % get_local_size()


def get_local_group(size: int | None = None) -> Group:
    """Return the process group of this rank and its neighbours on the same machine.

    All ranks must make the first call for each `size`, which creates the groups.

    Args:
        size: The number of ranks in each group. The default is all ranks of a machine.

    Returns:
        The group, or None, which stands for the default group, if it would hold the whole job.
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
    """Return the group of the ranks with this local rank. All ranks must call this."""
    size = get_local_size()
    ranks = [list(range(local_rank, get_world_size(), size)) for local_rank in range(size)]
    group: Any = dist.new_subgroups_by_enumeration(ranks, timeout=_timeout)[0]
    _monitor.device_groups.append(group)
    return group


def destroy() -> None:
    """Destroy the job's process groups."""
    global _monitor
    _monitor = FailureMonitor()
    _local_groups.clear()
    if dist.is_initialized():
        dist.destroy_process_group()


def barrier() -> None:
    """Wait until all ranks have reached this call."""
    if get_world_size() > 1:
        raise_if_any_rank_failed()
        device_ids = [torch.cuda.current_device()] if dist.get_backend() == "nccl" else None
        with for_other_ranks():
            dist.barrier(device_ids=device_ids)


def all_gather(tensors: Sequence[Tensor], group: Group = None) -> list[Tensor]:
    """Concatenate each tensor with the other ranks' tensors, in rank order and without gradient.

    Args:
        tensors: Each has a shape `(N, ...)` that is the same on all ranks. A scalar has N = 1.
        group: The ranks that take part. The default is all ranks.

    Returns:
        For each input, a tensor of shape `(world_size * N, ...)`.
    """
    results = []
    for tensor in tensors:
        local = torch.atleast_1d(tensor.detach()).contiguous()
        by_rank = [local]
        if get_world_size(group) > 1:
            by_rank = [torch.empty_like(local) for _ in range(get_world_size(group))]
            with for_other_ranks():
                dist.all_gather(by_rank, local, group=group)
        results.append(torch.cat(by_rank))
    return results


def all_gather_unaligned(data: T, group: Group = None) -> list[T]:
    """Gather a Python object from every rank.

    Args:
        data: Any picklable value. Its size may differ between ranks.
        group: The ranks that take part. The default is all ranks.

    Returns:
        Each rank's `data`, in rank order.
    """
    if get_world_size(group) == 1:
        return [data]
    if group is None:
        raise_if_any_rank_failed()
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
    """Reduce each tensor over the ranks, in place.

    Args:
        tensors: Each has the same shape on all ranks.
        average: Take the mean if true, and the sum if false, as in PySlowFast.
        op: The reduction. If given, it overrides `average`.
        group: The ranks that take part. The default is all ranks.

    Returns:
        The same tensors, which now hold the result.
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
    """Overwrite tensors in place with the master's values.

    Args:
        tensors: Each has the same shape on all ranks.
    """
    if get_world_size() > 1:
        for tensor in tensors:
            dense = tensor.detach().contiguous()
            with for_other_ranks():
                dist.broadcast(dense, src=0)
            tensor.detach().copy_(dense)


class _SumOverRanks(torch.autograd.Function):
    """A differentiable all-reduce. Its backward pass sums the ranks' gradients."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, group: Group) -> Tensor:
        ctx.group = group
        return all_reduce([tensor.contiguous().clone()], op="sum", group=group)[0]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _SumOverRanks.apply(gradient, ctx.group), None


class _GatherOverRanks(torch.autograd.Function):
    """A differentiable all-gather. Each rank gets its own rows of the summed gradients."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, group: Group) -> Tensor:
        ctx.group = group
        return all_gather([tensor], group)[0]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        total = _SumOverRanks.apply(gradient, ctx.group)
        return total.chunk(get_world_size(ctx.group))[get_rank(ctx.group)], None


def all_reduce_with_grad(tensor: Tensor, group: Group = None) -> Tensor:
    """Sum a tensor over the ranks. Each rank's input gets the gradient of all ranks' losses.

    Args:
        tensor: Has the same shape on all ranks.
        group: The ranks that take part. The default is all ranks.

    Returns:
        The sum, as a new tensor of the same shape.
    """
    return _SumOverRanks.apply(tensor, group)


def all_gather_with_grad(tensor: Tensor, group: Group = None) -> Tensor:
    """Concatenate the ranks' tensors. Each rank's input gets the gradient of all ranks' losses.

    Args:
        tensor: Has a shape `(N, ...)` that is the same on all ranks. A scalar has N = 1.
        group: The ranks that take part. The default is all ranks.

    Returns:
        A tensor of shape `(world_size * N, ...)`, in rank order.
    """
    return _GatherOverRanks.apply(torch.atleast_1d(tensor), group)


def on_master(function: Callable[[], T]) -> T:
    """Call a function on the master alone, and share the outcome. All ranks must call this.

    Args:
        function: Takes no arguments. If it raises a `UserError`, every rank raises that error.

    Returns:
        The function's result, which must be picklable, on every rank.
    """
    outcome: list[Any] = [None]
    if is_master():
        try:
            outcome[0] = function()
        except UserError as error:
            outcome[0] = error
    if get_world_size() > 1:
        raise_if_any_rank_failed()
        with for_other_ranks():
            dist.broadcast_object_list(outcome, src=0)
    if isinstance(outcome[0], UserError):
        raise outcome[0]
    return outcome[0]
