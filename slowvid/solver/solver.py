"""Everything that updates one network: optimizer, schedule, freezing and clipping."""

import logging
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from slowvid.config import CfgNode, config_for_net
from slowvid.solver.multigrid import build_plan
from slowvid.solver.optimizer import build_optimizer, has_fused_kernels, matches, optimizer_class
from slowvid.solver.schedule import build_schedule
from slowvid.utils.clock import Clock
from slowvid.utils.errors import UserError, did_you_mean
from slowvid.utils.tensors import full_tensor, laid_out_like

logger = logging.getLogger(__name__)

# The entries of a parameter group that slowvid itself sets, from the network and the config.
_CONFIGURED_ENTRIES = ("params", "param_names", "lr", "lr_factor", "weight_decay", "l2_decay")


class Solver:
    """One network's optimizer, with its learning rate schedule, freezing and gradient clipping.

    Args:
        net: The network, on its device.
        cfg: The config, with this network's overrides from `SOLVER.NETS` applied.
        fused: Whether the optimizer uses fused CUDA kernels, if it has any.
    """

    def __init__(self, net: nn.Module, cfg: CfgNode, fused: bool = False) -> None:
        self.optimizer = build_optimizer(net, cfg, fused)
        self.is_fused = fused and has_fused_kernels(self.optimizer)
        #: A flag on the device. If it is 1, a fused optimizer's next step changes nothing.
        self.skip_step: Tensor | None = None
        if self.is_fused:
            self.optimizer.register_step_pre_hook(self._pass_skip_flag)
        self.schedule = build_schedule(cfg)
        self.parameters = [parameter for parameter in net.parameters() if parameter.requires_grad]
        self.clip_value = cfg.SOLVER.CLIP_GRAD_VAL
        self.clip_norm = cfg.SOLVER.CLIP_GRAD_L2NORM
        #: Parameters that start frozen, with the first step that trains them.
        self.unfreeze_steps: dict[nn.Parameter, int] = {}
        for name, parameter in net.named_parameters():
            steps = frozen_steps(name, cfg)
            if parameter.requires_grad and steps > 0:
                self.unfreeze_steps[parameter] = steps

    def prepare(self, clock: Clock) -> None:
        """Set the learning rates and the frozen parameters for a step, and zero the gradients."""
        learning_rate = self.schedule(clock)
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate * group["lr_factor"]
        for parameter, steps in self.unfreeze_steps.items():
            parameter.requires_grad_(clock.step >= steps)
        self.optimizer.zero_grad()

    def clip(self) -> Tensor:
        """Clip the gradients as configured, and return their norm before clipping."""
        gradients = [parameter.grad for parameter in self.parameters if parameter.grad is not None]
        norm = full_tensor(nn.utils.get_total_norm(gradients))
        if self.clip_norm:
            nn.utils.clip_grads_with_norm_(self.parameters, self.clip_norm, norm)
        if self.clip_value:
            nn.utils.clip_grad_value_(self.parameters, self.clip_value)
        return norm

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Restore the optimizer's state, matching the parameters by name.

        Hyperparameters such as the weight decay come from the current config, not from `saved`.
        """
        current = self.optimizer.state_dict()
        saved_names = {index: name for name, index in numbers_by_name(saved).items()}
        current_indices = numbers_by_name(current)
        if set(current_indices) != set(saved_names.values()):
            raise UserError("Cannot resume: other parameters are trained than in the checkpoint.")
        # Start from the current state. Fused SGD needs its initial zero momenta for the layers
        # that were still frozen when the checkpoint was saved.
        state = dict(current["state"])
        parameters = self.named_parameters()
        for saved_index, entry in saved["state"].items():
            if saved_index not in saved_names:  # This state belongs to no single parameter.
                state[saved_index] = entry
                continue
            name = saved_names[saved_index]
            state[current_indices[name]] = {
                key: _in_layout_of(parameters[name], value) for key, value in entry.items()
            }
        groups = current["param_groups"]
        if not type(self.optimizer).__module__.startswith("torch.optim."):
            groups = [_with_saved_state(group, saved["param_groups"]) for group in groups]
        self.optimizer.load_state_dict({**saved, "state": state, "param_groups": groups})

    def named_parameters(self) -> dict[str, Tensor]:
        """Return the optimizer's parameters by name."""
        parameters: dict[str, Tensor] = {}
        for group in self.optimizer.param_groups:
            parameters.update(zip(group["param_names"], group["params"], strict=True))
        return parameters

    def _pass_skip_flag(self, optimizer: Any, *_: object) -> None:
        """Merge `skip_step` into `found_inf`, by which a gradient scaler skips a fused step."""
        if self.skip_step is not None:
            overflow = getattr(optimizer, "found_inf", self.skip_step)
            optimizer.found_inf = torch.maximum(overflow, self.skip_step)


def build_solvers(
    nets: Mapping[str, nn.Module], cfg: CfgNode, fused: bool = False
) -> dict[str, Solver]:
    """Return a solver for each network that has something to train."""
    for name in cfg.SOLVER.NETS:
        if name not in nets:
            raise UserError(
                f"SOLVER.NETS.{name}: the task has no such network. It has {', '.join(nets)}."
            )
    configs = {name: config_for_net(cfg, name) for name in nets}
    _check_patterns(nets, configs)
    solvers = {}
    for name, net in nets.items():
        for parameter_name, parameter in net.named_parameters():
            if frozen_steps(parameter_name, configs[name]) < 0:
                parameter.requires_grad_(False)
        if any(parameter.requires_grad for parameter in net.parameters()):
            solvers[name] = Solver(net, configs[name], fused)
    if not solvers:
        raise UserError("There is nothing to train: SOLVER.FREEZE freezes every parameter.")
    # A set, because networks with the same schedule need only one warning.
    for warning in {_warmup_warning(configs[name]) for name in solvers}:
        if warning:
            logger.warning(warning)
    return solvers


def check_solver_names(cfg: CfgNode) -> None:
    """Raise an error for an unknown optimizer or schedule, before a job has done any long work."""
    for net_name in ("", *cfg.SOLVER.NETS):
        net_cfg = config_for_net(cfg, net_name)
        optimizer_class(net_cfg)
        build_schedule(net_cfg)


def _warmup_warning(cfg: CfgNode) -> str | None:
    """Return a warning if the warm-up is at least as long as the run."""
    key, unit = ("WARMUP_ITERS", "steps") if cfg.SOLVER.MAX_ITER else ("WARMUP_EPOCHS", "epochs")
    length = cfg.SOLVER.MAX_ITER or build_plan(cfg).num_epochs
    if cfg.SOLVER[key] < length:
        return None
    return (
        f"SOLVER.{key} is {cfg.SOLVER[key]:g}, but the run has {length} {unit}, so the learning "
        "rate never leaves its warm-up. Shorten the warm-up along with the run."
    )


def frozen_steps(name: str, cfg: CfgNode) -> int:
    """Return for how many steps `SOLVER.FREEZE` freezes a parameter; -1 means throughout."""
    for pattern, steps in cfg.SOLVER.FREEZE:
        if matches(name, pattern):
            return steps
    return 0


def _in_layout_of(parameter: Tensor, value: Any) -> Any:
    """Move saved state to its parameter's device. Scalars, such as a step count, are kept."""
    if not isinstance(value, Tensor) or value.dim() == 0:
        return value
    if value.shape != parameter.shape:  # Such as Adafactor's means over rows and columns.
        return value.to(parameter.device)
    return laid_out_like(parameter, value)  # Fused kernels need the parameter's memory format.


def _with_saved_state(group: dict[str, Any], saved_groups: list[dict[str, Any]]) -> dict[str, Any]:
    """Return a parameter group with the counters that a user's optimizer may have kept in it."""
    first_name = group["param_names"][0]
    saved = next(saved for saved in saved_groups if first_name in saved["param_names"])
    return group | {key: value for key, value in saved.items() if key not in _CONFIGURED_ENTRIES}


def numbers_by_name(optimizer_state: Mapping[str, Any]) -> dict[str, int]:
    """Map each parameter's name to its index in an optimizer's state dict."""
    return {
        name: number
        for group in optimizer_state["param_groups"]
        for name, number in zip(group["param_names"], group["params"], strict=True)
    }


def _check_patterns(nets: Mapping[str, nn.Module], configs: Mapping[str, CfgNode]) -> None:
    """Raise an error for a pattern that matches no parameter of any network it applies to."""
    for key in ("LR_MULTIPLIERS", "FREEZE"):
        has_match: dict[str, bool] = {}
        for net_name, net in nets.items():
            for pattern, _ in configs[net_name].SOLVER[key]:
                matches_here = any(matches(name, pattern) for name, _ in net.named_parameters())
                has_match[pattern] = has_match.get(pattern, False) or matches_here
        for pattern in has_match:
            if not has_match[pattern]:
                modules = [name for net in nets.values() for name, _ in net.named_modules()]
                hint = did_you_mean(pattern, modules)
                raise UserError(f"SOLVER.{key}: {pattern!r} names no module with parameters.{hint}")
