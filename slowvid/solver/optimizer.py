"""Parameter groups and the optimizer of one network."""

from collections import defaultdict
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import nn
from torch.nn.modules.batchnorm import _NormBase

from slowvid.config import CfgNode
from slowvid.solver.lars import adapt_gradients
from slowvid.utils.errors import UserError


def matches(parameter_name: str, pattern: str) -> bool:
    """Tell whether `pattern` names the parameter or a module that holds it."""
    return fnmatchcase(parameter_name, pattern) or fnmatchcase(parameter_name, f"{pattern}.*")


def parameter_groups(net: nn.Module, cfg: CfgNode) -> list[dict[str, Any]]:
    """Group the trainable parameters by weight decay and learning rate factor.

    The groups come in PySlowFast's order: batch norms, other parameters, and then the parameters
    without weight decay. A group's learning rate is the schedule's times its `lr_factor`.
    """
    solver = cfg.SOLVER
    norms = [module for module in net.modules() if isinstance(module, _NormBase)]
    norm_parameters = {parameter for norm in norms for parameter in norm.parameters()}
    no_weight_decay: set[str] = set()
    if hasattr(net, "no_weight_decay"):
        no_weight_decay = net.no_weight_decay()  # type: ignore[operator]

    members = defaultdict(list)
    for name, parameter in net.named_parameters():
        if not parameter.requires_grad:
            continue
        if parameter in norm_parameters:
            order, weight_decay = 0, cfg.BN.WEIGHT_DECAY
        elif name in no_weight_decay or (solver.ZERO_WD_1D_PARAM and parameter.dim() <= 1):
            order, weight_decay = 2, 0.0
        else:
            order, weight_decay = 1, solver.WEIGHT_DECAY
        lr_factor = _lr_multiplier(name, cfg) * _layer_decay_factor(net, name, solver.LAYER_DECAY)
        if hasattr(net, "lr_and_weight_decay_factors"):
            lr_scale, decay_scale = net.lr_and_weight_decay_factors(name)  # type: ignore[operator]
            lr_factor, weight_decay = lr_factor * lr_scale, weight_decay * decay_scale
        uses_lars = solver.LARS_ON and parameter.dim() > 1
        members[order, weight_decay, lr_factor, uses_lars].append((name, parameter))

    groups = []
    for key in sorted(members):
        _, weight_decay, lr_factor, uses_lars = key
        group = {"params": members[key], "lr_factor": lr_factor, "weight_decay": weight_decay}
        if uses_lars:  # LARS adds the weight decay itself, before it scales the gradient.
            group |= {"weight_decay": 0.0, "lars_decay": weight_decay}
        groups.append(group)
    return groups


def _lr_multiplier(name: str, cfg: CfgNode) -> float:
    """Return the factor of the first pattern in `SOLVER.LR_MULTIPLIERS` that matches."""
    for pattern, factor in cfg.SOLVER.LR_MULTIPLIERS:
        if matches(name, pattern):
            return factor
    return 1.0


def _layer_decay_factor(net: Any, name: str, layer_decay: float) -> float:
    """Return the factor of layer-wise learning rate decay, which is lowest in the first layer."""
    if layer_decay == 1:
        return 1.0
    if not hasattr(net, "layer_id"):
        raise UserError(
            f"SOLVER.LAYER_DECAY needs a model with layer_id() and num_layers, which "
            f"{type(net).__name__} lacks. Set it to 1, or use SOLVER.LR_MULTIPLIERS."
        )
    return layer_decay ** (net.num_layers + 1 - net.layer_id(name))


def build_optimizer(net: nn.Module, cfg: CfgNode, fused: bool = False) -> torch.optim.Optimizer:
    """Return SGD, Adam or AdamW. `fused` kernels can skip a step without a GPU-CPU sync."""
    solver = cfg.SOLVER
    groups = parameter_groups(net, cfg)
    options = {"lr": solver.BASE_LR, "fused": fused or None}
    if solver.OPTIMIZING_METHOD != "sgd":
        kind = torch.optim.AdamW if solver.OPTIMIZING_METHOD == "adamw" else torch.optim.Adam
        return kind(groups, betas=(float(solver.BETAS[0]), float(solver.BETAS[1])), **options)
    optimizer = torch.optim.SGD(
        groups,
        momentum=solver.MOMENTUM,
        dampening=solver.DAMPENING,
        nesterov=solver.NESTEROV and solver.MOMENTUM > 0,
        **options,
    )
    if solver.LARS_ON:
        optimizer.register_step_pre_hook(adapt_gradients)
    if fused and solver.MOMENTUM:
        # The fused kernel would leave the momenta uninitialised if the first step were skipped.
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer
