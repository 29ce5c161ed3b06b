"""Batch norm that can be plain, split into sub-batches, synchronised across ranks, or frozen.

One class implements every mode, so a checkpoint does not depend on the mode it was trained in.
"""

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

#: Which ranks share batch statistics: groups of this many ranks, all ranks of a node, or all ranks.
Sync = int | Literal["machine", "world"]


class BatchNorm(nn.BatchNorm3d):
    """Batch norm for N x C x ..., with any number of trailing dimensions, including none.

    The layer replaces `nn.BatchNorm1d`, `2d`, `3d` and `nn.SyncBatchNorm`, and has their state
    dict. `set_norm_mode` chooses which samples share statistics in training. In every mode, the
    running statistics are in the usual buffers, and eval mode needs no communication between ranks.

    Args:
        num_features: The number of channels, C.
        eps: Added to the variance, for numerical stability.
        momentum: The weight of a new batch in the running statistics. None gives a cumulative
            average.
    """

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor
    # Class-level defaults. `set_norm_mode` and `freeze_norms` set these on the instance.
    splits = 1
    sync: Sync = 1
    frozen = False

    def __init__(self, num_features: int, eps: float = 1e-5, momentum: float | None = 0.1) -> None:
        super().__init__(num_features, eps, momentum)

    def forward(self, x: Tensor) -> Tensor:
        """Normalise each channel.

        Args:
            x: N x C x ...

        Returns:
            A tensor of the same shape.
        """
        if self.training and self.splits > 1:
            return self._forward_split(x)
        if self.training and self.sync != 1 and distributed.get_world_size() > 1:
            return self._forward_synced(x)
        if self.num_features <= 8 and use_cpu_path(x) and x.dtype == self.weight.dtype:
            return self._forward_few_channels(x)
        return super().forward(x)

    def extra_repr(self) -> str:
        """Return the settings that `print(model)` shows for this layer."""
        return f"{self.num_features}, splits={self.splits}, sync={self.sync}, frozen={self.frozen}"

    def _check_input_dim(self, x: Tensor) -> None:
        if x.dim() < 2:
            raise ValueError(f"Expected N x C x ..., not {x.dim()} dimensions.")

    def _forward_few_channels(self, x: Tensor) -> Tensor:
        """Plain batch norm, rearranged because torch's CPU kernel is very slow on few channels.

        Several neighbouring positions are treated as further channels, and their sums are combined.
        """
        count = x.numel() // self.num_features
        positions = math.gcd(count, 64 // self.num_features)
        if positions == 1:
            return super().forward(x)
        values = x.movedim(1, -1)
        rows = values.reshape(-1, positions * self.num_features)

        def sum_over_positions(sums: Tensor) -> Tensor:
            by_position = sums.unflatten(-1, (positions, -1))
            return by_position.sum(-2, keepdim=True).expand_as(by_position).flatten(-2)

        weight, bias = self.weight.tile(positions), self.bias.tile(positions)
        if self.training:
            with torch.no_grad():
                mean = sum_over_positions(rows.sum(0)) / count
                variance = sum_over_positions((rows - mean).square_().sum(0)) / count
                first_position = slice(self.num_features)
                self._update_running_stats(
                    mean[first_position], variance[first_position] * (count / (count - 1))
                )
            y = _Normalise.apply(
                rows, weight, bias, mean, variance, count, self.eps, sum_over_positions
            )
        else:
            statistics = self.running_mean.tile(positions), self.running_var.tile(positions)
            y = F.batch_norm(rows, *statistics, weight, bias, eps=self.eps)
        # An in-place ReLU on a view would cost more in backward than this copy.
        return y.view(values.shape).movedim(-1, 1).clone()

    def _forward_split(self, x: Tensor) -> Tensor:
        """Normalise `splits` sub-batches separately. Sample i is in sub-batch i % `splits`."""
        splits = self.splits
        if len(x) % splits:
            raise UserError(
                f"A batch of {len(x)} on one rank does not divide into {splits} batch norm "
                "splits. Change BN.NUM_SPLITS or TRAIN.BATCH_SIZE."
            )
        # Fold the sub-batches into the channels, keeping the channels-last memory format.
        folded = x.movedim(1, -1).unflatten(0, (-1, splits)).movedim(1, -2).flatten(-2)
        means, variances = self.running_mean.repeat(splits), self.running_var.repeat(splits)
        weight, bias = self.weight.repeat(splits), self.bias.repeat(splits)
        # With a momentum of 1, this call writes each sub-batch's statistics to the two copies.
        y = F.batch_norm(
            folded.movedim(-1, 1),
            means,
            variances,
            weight,
            bias,
            training=True,
            momentum=1.0,
            eps=self.eps,
        )
        count = x.numel() // (splits * self.num_features)
        mean, variance = _merge_moments(
            means.new_full((splits, 1), count),
            means.view(splits, -1),
            variances.view(splits, -1) * ((count - 1) / count),
        )
        self._update_running_stats(mean, variance * (splits * count / (splits * count - 1)))
        unfolded = y.movedim(1, -1).unflatten(-1, (splits, -1)).movedim(-2, 1).flatten(0, 1)
        return unfolded.movedim(-1, 1)

    # This is `torch.compiler.disable`, without its import of over a second in every command.
    @torch._disable_dynamo
    def _forward_synced(self, x: Tensor) -> Tensor:
        """Normalise with the statistics of the batches of all ranks in the `sync` group."""
        # The group is looked up on each call, because a module that held a process group could not
        # be copied or pickled.
        if self.sync == "world":
            group = None
        elif self.sync == "machine":
            group = distributed.get_local_group(None)
        else:
            group = distributed.get_local_group(self.sync)
        # torch's SyncBatchNorm would make the host wait for the GPU in every layer.
        with torch.no_grad():
            rows = distributed.all_gather([_moments(x.to(self.running_mean.dtype))], group)[0]
            counts, means, variances = rows.split([1, self.num_features, self.num_features], 1)
            mean, variance = _merge_moments(counts, means, variances)
            count = counts.sum()
            self._update_running_stats(mean, variance * (count / (count - 1).clamp(min=1)))

        def sum_over_ranks(sums: Tensor) -> Tensor:
            return distributed.all_reduce([sums], op="sum", group=group)[0]

        return _Normalise.apply(
            x, self.weight, self.bias, mean, variance, count, self.eps, sum_over_ranks
        )

    def _update_running_stats(self, mean: Tensor, unbiased_variance: Tensor) -> None:
        self.num_batches_tracked.add_(1)
        factor: Any = 1 / self.num_batches_tracked if self.momentum is None else self.momentum
        self.running_mean.lerp_(mean, factor)
        self.running_var.lerp_(unbiased_variance, factor)


def set_norm_mode(model: nn.Module, *, splits: int = 1, sync: Sync = 1) -> None:
    """Choose which samples share statistics, for every batch norm in `model`, in place.

    The defaults give plain batch norm. Every rank must set the same mode. torch's batch norm layers
    are converted to `BatchNorm` if the mode requires it, and keep their parameters.

    Args:
        model: Any module, or a single batch norm layer.
        splits: Split each rank's batch into this many sub-batches, which are normalised separately.
        sync: Share statistics among this many neighbouring ranks of a node, among all ranks of a
            node ("machine"), or among all ranks ("world").

    Raises:
        ValueError: If `splits` is below 1, or both `splits` and `sync` differ from 1.
    """
    if splits < 1 or (splits > 1 and sync != 1):
        raise ValueError(f"Cannot have {splits} splits with sync={sync!r}.")
    for norm in batch_norms(model):
        is_plain_mode = splits == 1 and sync == 1
        if not is_plain_mode and not isinstance(norm, BatchNorm):
            _convert_in_place(norm)
        vars(norm).update(splits=splits, sync=sync)


def freeze_norms(model: nn.Module, frozen: bool = True) -> None:
    """Keep every batch norm in `model` in eval mode, even after `model.train()`.

    A frozen layer uses its running statistics and does not update them. Its weight and bias are
    still trained.

    Args:
        model: Any module, or a single batch norm layer. It is changed in place.
        frozen: Pass False to unfreeze the layers.
    """
    for norm in batch_norms(model):
        if frozen and not norm.track_running_stats:
            raise UserError(f"{norm} keeps no statistics, so MODEL.FROZEN_BN cannot freeze it.")
        vars(norm).update(frozen=frozen, train=functools.partial(_train_unless_frozen, norm))
        norm.train(model.training)


def batch_norms(model: nn.Module) -> Iterator[_BatchNorm]:
    """Yield every batch norm layer in `model`: slowvid's, torch's, and their subclasses."""
    return (module for module in model.modules() if isinstance(module, _BatchNorm))


def _train_unless_frozen(norm: _BatchNorm, mode: bool = True) -> _BatchNorm:
    return type(norm).train(norm, mode and not norm.frozen)


def _convert_in_place(norm: _BatchNorm) -> None:
    """Change a torch layer's class to `BatchNorm`. Optimizers and DDP keep its parameters."""
    is_plain = type(norm) in (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
    if not is_plain or norm.bias is None or not norm.track_running_stats:
        raise UserError(
            f"{norm} cannot be split or synced, as BN.NORM_TYPE, multigrid's long cycle and MoCo "
            "on one rank need. Use slowvid.models.BatchNorm, or torch's with its default options."
        )
    norm.__class__ = BatchNorm


def _moments(x: Tensor) -> Tensor:
    """Return 1 x (1 + 2C): the count of values in a channel, the means, the biased variances."""
    if x.numel() == 0:
        return x.new_zeros(1, 1 + 2 * x.shape[1])
    variance, mean = torch.var_mean(x, [0, *range(2, x.dim())], correction=0)
    return torch.cat([mean.new_full((1,), x.numel() // x.shape[1]), mean, variance])[None]


def _merge_moments(counts: Tensor, means: Tensor, variances: Tensor) -> tuple[Tensor, Tensor]:
    """Return the overall mean and biased variance, given a row for each sub-batch or rank.

    The squares are taken about the mean, because E[x^2] - E[x]^2 loses precision in float32.
    """
    weights = counts / counts.sum()
    mean = (weights * means).sum(0)
    return mean, (weights * (variances + (means - mean) ** 2)).sum(0)


class _Normalise(torch.autograd.Function):
    """Training-mode batch norm, with statistics that were computed over more data than `x`.

    `mean` and `variance` cover `count` values per channel. `sum_over_all` turns per-channel sums
    over `x` into sums over all of those values, for example by an all-reduce. Like torch's batch
    norm, this function saves no activation for backward except its input.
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
        sum_over_all: Callable[[Tensor], Tensor],
    ) -> Tensor:
        ctx.save_for_backward(x, weight, mean, variance)
        ctx.count, ctx.eps, ctx.sum_over_all = count, eps, sum_over_all
        return F.batch_norm(x, mean, variance, weight, bias, eps=eps)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, mean, variance = ctx.saved_tensors
        inverse_std = (variance + ctx.eps).rsqrt()
        # The parameter gradients cover only this rank's samples, since DDP reduces them afterwards.
        grad_weight, grad_bias = torch.zeros_like(weight), torch.zeros_like(weight)
        if x.numel():
            _, grad_weight, grad_bias = torch.ops.aten.native_batch_norm_backward(
                gradient, x, weight, None, None, mean, inverse_std, True, 0.0, [False, True, True]
            )
        scale = weight * inverse_std
        sums = ctx.sum_over_all(torch.stack([grad_weight, grad_bias]))
        slope, offset = sums * (-scale / ctx.count)
        # The next two lines compute
        # scale * (gradient - mean(gradient) - normalised * mean(gradient * normalised)).
        grad_input = F.batch_norm(x.to(mean.dtype), mean, variance, slope, offset, eps=ctx.eps)
        grad_input.addcmul_(gradient, scale.view(-1, *[1] * (x.dim() - 2)))
        return grad_input.to(x.dtype), grad_weight, grad_bias, None, None, None, None, None
