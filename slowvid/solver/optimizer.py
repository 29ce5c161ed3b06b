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
    """Group by decay and rate factor, in PySlowFast's order: norms, the rest, then no decay."""
    solver = cfg.SOLVER
    of_norms = {p for m in net.modules() if isinstance(m, _NormBase) for p in m.parameters()}
    exempt: set[str] = getattr(net, "no_weight_decay", set)()
    groups = defaultdict(list)
    for name, parameter in net.named_parameters():
        if not parameter.requires_grad:
            continue
        if parameter in of_norms:
            order, decay = 0, cfg.BN.WEIGHT_DECAY
        elif name in exempt or (solver.ZERO_WD_1D_PARAM and parameter.dim() <= 1):
            order, decay = 2, 0.0
        else:
            order, decay = 1, solver.WEIGHT_DECAY
        factor = next((f for pattern, f in solver.LR_MULTIPLIERS if matches(name, pattern)), 1.0)
        factor *= _layer_factor(net, name, solver.LAYER_DECAY)
        if hasattr(net, "lr_and_weight_decay_factors"):
            own_rate, own_decay = net.lr_and_weight_decay_factors(name)  # type: ignore[operator]
            factor, decay = factor * own_rate, decay * own_decay
        lars = solver.LARS_ON and parameter.dim() > 1
        groups[order, decay, factor, lars].append((name, parameter))
    return [_group(groups[key], *key[1:]) for key in sorted(groups)]


def _group(named: list[Any], decay: float, factor: float, lars: bool) -> dict[str, Any]:
    decays = {"weight_decay": 0.0, "lars_decay": decay} if lars else {"weight_decay": decay}
    return {"params": named, "lr_factor": factor, **decays}


def _layer_factor(net: Any, name: str, decay: float) -> float:
    if decay == 1:
        return 1.0
    if not hasattr(net, "layer_id"):
        raise UserError(
            f"SOLVER.LAYER_DECAY needs a model with layer_id() and num_layers, which "
            f"{type(net).__name__} lacks. Set it to 1, or use SOLVER.LR_MULTIPLIERS."
        )
    return decay ** (net.num_layers + 1 - net.layer_id(name))


def build_optimizer(net: nn.Module, cfg: CfgNode, fused: bool = False) -> torch.optim.Optimizer:
    """`fused` kernels let a gradient scaler skip a step without asking the host."""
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
        # The fused kernel would leave these uninitialised if the scaler skipped the first step.
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer
