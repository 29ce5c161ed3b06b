"""torch's synced batch norm inside slowvid's layers, to time it against slowvid's own.

torch implements its five operators only for CUDA. The CPU versions here are slow, and serve to run
torch's code, with its collectives and its wait for the device, on a machine without a GPU.
"""

import functools

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.modules._functions import SyncBatchNorm

from benchmarks.gpu.candidates import layers_of
from slowvid.models.layers.norm import BatchNorm, _merge_moments


class _SyncedByTorch(BatchNorm):
    @torch._disable_dynamo
    def _forward_synced(self, x: Tensor) -> Tensor:
        """Do what `nn.SyncBatchNorm.forward` does in training, without its check for a GPU."""
        self.num_batches_tracked.add_(1)
        state = self.weight, self.bias, self.running_mean, self.running_var
        group, ranks = dist.group.WORLD, dist.get_world_size()
        return SyncBatchNorm.apply(x, *state, self.eps, self.momentum, group, ranks)


def synced_by_torch(net: nn.Module) -> None:
    """Let the network's batch norm layers use torch's code whenever they are synced."""
    _register_cpu_kernels()
    for norm in layers_of(net, lambda layer: type(layer) is BatchNorm):
        norm.__class__ = _SyncedByTorch


@functools.cache  # The cache keeps the library alive.
def _register_cpu_kernels() -> torch.library.Library:
    library = torch.library.Library("aten", "IMPL")
    library.impl("batch_norm_stats", _stats, "CPU")
    library.impl("batch_norm_gather_stats_with_counts", _gather_stats, "CPU")
    library.impl("batch_norm_elemt", _normalise, "CPU")
    library.impl("batch_norm_backward_reduce", _backward_sums, "CPU")
    library.impl("batch_norm_backward_elemt", _input_gradient, "CPU")
    return library


def _rows(x: Tensor) -> Tensor:
    """Turn N x C x ... into rows of C values, in float32 or wider."""
    return x.movedim(1, -1).flatten(0, -2).to(torch.promote_types(x.dtype, torch.float32))


def _shaped_like(x: Tensor, rows: Tensor) -> Tensor:
    return rows.view(x.movedim(1, -1).shape).movedim(-1, 1).to(x.dtype, copy=True)


def _stats(x, eps):
    variance, mean = torch.var_mean(_rows(x), 0, correction=0)
    return mean, (variance + eps).rsqrt()


def _gather_stats(x, means, inverse_stds, running_mean, running_var, momentum, eps, counts):
    mean, variance = _merge_moments(counts[:, None], means, inverse_stds**-2 - eps)
    running_mean.lerp_(mean, momentum)
    running_var.lerp_(variance * counts.sum() / (counts.sum() - 1), momentum)
    return mean, (variance + eps).rsqrt()


def _normalise(x, weight, bias, mean, inverse_std, eps):
    return _shaped_like(x, (_rows(x) - mean) * inverse_std * weight + bias)


def _backward_sums(gradient, x, mean, inverse_std, weight, *needs_gradients):
    total, centred_total = _rows(gradient).sum(0), (_rows(gradient) * (_rows(x) - mean)).sum(0)
    return total, centred_total, centred_total * inverse_std, total.clone()


def _input_gradient(gradient, x, mean, inverse_std, weight, total, centred_total, counts):
    correction = (total + (_rows(x) - mean) * inverse_std**2 * centred_total) / counts.sum()
    return _shaped_like(x, (_rows(gradient) - correction) * inverse_std * weight)
