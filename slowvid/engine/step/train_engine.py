"""One optimizer step of all networks: accumulation, mixed precision and the weight average."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from slowvid.checkpoint.weights import load_strict
from slowvid.config import CfgNode
from slowvid.engine.step.backup import StepBackup
from slowvid.engine.step.finite import GRADIENT_OF, FiniteCheck
from slowvid.engine.step.modes import TrainingModes
from slowvid.engine.step.parallel import DDPStrategy
from slowvid.engine.step.sharding import FSDPStrategy
from slowvid.models.build import with_configured_norms
from slowvid.models.precision import Precision
from slowvid.solver.ema import ModelEma
from slowvid.solver.solver import build_solvers
from slowvid.tasks import Nets, Task, Turns
from slowvid.tasks.base import turns_of
from slowvid.utils import distributed as du
from slowvid.utils.clock import Clock
from slowvid.utils.errors import UserError
from slowvid.utils.seeding import seed_all
from slowvid.utils.types import Batch, Output, Record

# Below this loss scale, a float16 gradient that is not finite is no longer taken for an overflow.
_LOWEST_LOSS_SCALE = 1e-4


class _Trainable(nn.Module):
    """What a task calls in training. It is the same in one process, so mistakes show there too."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net
        self.awaits_backward = False

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        self.awaits_backward |= torch.is_grad_enabled()
        return self.net(*args, **kwargs)


