"""Wrappers of the three `torch.optim` optimizers that cannot train an ordinary network as it is.

Muon takes only matrices, LBFGS needs a closure, and SparseAdam needs sparse gradients. The first
two wrappers hold all state themselves, and lend it to torch's optimizer for one step at a time.
"""

from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import ParamsT

from slowvid.utils.errors import UserError


class MuonWithAdamW(Optimizer):
    """`torch.optim.Muon` for matrices and convolution kernels, and AdamW for other parameters.

    A kernel counts as a matrix with a row for each output channel. By default Muon's updates are
    scaled to the size of AdamW's, so that one learning rate suits both.

    Args:
        params: The parameters, or groups of them.
        lr: The learning rate of both optimizers.
        weight_decay: The decoupled weight decay of both optimizers.
        betas: AdamW's betas.
        **muon_args: Further arguments of `torch.optim.Muon`.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float,
        weight_decay: float = 0.1,
        betas: tuple[float, float] = (0.9, 0.999),
        **muon_args: Any,
    ) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay})
        self._betas = betas
        self._muon_args = {"adjust_lr_fn": "match_rms_adamw", **muon_args}
        # Let torch check the arguments now, and not in the first step.
        torch.optim.Muon([torch.zeros(2, 2)], **self._muon_args)
        torch.optim.AdamW([torch.zeros(2)], betas=betas)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            shared_args = {"lr": group["lr"], "weight_decay": group["weight_decay"]}
            with_gradient = [weight for weight in group["params"] if weight.grad is not None]
            if matrices := [weight for weight in with_gradient if _is_matrix(weight)]:
                self._muon_step(matrices, shared_args)
            if others := [weight for weight in with_gradient if not _is_matrix(weight)]:
                adamw = torch.optim.AdamW(others, betas=self._betas, **shared_args)
                adamw.state = self.state
                adamw.step()

    def _muon_step(self, weights: list[Any], shared_args: dict[str, Any]) -> None:
        matrices = [weight.detach().contiguous().flatten(1) for weight in weights]
        muon = torch.optim.Muon(matrices, **shared_args, **self._muon_args)
        for weight, matrix in zip(weights, matrices, strict=True):
            matrix.grad = weight.grad.flatten(1)
            muon.state[matrix] = self.state[weight]
        muon.step()
        for weight, matrix in zip(weights, matrices, strict=True):
            # In the channels-last memory format, a flattened kernel is a copy and not a view.
            if not weight.is_contiguous():
                weight.copy_(matrix.view(weight.shape))


class OneIterationLBFGS(Optimizer):
    """`torch.optim.LBFGS` with one iteration for each batch, and without a line search.

    Such an iteration needs only the gradient that the training step has computed already.

    Args:
        params: The parameters, or groups of them that have the same learning rate.
        lr: The learning rate.
        history_size: The number of earlier steps from which the curvature is estimated.
        tolerance_grad: A step changes nothing if no entry of the gradient is larger than this.
        tolerance_change: A step changes nothing if it would lower the loss by less than this.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float,
        history_size: int = 100,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
    ) -> None:
        super().__init__(params, {"lr": lr})
        self._lbfgs_args: dict[str, Any] = {
            "history_size": history_size,
            "tolerance_grad": tolerance_grad,
            "tolerance_change": tolerance_change,
        }

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        learning_rates = {group["lr"] for group in self.param_groups}
        if len(learning_rates) > 1:
            raise UserError(
                "LBFGS takes one learning rate for all parameters, but this model's layers have "
                "several. Remove SOLVER.LR_MULTIPLIERS and SOLVER.LAYER_DECAY, or choose another "
                "SOLVER.OPTIMIZING_METHOD."
            )
        # The order must not depend on the groups, which a resumed run may divide differently.
        by_name = {
            name: weight
            for group in self.param_groups
            for name, weight in zip(group["param_names"], group["params"], strict=True)
        }
        weights = [by_name[name] for name in sorted(by_name)]
        vector = torch.cat([weight.flatten() for weight in weights])
        vector.grad = torch.cat([_gradient_or_zeros(weight).flatten() for weight in weights])
        lbfgs = torch.optim.LBFGS([vector], learning_rates.pop(), max_iter=1, **self._lbfgs_args)
        lbfgs.state[vector] = self.state[weights[0]]
        lbfgs.step(lambda: 0.0)  # Only a line search or a second iteration would read the loss.
        parts = vector.split([weight.numel() for weight in weights])
        for weight, part in zip(weights, parts, strict=True):
            weight.copy_(part.view(weight.shape))


class SparseAdamOnDenseGradients(torch.optim.SparseAdam):
    """`torch.optim.SparseAdam`, which updates only the entries whose gradient is not zero."""

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    weight.grad = weight.grad.to_sparse()
        super().step()


def _is_matrix(weight: Tensor) -> bool:
    """Tell whether a weight has several rows and several columns once it is flattened."""
    return weight.dim() > 1 and 1 < len(weight) < weight.numel()


def _gradient_or_zeros(weight: Tensor) -> Tensor:
    return torch.zeros_like(weight) if weight.grad is None else weight.grad
