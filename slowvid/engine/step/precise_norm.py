"""Recomputing batch norm statistics with fixed weights, over the batches of all ranks."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from slowvid.models.precision import Precision
from slowvid.tasks import Nets, Task
from slowvid.tasks.base import turns_of
from slowvid.utils import distributed as du
from slowvid.utils.clock import Clock
from slowvid.utils.tensors import BufferSnapshot
from slowvid.utils.types import Batch


@dataclass
class _NoBackward:
    clock: Clock

    def backward(self, loss: Tensor, net: str | None = None) -> None:
        pass


@torch.no_grad()
def update_norm_statistics(
    task: Task, nets: Nets, batches: Iterable[Batch], clock: Clock, precision: Precision
) -> None:
    """Give each training-mode norm the mean and variance of all its inputs, and change no more.

    fvcore's routine sees one rank only, which is why this is not a call to it.
    """
    sums: dict[nn.Module, Tensor] = {}  # 3 x channels: count, sum, sum of squares.

    def observe(norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if norm.training:
            x = inputs[0].float()
            variance, mean = torch.var_mean(x, [0, *range(2, x.dim())], correction=0)
            variance, mean = variance.double(), mean.double()
            moments = torch.stack([torch.ones_like(mean), mean, variance + mean**2])
            sums[norm] = sums.get(norm, 0) + moments * (x.numel() // x.shape[1])

    modules = [module for net in nets.values() for module in net.modules()]
    norms = [m for m in modules if isinstance(m, _BatchNorm) and m.track_running_stats]
    snapshot = BufferSnapshot(nets.values())
    handles = [norm.register_forward_pre_hook(observe) for norm in norms]
    try:
        # Compiled code would not see the hooks.
        with torch.compiler.set_stance("force_eager"), precision.autocast():
            task.before_step(nets, clock)
            for batch in batches:
                list(turns_of(task, nets, batch, _NoBackward(clock)))
    finally:
        for handle in handles:
            handle.remove()
        snapshot.restore()
    seen = [norm for norm in norms if norm in sums]
    du.all_reduce([sums[norm] for norm in seen], op="sum")
    for norm in seen:
        _, mean, mean_square = sums[norm] / sums[norm][0]
        norm.get_buffer("running_mean").copy_(mean)
        norm.get_buffer("running_var").copy_((mean_square - mean**2).clamp_min(0))
