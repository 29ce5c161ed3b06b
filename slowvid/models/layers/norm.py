"""One batch norm for every mode, so that a checkpoint does not depend on the mode."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from slowvid.models.conv import use_cpu_path
from slowvid.utils import distributed
from slowvid.utils.errors import UserError

Sync = int | Literal["machine", "world"]


class BatchNorm(nn.BatchNorm3d):
    """Batch norm of N x C x ... with any number of trailing dimensions, N x C included.

    `set_norm_mode` chooses whose statistics normalise a training batch. In every mode the running
    statistics are in the ordinary buffers, and eval mode uses them without any collective.
    """

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor
    # An instance has its own once they were chosen for it.
    splits = 1
    sync: Sync = 1
    frozen = False

    def __init__(self, num_features: int, eps: float = 1e-5, momentum: float | None = 0.1) -> None:
        super().__init__(num_features, eps, momentum)

    def forward(self, x: Tensor) -> Tensor:
        if self.training and self.splits > 1:
            return self._split(x)
        if self.training and self.sync != 1 and distributed.get_world_size() > 1:
            return self._synced(x)
        if self.num_features <= 8 and use_cpu_path(x) and x.dtype == self.weight.dtype:
            return self._narrow(x)
        return super().forward(x)

    def extra_repr(self) -> str:
        return f"{self.num_features}, splits={self.splits}, sync={self.sync}, frozen={self.frozen}"

    def _check_input_dim(self, x: Tensor) -> None:
        if x.dim() < 2:
            raise ValueError(f"Expected N x C x ..., not {x.dim()} dimensions.")

    def _narrow(self, x: Tensor) -> Tensor:
        """Plain batch norm on rows of many positions: torch's CPU kernel crawls on few channels."""
        count = x.numel() // self.num_features
        positions = math.gcd(count, 64 // self.num_features)
        if positions == 1:
            return super().forward(x)
        values = x.movedim(1, -1)
        rows = values.reshape(-1, positions * self.num_features)

        def fold(sums: Tensor) -> Tensor:
            by_position = sums.unflatten(-1, (positions, -1))
            return by_position.sum(-2, keepdim=True).expand_as(by_position).flatten(-2)

        weight, bias = self.weight.tile(positions), self.bias.tile(positions)
        if self.training:
            with torch.no_grad():
                mean = fold(rows.sum(0)) / count
                variance = fold((rows - mean).square_().sum(0)) / count
                own = slice(self.num_features)
                self._track(mean[own], variance[own] * (count / (count - 1)))
            y = _Normalise.apply(rows, weight, bias, mean, variance, count, self.eps, fold)
        else:
            statistics = self.running_mean.tile(positions), self.running_var.tile(positions)
            y = F.batch_norm(rows, *statistics, weight, bias, eps=self.eps)
        # An in-place ReLU on a view would cost more in backward than this copy.
        return y.view(values.shape).movedim(-1, 1).clone()

    def _split(self, x: Tensor) -> Tensor:
        """Normalise sample i with the samples that equal it modulo `splits`."""
        splits = self.splits
        if len(x) % splits:
            raise UserError(
                f"A batch of {len(x)} on one rank does not divide into {splits} batch norm "
                "splits. Change BN.NUM_SPLITS or TRAIN.BATCH_SIZE."
            )
        # Each split gets channels of its own, which stay last in memory.
        folded = x.movedim(1, -1).unflatten(0, (-1, splits)).movedim(1, -2).flatten(-2)
        means, variances = self.running_mean.repeat(splits), self.running_var.repeat(splits)
        weight, bias = self.weight.repeat(splits), self.bias.repeat(splits)
        y = F.batch_norm(folded.movedim(-1, 1), means, variances, weight, bias, True, 1.0, self.eps)
        count = x.numel() // (splits * self.num_features)
        mean, variance = _combine(
            means.new_full((splits, 1), count),
            means.view(splits, -1),
            variances.view(splits, -1) * ((count - 1) / count),
        )
        self._track(mean, variance * (splits * count / (splits * count - 1)))
        unfolded = y.movedim(1, -1).unflatten(-1, (splits, -1)).movedim(-2, 1).flatten(0, 1)
        return unfolded.movedim(-1, 1)

    @torch.compiler.disable
    def _synced(self, x: Tensor) -> Tensor:
        # Looked up on use: a module that held its process group could not be copied or pickled.
        if self.sync == "world":
            group = None
        else:
            group = distributed.get_local_group(None if self.sync == "machine" else self.sync)
        # torch's SyncBatchNorm would make the host wait for the GPU in every layer.
        with torch.no_grad():
            rows = distributed.all_gather([_moments(x.to(self.running_mean.dtype))], group)[0]
            counts, means, variances = rows.split([1, self.num_features, self.num_features], 1)
            mean, variance = _combine(counts, means, variances)
            count = counts.sum()
            self._track(mean, variance * (count / (count - 1).clamp(min=1)))

        def over_ranks(sums: Tensor) -> Tensor:
            return distributed.all_reduce([sums], op="sum", group=group)[0]

        return _Normalise.apply(
            x, self.weight, self.bias, mean, variance, count, self.eps, over_ranks
        )

    def _track(self, mean: Tensor, unbiased_variance: Tensor) -> None:
        self.num_batches_tracked.add_(1)
        share: Any = 1 / self.num_batches_tracked if self.momentum is None else self.momentum
        self.running_mean.lerp_(mean, share)
        self.running_var.lerp_(unbiased_variance, share)


def set_norm_mode(model: nn.Module, *, splits: int = 1, sync: Sync = 1) -> None:
    """Switch every batch norm under `model`, in place. The defaults give plain batch norm.

    `splits` divides each rank's batch into that many, normalised apart. `sync` joins the batches
    of that many neighbouring ranks of a machine, of the whole "machine" or of the "world". Every
    rank must set the same mode. torch's own batch norms become a `BatchNorm` where they need to.
    """
    if splits < 1 or (splits > 1 and sync != 1):
        raise ValueError(f"Cannot have {splits} splits with sync={sync!r}.")
    for norm in batch_norms(model):
        if (splits, sync) != (1, 1) and not isinstance(norm, BatchNorm):
            _adopt(norm)
        vars(norm).update(splits=splits, sync=sync)


def freeze_norms(model: nn.Module, frozen: bool = True) -> None:
    """Keep every batch norm under `model` in eval mode. Its scale and shift still learn."""
    for norm in batch_norms(model):
        if frozen and not norm.track_running_stats:
            raise UserError(f"{norm} keeps no statistics, so MODEL.FROZEN_BN cannot freeze it.")
        vars(norm).update(frozen=frozen, train=functools.partial(_train_unless_frozen, norm))
        norm.train(model.training)


def batch_norms(model: nn.Module) -> Iterator[_BatchNorm]:
    """Yield ours, torch's, and those that derive from either."""
    return (module for module in model.modules() if isinstance(module, _BatchNorm))


def _train_unless_frozen(norm: _BatchNorm, mode: bool = True) -> _BatchNorm:
    return type(norm).train(norm, mode and not norm.frozen)


def _adopt(norm: _BatchNorm) -> None:
    """Change its class alone, so that optimizers and DDP keep their parameters."""
    is_plain = type(norm) in (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
    if not is_plain or norm.bias is None or not norm.track_running_stats:
        raise UserError(
            f"{norm} cannot be split or synced, as BN.NORM_TYPE, multigrid's long cycle and MoCo "
            "on one rank ask. Use slowvid.models.BatchNorm, or torch's with its default options."
        )
    norm.__class__ = BatchNorm


def _moments(x: Tensor) -> Tensor:
    """Return 1 x (1 + 2C): the count of values in a channel, the means, the biased variances."""
    if x.numel() == 0:
        return x.new_zeros(1, 1 + 2 * x.shape[1])
    variance, mean = torch.var_mean(x, [0, *range(2, x.dim())], correction=0)
    return torch.cat([mean.new_full((1,), x.numel() // x.shape[1]), mean, variance])[None]


def _combine(counts: Tensor, means: Tensor, variances: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and biased variance of a union of parts, given a row for each part.

    Squares are taken about the mean, as E[x^2] - E[x]^2 cancels in float32.
    """
    shares = counts / counts.sum()
    mean = (shares * means).sum(0)
    return mean, (shares * (variances + (means - mean) ** 2)).sum(0)


class _Normalise(torch.autograd.Function):
    """Normalise by statistics of `count` values, of which `x` holds a part.

    `total` turns sums over this part into sums over all parts. Like torch's batch norm, this keeps
    only its input for backward.
    """

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        mean: Tensor,
        variance: Tensor,
        count: Tensor | int,
        eps: float,
        total: Callable[[Tensor], Tensor],
    ) -> Tensor:
        ctx.save_for_backward(x, weight, mean, variance)
        ctx.count, ctx.eps, ctx.total = count, eps, total
        return F.batch_norm(x, mean, variance, weight, bias, eps=eps)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, mean, variance = ctx.saved_tensors
        inverse_std = (variance + ctx.eps).rsqrt()
        # The parameters get this part's share alone: over ranks, DDP joins the shares.
        of_weight, of_bias = torch.zeros_like(weight), torch.zeros_like(weight)
        if x.numel():
            _, of_weight, of_bias = torch.ops.aten.native_batch_norm_backward(
                gradient, x, weight, None, None, mean, inverse_std, True, 0.0, [False, True, True]
            )
        scale = weight * inverse_std
        slope, offset = ctx.total(torch.stack([of_weight, of_bias])) * (-scale / ctx.count)
        # scale * (gradient - mean(gradient) - normalised * mean(gradient * normalised))
        of_x = F.batch_norm(x.to(mean.dtype), mean, variance, slope, offset, eps=ctx.eps)
        of_x.addcmul_(gradient, scale.view(-1, *[1] * (x.dim() - 2)))
        return of_x.to(x.dtype), of_weight, of_bias, None, None, None, None, None