class TrainEngine:
    """Takes the networks on the CPU. It is also the `Step` that a task's `train_step` gets."""

    clock: Clock

    def __init__(self, task: Task, nets: Nets, cfg: CfgNode, precision: Precision) -> None:
        self.task, self.nets, self.precision, self.seed = task, nets, precision, cfg.RNG_SEED
        self.main = next(iter(nets))
        for net in nets.values():  # A task may have built it without `build_model`.
            with_configured_norms(net, cfg)
        self.modes = TrainingModes(nets, cfg)
        decay = cfg.SOLVER.EMA_DECAY
        self.ema = ModelEma(nets[self.main], decay) if decay else None
        self.parallel = _build_parallel(cfg, task, precision)
        for name, net in nets.items():
            self.parallel.place(net, is_main=name == self.main)
        if self.ema:
            self.parallel.place(self.ema.average, is_main=True)
        scaled = precision.dtype == torch.float16
        self.scaler = torch.amp.GradScaler(precision.device.type, enabled=scaled)
        # The fused SGD starts from zero momentum, which differs only with dampening.
        fused = self.parallel.can_fuse and (scaled or not cfg.SOLVER.DAMPENING)
        self.solvers = build_solvers(nets, cfg, fused)
        wrapped = self.parallel.wrap(nets, self.solvers)
        self._trainable = {name: _Trainable(net) for name, net in wrapped.items()}
        self.steps_taken = 0
        #: Whether an update has begun and not ended, so that the weights belong to no step.
        self.is_mid_step = False
        #: On a GPU, waiting for a step's `FiniteCheck` would stall it, so the next step reads it.
        self.checks_late = precision.device.type == "cuda"
        self._unchecked: tuple[FiniteCheck, StepBackup] | None = None
        self._backup: StepBackup | None = None  # Of the step in progress.
        self._must_be_finite: list[tuple[str, Tensor]] = []
        self._norms: dict[str, Tensor] = {}
        self._with_gradient: set[str] = set()
        self._parts = 1
        # Walking a network's tree in each step would take the host milliseconds.
        self._modules = [module for net in nets.values() for module in net.modules()]
        self._has_own_train = any(type(it).train is not nn.Module.train for it in self._modules)
        self._training_modes: list[bool] = []
        self._changed_after_update = self._find_changed_after_update()

    @property
    def eval_nets(self) -> Nets:
        """The networks as they are evaluated and saved."""
        return {**self.nets, self.main: self.ema.average} if self.ema else self.nets

    def for_evaluation(self) -> contextlib.AbstractContextManager[Nets]:
        """Give `eval_nets` in a form that each rank can run on its own. A collective."""
        return self.parallel.whole(self.eval_nets)

    def forward_backward(self, parts: Sequence[Batch], clock: Clock) -> list[Output]:
        """Run the task on each part of a batch, and update networks at each `yield` of its own.

        If that fails, the networks and optimizers are as before.
        """
        self.clock, self._parts, self._norms = clock, len(parts), {}
        self._must_be_finite = []
        self._backup = backup = StepBackup(self._modules)
        try:
            seed_all(self.seed, "step", clock.step, du.get_rank())
            for solver in self.solvers.values():
                solver.prepare(clock)
            self._enter_training_mode(clock.step)
            self.task.before_step(self.nets, clock)
            nets = {**self.nets, **self._trainable}
            turns = [turns_of(self.task, nets, part, self) for part in parts]
            while not (outputs := self._accumulate(turns)):
                # A later turn may still fail, or have a loss that is not finite.
                backup.add_scaler(self.scaler)
                for name in self._with_gradient:
                    backup.add_optimizer(self.solvers[name].optimizer)
                self._clip_gradients()
                self._step_optimizers()
                for name in self._with_gradient:
                    self.solvers[name].optimizer.zero_grad()
        except BaseException:
            self.undo_unfinished_step()
            raise
        self._must_be_finite[:0] = [item for out in outputs for item in out.scalars.items()]
        return outputs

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
            self._must_be_finite.append((f"The loss of {name}", loss.detach()))
            du.check_in()  # A rank whose forward pass has failed would not join the all-reduce.
            with torch.autocast(self.precision.device.type, enabled=False):
                self.parallel.backward(self.scaler.scale(loss / self._parts), inputs)
            self._with_gradient.add(name)

    def optimizer_step(self) -> dict[str, Tensor]:
        """Step each network that got a gradient, and return the gradients' norms as log fields.

        Raises `NonFiniteStep` on all ranks, with the weights from before that step, if a loss or
        gradient is not finite. With `checks_late`, the next step raises it.
        """
        assert self._backup, "forward_backward comes first."
        monitor = du.failure_monitor()
        with monitor.uninterrupted():
            self.check_last_step_is_finite()
            self._clip_gradients()
            check = FiniteCheck(self.clock, self._must_be_finite, self.precision.device)
            monitor.latest_update = check.finished
            if self.checks_late:
                self._make_update_reversible(check, self._backup)
            elif error := check.result():
                self.undo_unfinished_step()
                raise error

            self.is_mid_step = True
            self._step_optimizers()
            with torch.no_grad():
                self.task.after_step(self.nets, self.clock)
            if self.ema:
                self.ema.update()
            self._unchecked = (check, self._backup) if self.checks_late else None
            self._backup, self.steps_taken, self.is_mid_step = None, self.clock.step + 1, False
        return self._norms

    def check_last_step_is_finite(self) -> None:
        """If the last step has not been checked yet, do so. This waits for the GPU to get there."""
        if self._unchecked:
            (check, backup), self._unchecked = self._unchecked, None
            if error := check.result():
                self.undo_unfinished_step()
                backup.restore()
                self.steps_taken = error.clock.step
                raise error

    def undo_unfinished_step(self) -> None:
        """Put back what `forward_backward` has changed, if `optimizer_step` has not followed."""
        if self._backup:
            self._backup.restore()
            self._backup = None

    def learning_rates(self, clock: Clock) -> Record:
        return {self._field("lr", name): s.schedule(clock) for name, s in self.solvers.items()}

    def state_dict(self) -> dict[str, Any]:
        """Return all but the networks' weights."""
        optimizers = {name: it.optimizer.state_dict() for name, it in self.solvers.items()}
        return {"optimizers": optimizers, "scaler": self.scaler.state_dict()}

    def load_weights(
        self, evaluated: Mapping[str, Tensor], by_name: Mapping[str, Any], path: str
    ) -> None:
        """`evaluated` goes to the main network's average, and to itself unless it is named."""
        pairs = [(self.ema.average, evaluated)] if self.ema else []
        named = {self.main: evaluated, **by_name}
        pairs += [(net, named[name]) for name, net in self.nets.items() if name in named]
        for net, weights in pairs:
            with self.parallel.whole({"net": net}, to_change=True) as whole:
                load_strict(whole["net"], weights, path)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, solver in self.solvers.items():
            solver.load_state_dict(state["optimizers"].get(name, {"param_groups": []}))
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])

    def _enter_training_mode(self, step: int) -> None:
        has_changed = [module.training for module in self._modules] != self._training_modes
        if has_changed or self._has_own_train or step in self.modes.thaw_steps:
            self.modes.enter(self.nets, step)
            self._training_modes = [module.training for module in self._modules]

    def _accumulate(self, turns: Sequence[Turns]) -> list[Output]:
        """Take each part's next turn. Return their outputs if it was the last."""
        outputs, so_far = [], set()
        for number, turn in enumerate(turns, 1):
            self._with_gradient = set()
            with contextlib.ExitStack() as contexts:
                contexts.enter_context(self.precision.autocast())
                for wrapper in self._trainable.values():
                    wrapper.awaits_backward = False
                    if number < len(turns):
                        contexts.enter_context(self.parallel.accumulating(wrapper.net))
                try:
                    next(turn)
                except StopIteration as end:
                    outputs.append(end.value)
            so_far |= self._with_gradient
        if so_far != self._with_gradient or len(outputs) not in (0, len(turns)):
            raise RuntimeError(
                "Every part of a batch must send gradients to the same networks, in the same turns."
            )
        return outputs

    def _clip_gradients(self) -> None:
        for name, solver in self.solvers.items():
            if name not in self._with_gradient:
                continue
            self.scaler.unscale_(solver.optimizer)
            self._norms[self._field("grad_norm", name)] = norm = solver.clip()
            if self.scaler.is_enabled():
                # Overflows are normal in float16: the scaler skips the step, and lowers its scale.
                scale = self.scaler.scale(torch.ones_like(norm))
                norm = norm.where(scale < _LOWEST_LOSS_SCALE, 0.0)
            self._must_be_finite.append((f"{GRADIENT_OF} {name}", norm))

    def _step_optimizers(self) -> None:
        for name, solver in self.solvers.items():
            if name in self._with_gradient:
                self.scaler.step(solver.optimizer)
        if self._with_gradient:
            self.scaler.update()

    def _make_update_reversible(self, check: FiniteCheck, backup: StepBackup) -> None:
        """The update is queued before the check's result is known on the host."""
        for name in self._with_gradient:
            solver = self.solvers[name]
            if solver.is_fused:
                solver.skip_step = check.found_inf
            else:
                backup.add_optimizer(solver.optimizer)
        backup.add_scaler(self.scaler)
        backup.add_tensors(self._changed_after_update)
        if self.ema:
            backup.add_buffers(self.ema.average.modules())

    def _find_changed_after_update(self) -> list[Tensor]:
        """Return the saved parameters that the EMA or the task's `after_step` may change."""
        nets = [self.ema.average] if self.ema else []
        if type(self.task).after_step is not Task.after_step:
            nets += self.nets.values()
        saved = (tensor for net in nets for tensor in net.state_dict(keep_vars=True).values())
        return [tensor for tensor in saved if isinstance(tensor, nn.Parameter)]

    def _field(self, field: str, net: str) -> str:
        return field if net == self.main else f"{field}_{net}"


def _build_parallel(cfg: CfgNode, task: Task, precision: Precision) -> DDPStrategy:
    if cfg.DIST_STRATEGY == "ddp" or du.get_world_size() == 1:
        # Unless DDP looks for unused parameters, it regroups its gradients after its first step.
        # That changes the order of sums over three or more ranks, and so breaks an exact resume.
        is_exact = cfg.DETERMINISTIC or precision.device.type != "cuda"
        may_skip = cfg.FIND_UNUSED_PARAMETERS or not task.uses_all_parameters()
        return DDPStrategy(precision, may_skip or (is_exact and du.get_world_size() > 2))
    if not task.can_shard:
        raise UserError(
            f"FSDP cannot run the task {type(task).__name__} as it is configured: its steps use "
            "weights outside the network's forward pass. Set DIST_STRATEGY ddp."
        )
    return FSDPStrategy(precision, within_machines=cfg.DIST_STRATEGY == "hsdp")
