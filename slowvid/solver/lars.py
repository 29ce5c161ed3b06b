"""LARS, layer-wise adaptive rate scaling (You et al., 2017), as a hook before SGD's step."""

import torch

_TRUST_COEFFICIENT = 0.001


@torch.no_grad()
def adapt_gradients(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """Add the weight decay to each gradient, and scale the gradient by LARS's trust ratio.

    Only parameter groups with a `lars_decay`, which is their weight decay, are changed.
    """
    for group in optimizer.param_groups:
        weight_decay = group.get("lars_decay")
        if weight_decay is None:
            continue
        for weight in group["params"]:
            gradient = weight.grad
            if gradient is None:
                continue
            weight_norm, grad_norm = weight.norm(), gradient.norm()
            denominator = grad_norm + weight_decay * weight_norm + 1e-8
            trust_ratio = _TRUST_COEFFICIENT * weight_norm / denominator
            # A weight that starts at zero would otherwise never move. This is a mask, because an
            # `if` would wait for the GPU.
            uses_lars = (weight_norm > 0) & (grad_norm > 0)
            gradient.addcmul_(weight, uses_lars, value=weight_decay)
            gradient.mul_(trust_ratio.where(uses_lars, 1.0))
