"""Precise batch norm: recomputing running statistics with fixed weights, over all ranks."""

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
    """Stands in for the engine in a task's `train_step`, so that only forward passes run."""

    clock: Clock

    def backward(self, loss: Tensor, net: str | None = None) -> None:
        pass


@torch.no_grad()
def update_norm_statistics(
    task: Task, nets: Nets, batches: Iterable[Batch], clock: Clock, precision: Precision
) -> None:
    """Set each training-mode batch norm's running statistics to those of its inputs in `batches`.

    Nothing else changes. All ranks must call this; fvcore's `update_bn_stats` sees only one rank.
    """
    # For each norm, a (3, channels) tensor: the count, the sum and the sum of squares.
    sums: dict[nn.Module, Tensor] = {}

    def observe(norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if norm.training:
            x = inputs[0].float()
            variance, mean = torch.var_mean(x, [0, *range(2, x.dim())], correction=0)
            variance, mean = variance.double(), mean.double()
            moments = torch.stack([torch.ones_like(mean), mean, variance + mean**2])
            sums[norm] = sums.get(norm, 0) + moments * (x.numel() // x.shape[1])

    modules = [module for net in nets.values() for module in net.modules()]
    norms = [module for module in modules if isinstance(module, _BatchNorm)]
    norms = [norm for norm in norms if norm.track_running_stats]
    snapshot = BufferSnapshot(nets.values())
    handles = [norm.register_forward_pre_hook(observe) for norm in norms]
    try:
        # Compiled code would not see the hooks.
        with torch.compiler.set_stance("force_eager"), precision.autocast():
            task.before_step(nets, clock)
            for batch in batches:
                for _ in turns_of(task, nets, batch, _NoBackward(clock)):
                    pass  # Run `train_step` to its end.
    finally:
        for handle in handles:
            handle.remove()
        snapshot.restore()
    used_norms = [norm for norm in norms if norm in sums]
    du.all_reduce([sums[norm] for norm in used_norms], op="sum")
    for norm in used_norms:
        _, mean, mean_square = sums[norm] / sums[norm][0]
        norm.get_buffer("running_mean").copy_(mean)
        norm.get_buffer("running_var").copy_((mean_square - mean**2).clamp_min(0))
