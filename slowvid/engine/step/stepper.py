"""One optimizer step of all networks: DDP, accumulation, mixed precision and the weight average."""

import contextlib
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from slowvid.config import CfgNode
from slowvid.models.build import with_configured_norms
from slowvid.models.precision import Precision
from slowvid.solver.ema import WeightAverage
from slowvid.solver.solver import build_solvers
from slowvid.tasks import Nets, Task
from slowvid.utils import distributed as du
from slowvid.utils import waiting
from slowvid.utils.clock import Clock
from slowvid.utils.seeding import seed_all
from slowvid.utils.tensors import BufferSnapshot
from slowvid.utils.types import Batch, Output, Record

# torch has renamed this option.
_LEAVE_BUFFERS_ALONE: dict[str, Any] = (
    {"forward_sync_buffers": False}
    if "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
    else {"broadcast_buffers": False}
)


class _Trainable(nn.Module):
    """What a task calls in training. It is the same in one process, so mistakes show there too."""

    def __init__(self, net: nn.Module, find_unused: bool) -> None:
        super().__init__()
        self.net = net
        if du.get_world_size() > 1:
            self.net = DistributedDataParallel(
                net,
                find_unused_parameters=find_unused,
                gradient_as_bucket_view=True,
                **_LEAVE_BUFFERS_ALONE,
            )
        self.awaits_backward = False

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        self.awaits_backward |= torch.is_grad_enabled()
        return self.net(*args, **kwargs)


class Stepper:
    """Takes the networks on the CPU. It is also the `Step` that a task's `train_step` gets."""

    clock: Clock

    def __init__(self, task: Task, nets: Nets, cfg: CfgNode, precision: Precision) -> None:
        self.task, self.nets, self.precision, self.seed = task, nets, precision, cfg.RNG_SEED
        self.main = next(iter(nets))
        for net in nets.values():  # A task may have built it without `build_model`.
            with_configured_norms(net, cfg)
        self.ema = None
        if cfg.SOLVER.EMA_DECAY:
            self.ema = WeightAverage(nets[self.main], cfg.SOLVER.EMA_DECAY)
            precision.place(self.ema.average)
        for net in nets.values():
            precision.place(net)
        on_gpu, scaled = precision.device.type == "cuda", precision.dtype == torch.float16
        self.scaler = torch.amp.GradScaler(precision.device.type, enabled=scaled)
        # The fused SGD starts from zero momentum, which differs only with dampening.
        fused = on_gpu and (scaled or not cfg.SOLVER.DAMPENING)
        self.solvers = build_solvers(nets, cfg, fused)
        # Unless DDP looks for unused parameters, it regroups its gradients after its first step.
        # That changes the order of sums over three or more ranks, and so breaks an exact resume.
        fixed_order = du.get_world_size() > 2 and (cfg.DETERMINISTIC or not on_gpu)
        find_unused = fixed_order or cfg.FIND_UNUSED_PARAMETERS or not task.uses_all_parameters()
        self._trainable = {
            name: _Trainable(nets[name], find_unused or bool(solver.thaw_steps))
            for name, solver in self.solvers.items()
        }
        self._with_gradient: set[str] = set()
        self._parts = 1
        # Walking a network's tree in each step would take the host milliseconds.
        self._modules = [module for net in nets.values() for module in net.modules()]
        self._has_own_train = any(type(it).train is not nn.Module.train for it in self._modules)
        self._training_modes: list[bool] = []

    @property
    def eval_nets(self) -> Nets:
        """The networks as they are evaluated and saved."""
        return {**self.nets, self.main: self.ema.average} if self.ema else self.nets

    def compute_gradients(self, parts: Sequence[Batch], clock: Clock) -> list[Output]:
        """Run the task on each part of a batch. If that fails, the networks are as before."""
        self.clock, self._parts = clock, len(parts)
        snapshot = BufferSnapshot(self._modules, recurse=False)
        try:
            seed_all(self.seed, "step", clock.step, du.get_rank())
            for solver in self.solvers.values():
                solver.prepare(clock)
            self._enter_training_mode()
            self.task.before_step(self.nets, clock)
            return self._accumulate(parts)
        except BaseException:
            snapshot.restore()
            raise

    def backward(self, loss: Tensor, net: str | None = None) -> None:
        name = net or self.main
        if name not in self._trainable:
            raise RuntimeError(f"{name!r} is not among the trained networks {list(self.solvers)}.")
        if not self._trainable[name].awaits_backward:
            raise RuntimeError(
                f"Each backward into {name!r} needs a new forward pass through it, or ranks would "
                "drift apart in silence. Add the losses up instead."
            )
        self._trainable[name].awaits_backward = False
        if inputs := [p for p in self.solvers[name].parameters if p.requires_grad]:
            with torch.autocast(self.precision.device.type, enabled=False):
                waiting.backward(self.scaler.scale(loss / self._parts), inputs)
            self._with_gradient.add(name)

    def update_weights(self) -> dict[str, Tensor]:
        """Step each network that got a gradient, and return the gradients' norms as log fields."""
        norms = {}
        for name, solver in self.solvers.items():
            if name in self._with_gradient:
                self.scaler.unscale_(solver.optimizer)
                norms[self._field("grad_norm", name)] = solver.clip()
                self.scaler.step(solver.optimizer)
        if norms:
            self.scaler.update()
        with torch.no_grad():
            self.task.after_step(self.nets, self.clock)
        if self.ema:
            self.ema.update()
        return norms

    def rates(self, clock: Clock) -> Record:
        return {self._field("lr", name): s.schedule(clock) for name, s in self.solvers.items()}

    def state_dict(self) -> dict[str, Any]:
        """Everything but the main network as it is evaluated, which is saved as `model_state`."""
        others = {n: net for n, net in self.nets.items() if net is not self.eval_nets[self.main]}
        return {
            "nets": {name: net.state_dict() for name, net in others.items()},
            "optimizers": {name: s.optimizer.state_dict() for name, s in self.solvers.items()},
            "scaler": self.scaler.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Load all but the networks' weights."""
        for name, solver in self.solvers.items():
            solver.load_state_dict(state["optimizers"].get(name, {"param_groups": []}))
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])

    def _enter_training_mode(self) -> None:
        if self._has_own_train or [it.training for it in self._modules] != self._training_modes:
            for net in self.nets.values():
                net.train()
            self._training_modes = [module.training for module in self._modules]

    def _accumulate(self, parts: Sequence[Batch]) -> list[Output]:
        outputs, so_far = [], set()
        for number, part in enumerate(parts, 1):
            self._with_gradient = set()
            with contextlib.ExitStack() as contexts:
                contexts.enter_context(self.precision.autocast())
                for wrapper in self._trainable.values():
                    wrapper.awaits_backward = False
                    if number < len(parts) and isinstance(wrapper.net, DistributedDataParallel):
                        contexts.enter_context(wrapper.net.no_sync())
                outputs.append(self.task.train_step({**self.nets, **self._trainable}, part, self))
            so_far |= self._with_gradient
        if so_far != self._with_gradient:
            raise RuntimeError("Every part of a batch must send gradients to the same networks.")
        return outputs

    def _field(self, field: str, net: str) -> str:
        return field if net == self.main else f"{field}_{net}"
