"""Parameter groups and the optimizer of one network."""

import inspect
from collections import defaultdict
from fnmatch import fnmatchcase
from typing import Any

import torch
from fvcore.common.registry import Registry
from torch import nn
from torch.nn.modules.batchnorm import _NormBase

from slowvid.config import CfgNode
from slowvid.solver import adapters
from slowvid.solver.lars import adapt_gradients
from slowvid.utils.errors import UserError
from slowvid.utils.plugins import lookup, registry_name
from slowvid.utils.tensors import is_sharded

#: The optimizer classes that `SOLVER.OPTIMIZING_METHOD` may name, beside those of `torch.optim`.
#: Each is built as `cls(parameter_groups, lr=SOLVER.BASE_LR, **SOLVER.OPTIMIZER_ARGS)`.
OPTIMIZER_REGISTRY = Registry("OPTIMIZER")

_ADAPTERS = {
    "Muon": adapters.MuonWithAdamW,
    "LBFGS": adapters.OneIterationLBFGS,
    "SparseAdam": adapters.SparseAdamOnDenseGradients,
}
#: torch's optimizers that have fused kernels, with the arguments that are options of `SOLVER`.
_OPTIONS_BY_ARGUMENT: dict[Any, dict[str, str]] = {
    torch.optim.SGD: {"momentum": "MOMENTUM", "dampening": "DAMPENING", "nesterov": "NESTEROV"},
    torch.optim.Adam: {"betas": "BETAS"},
    torch.optim.AdamW: {"betas": "BETAS"},
}
# These update each entry of a weight by itself, so they work on FSDP's shards.
_SHARDABLE = (
    *(torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW, torch.optim.Adamax),
    *(torch.optim.NAdam, torch.optim.RAdam, torch.optim.RMSprop, torch.optim.Adadelta),
    *(torch.optim.Adagrad, torch.optim.ASGD),
)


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


def optimizer_class(cfg: CfgNode) -> Any:
    """Return the class that `SOLVER.OPTIMIZING_METHOD` names. A registered class comes first."""
    classes = dict(iter(OPTIMIZER_REGISTRY))
    for name, value in vars(torch.optim).items():
        is_optimizer = isinstance(value, type) and torch.optim.Optimizer in value.__mro__[1:]
        if is_optimizer and registry_name(name) not in map(registry_name, classes):
            classes[name] = _ADAPTERS.get(name, value)
    return lookup(classes.items(), cfg.SOLVER.OPTIMIZING_METHOD, "SOLVER.OPTIMIZING_METHOD")


def build_optimizer(net: nn.Module, cfg: CfgNode, fused: bool = False) -> torch.optim.Optimizer:
    """Return the optimizer that the config describes.

    Args:
        net: The network, on its device.
        cfg: The config, with this network's overrides from `SOLVER.NETS` applied.
        fused: Whether to use fused kernels if the optimizer has them. They can skip a step without
            a GPU-CPU sync.
    """
    solver, kind = cfg.SOLVER, optimizer_class(cfg)
    arguments = _arguments(kind, solver)
    if fused and kind in _OPTIONS_BY_ARGUMENT and "foreach" not in arguments:
        arguments.setdefault("fused", True)
    if any(map(is_sharded, net.parameters())) and not getattr(
        kind, "can_shard", kind in _SHARDABLE
    ):
        raise UserError(
            f"FSDP cannot use the optimizer {solver.OPTIMIZING_METHOD}, which may need whole "
            "weights. Set DIST_STRATEGY ddp. A class of your own that treats each entry of a "
            "weight by itself may set `can_shard = True`."
        )
    try:
        optimizer = kind(parameter_groups(net, cfg), **arguments)
    except (TypeError, ValueError) as error:
        raise UserError(
            f"The optimizer {solver.OPTIMIZING_METHOD} cannot be built with the arguments "
            f"{arguments}: {error}. Check SOLVER.OPTIMIZER_ARGS."
        ) from error
    if solver.LARS_ON:
        optimizer.register_step_pre_hook(adapt_gradients)
    if "weight_decay" not in optimizer.defaults and "weight_decay" not in arguments:
        for group in optimizer.param_groups:
            group |= {"l2_decay": group["weight_decay"], "weight_decay": 0.0}
        optimizer.register_step_pre_hook(_add_l2_decay)
    if kind is torch.optim.SGD and arguments.get("fused") and solver.MOMENTUM:
        # The fused kernel would leave the momenta uninitialised if the first step were skipped.
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


def has_fused_kernels(optimizer: torch.optim.Optimizer) -> bool:
    """Tell whether the optimizer can skip a step on the device, as torch's fused kernels can."""
    return type(optimizer) in _OPTIONS_BY_ARGUMENT and bool(optimizer.defaults["fused"])


def _arguments(kind: Any, solver: CfgNode) -> dict[str, Any]:
    """Return the keyword arguments of an optimizer class, from its options and `OPTIMIZER_ARGS`."""
    options = {
        "lr": "BASE_LR",
        "weight_decay": "WEIGHT_DECAY",
        **_OPTIONS_BY_ARGUMENT.get(kind, {}),
    }
    if repeated := sorted(options.keys() & solver.OPTIMIZER_ARGS.keys()):
        name = repeated[0]
        raise UserError(f"Set SOLVER.{options[name]} in place of SOLVER.OPTIMIZER_ARGS.{name}.")
    arguments = {name: solver[option] for name, option in options.items()}
    if "weight_decay" not in inspect.signature(kind).parameters:
        del arguments["weight_decay"]
    if "betas" in arguments:
        arguments["betas"] = [float(beta) for beta in solver.BETAS]
    if "nesterov" in arguments:
        arguments["nesterov"] = solver.NESTEROV and solver.MOMENTUM > 0
    arguments |= solver.OPTIMIZER_ARGS
    # YAML has no tuples, which some of torch's optimizers insist on.
    return {
        name: tuple(value) if type(value) is list else value for name, value in arguments.items()
    }


@torch.no_grad()
def _add_l2_decay(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """Add the weight decay to the gradients, as SGD does, for an optimizer that has none itself."""
    for group in optimizer.param_groups:
        for weight in group["params"]:
            if weight.grad is not None and group["l2_decay"]:
                weight.grad.add_(weight, alpha=group["l2_decay"])
