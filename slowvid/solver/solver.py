"""Everything that updates one network: optimizer, schedule, freezing and clipping."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from slowvid.config import CfgNode, config_for_net
from slowvid.solver.multigrid import build_plan
from slowvid.solver.optimizer import build_optimizer, matches
from slowvid.solver.schedule import build_schedule
from slowvid.utils.clock import Clock
from slowvid.utils.errors import UserError, did_you_mean
from slowvid.utils.tensors import full_tensor, laid_out_like

logger = logging.getLogger(__name__)


class Solver:
    def __init__(self, net: nn.Module, cfg: CfgNode, fused: bool = False) -> None:
        self.optimizer = build_optimizer(net, cfg, fused)
        self.is_fused = fused
        #: A flag on the device. If it is 1, a fused optimizer's next step changes nothing.
        self.skip_step: Tensor | None = None
        if fused:
            self.optimizer.register_step_pre_hook(self._pass_skip_flag)
        self.schedule = build_schedule(cfg)
        self.parameters = [p for p in net.parameters() if p.requires_grad]
        self.clip_value = cfg.SOLVER.CLIP_GRAD_VAL
        self.clip_norm = cfg.SOLVER.CLIP_GRAD_L2NORM
        #: Parameters that start frozen, with the first step that trains them.
        self.unfreeze_steps = {
            parameter: steps
            for name, parameter in net.named_parameters()
            if parameter.requires_grad and (steps := frozen_steps(name, cfg)) > 0
        }

    def prepare(self, clock: Clock) -> None:
        """Set the rates and the frozen parameters for a step, and clear the gradients."""
        rate = self.schedule(clock)
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group["lr_factor"]
        for parameter, steps in self.unfreeze_steps.items():
            parameter.requires_grad_(clock.step >= steps)
        self.optimizer.zero_grad()

    def clip(self) -> Tensor:
        """Clip the gradients as configured, and return their norm from before."""
        gradients = [p.grad for p in self.parameters if p.grad is not None]
        norm = full_tensor(nn.utils.get_total_norm(gradients))
        if self.clip_norm:
            nn.utils.clip_grads_with_norm_(self.parameters, self.clip_norm, norm)
        if self.clip_value:
            nn.utils.clip_grad_value_(self.parameters, self.clip_value)
        return norm

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Restore momenta by parameter name. Settings such as decay come from today's config."""
        current = self.optimizer.state_dict()
        names = {number: name for name, number in numbers_by_name(saved).items()}
        numbers = numbers_by_name(current)
        if set(numbers) != set(names.values()):
            raise UserError("Cannot resume: other parameters are trained than in the checkpoint.")
        # Fused SGD needs the zero momenta that it starts with, for layers that the file has none
        # for because they were still frozen.
        state, parameters = dict(current["state"]), self.named_parameters()
        for number, entry in saved["state"].items():
            # Fused kernels need each momentum in its parameter's memory layout.
            state[numbers[names[number]]] = {
                key: laid_out_like(parameters[names[number]], it) if _is_momentum(it) else it
                for key, it in entry.items()
            }
        self.optimizer.load_state_dict({**current, "state": state})

    def named_parameters(self) -> dict[str, Tensor]:
        groups = self.optimizer.param_groups
        return {n: p for it in groups for n, p in zip(it["param_names"], it["params"], strict=True)}

    def _pass_skip_flag(self, optimizer: Any, *_: object) -> None:
        """Fused kernels read `found_inf`, which a gradient scaler sets too."""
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
    for warning in {text for name in solvers for text in _endless_warmup(configs[name])}:
        logger.warning(warning)
    return solvers


def _endless_warmup(cfg: CfgNode) -> Iterator[str]:
    key, unit = ("WARMUP_ITERS", "steps") if cfg.SOLVER.MAX_ITER else ("WARMUP_EPOCHS", "epochs")
    if cfg.SOLVER[key] >= (length := cfg.SOLVER.MAX_ITER or build_plan(cfg).num_epochs):
        yield (
            f"SOLVER.{key} is {cfg.SOLVER[key]:g}, but the run has {length} {unit}, so the rate "
            "never leaves its warm-up. Shorten that along with the run."
        )


def frozen_steps(name: str, cfg: CfgNode) -> int:
    """Return for how many steps `SOLVER.FREEZE` freezes a parameter; -1 means throughout."""
    return next((steps for pattern, steps in cfg.SOLVER.FREEZE if matches(name, pattern)), 0)


def _is_momentum(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dim() > 0


def numbers_by_name(optimizer_state: Mapping[str, Any]) -> dict[str, int]:
    return {
        name: number
        for group in optimizer_state["param_groups"]
        for name, number in zip(group["param_names"], group["params"], strict=True)
    }


def _check_patterns(nets: Mapping[str, nn.Module], configs: Mapping[str, CfgNode]) -> None:
    for key in ("LR_MULTIPLIERS", "FREEZE"):
        used: dict[str, bool] = {}
        for name, net in nets.items():
            for pattern, _ in configs[name].SOLVER[key]:
                found = any(matches(known, pattern) for known, _ in net.named_parameters())
                used[pattern] = used.get(pattern, False) or found
        for pattern in (pattern for pattern, found in used.items() if not found):
            modules = [known for net in nets.values() for known, _ in net.named_modules()]
            hint = did_you_mean(pattern, modules)
            raise UserError(f"SOLVER.{key}: {pattern!r} names no module with parameters.{hint}")
