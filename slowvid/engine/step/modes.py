"""Which modules stay in eval mode while the rest of the networks train."""

import math
from collections.abc import Iterator

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from slowvid.config import CfgNode, config_for_net
from slowvid.solver.solver import frozen_steps
from slowvid.tasks import Nets


class TrainingModes:
    """Puts networks in training mode, except for their frozen modules.

    Pass the networks as the task's `build_nets` returned them, before `SOLVER.FREEZE` is applied.
    """

    def __init__(self, nets: Nets, cfg: CfgNode) -> None:
        #: For (network, module) names, the first step at which the module is in training mode.
        self._eval_until: dict[tuple[str, str], float] = {}
        for net_name, net in nets.items():
            net_cfg = config_for_net(cfg, net_name)
            if net_cfg.SOLVER.FROZEN_LAYERS_EVAL:
                for name, unfreeze_step in _frozen_norms(net, net_cfg):
                    self._eval_until[net_name, name] = unfreeze_step
                for name in _frozen_in_eval_mode(net):
                    self._eval_until[net_name, name] = math.inf
        #: The steps at which a module changes its mode.
        self.unfreeze_steps = set(self._eval_until.values())

    def enter(self, nets: Nets, step: int) -> None:
        """Set the modes for a training step. `nets` may be copies of the original networks."""
        for net in nets.values():
            net.train()
        for (net_name, module_name), first_step in self._eval_until.items():
            if step < first_step:
                nets[net_name].get_submodule(module_name).eval()


def _frozen_in_eval_mode(module: nn.Module, name: str = "") -> Iterator[str]:
    """Yield the names of the outermost modules in eval mode, if they have nothing to train.

    A module with trainable parameters, such as a backbone with LoRA, trains with its dropout on.
    """
    if module.training:
        for child_name, child in module.named_children():
            yield from _frozen_in_eval_mode(child, f"{name}.{child_name}" if name else child_name)
    elif not any(parameter.requires_grad for parameter in module.parameters()):
        yield name


def _frozen_norms(net: nn.Module, cfg: CfgNode) -> Iterator[tuple[str, float]]:
    """Yield each batch norm that `SOLVER.FREEZE` covers, with the step that unfreezes it."""
    for name, module in net.named_modules():
        if isinstance(module, _BatchNorm) and module.track_running_stats:
            steps = [frozen_steps(f"{name}.{parameter}", cfg) for parameter in ("weight", "bias")]
            # A negative count means frozen for the whole run.
            unfreeze_step = min(math.inf if count < 0 else count for count in steps)
            if unfreeze_step > 0:
                yield name, unfreeze_step
