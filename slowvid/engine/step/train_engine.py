"""One training step of a task's networks: forward, backward and the optimizer step.

This is where gradient accumulation, mixed precision, gradient clipping and the EMA happen.
"""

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


class _ForwardTracker(nn.Module):
    """Wraps a network for `train_step`, and notes whether a forward pass awaits its backward pass.

    DDP needs a new forward pass for each backward pass. A single process uses this wrapper too, so
    that a task's mistake shows without several ranks.
    """

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net
        self.awaits_backward = False

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        self.awaits_backward |= torch.is_grad_enabled()
        return self.net(*args, **kwargs)


class TrainEngine:
    """Holds a task's networks with their optimizers, and takes training steps.

    A step is `forward_backward` and then `optimizer_step`. The engine is also the `step` argument
    of the task's `train_step`, which calls `backward`.

    Args:
        task: Computes the losses.
        nets: The networks by name, on the CPU, with the main network first. The engine moves them
            to the device, and wraps them in DDP or shards them with FSDP.
        cfg: The config.
        precision: The device, the autocast dtype and the memory format.
    """

    #: The step in progress.
    clock: Clock

    def __init__(self, task: Task, nets: Nets, cfg: CfgNode, precision: Precision) -> None:
        self.task, self.nets, self.precision, self.seed = task, nets, precision, cfg.RNG_SEED
        #: The name of the main network.
        self.main = next(iter(nets))
        for net in nets.values():  # A task may have built a network without `build_model`.
            with_configured_norms(net, cfg)
        self.modes = TrainingModes(nets, cfg)
        ema_decay = cfg.SOLVER.EMA_DECAY
        self.ema = ModelEma(nets[self.main], ema_decay) if ema_decay else None

        self.parallel = _build_strategy(cfg, task, precision)
        for name, net in nets.items():
            self.parallel.place(net, is_main=name == self.main)
        if self.ema:
            self.parallel.place(self.ema.average, is_main=True)

        is_float16 = precision.dtype == torch.float16
        self.scaler = torch.amp.GradScaler(precision.device.type, enabled=is_float16)
        # The fused SGD starts from zero momentum, which changes the result only with dampening.
        fused = self.parallel.can_fuse and (is_float16 or not cfg.SOLVER.DAMPENING)
        #: The optimizer and learning rate schedule of each network that is trained.
        self.solvers = build_solvers(nets, cfg, fused)
        if cfg.DIST_STRATEGY == "ddp":  # Whole packed weights would undo FSDP's sharding.
            for net in nets.values():
                precision.pack_weights(net, only_frozen=True)
        wrapped = self.parallel.wrap(nets, self.solvers)
        self._trainable = {name: _ForwardTracker(net) for name, net in wrapped.items()}

        self.steps_taken = 0
        #: Whether an update has begun and not ended, so that the weights belong to no step.
        self.is_mid_step = False
        #: On a GPU, waiting for a step's `FiniteCheck` would stall the GPU. So the update goes
        #: ahead, and the next step reads the result and undoes the update if necessary.
        self.checks_late = precision.device.type == "cuda"
        self._unchecked_step: tuple[FiniteCheck, StepBackup] | None = None

        # The state of the step in progress.
        self._backup: StepBackup | None = None
        self._must_be_finite: list[tuple[str, Tensor]] = []
        self._grad_norms: dict[str, Tensor] = {}
        self._nets_with_gradient: set[str] = set()
        self._num_micro_batches = 1

        # These are kept because walking the module trees in each step would take milliseconds.
        self._modules = [module for net in nets.values() for module in net.modules()]
        self._any_module_overrides_train = any(
            type(module).train is not nn.Module.train for module in self._modules
        )
        self._training_modes: list[bool] = []
        self._tensors_to_back_up = self._find_tensors_to_back_up()

    @property
    def eval_nets(self) -> Nets:
        """The networks to evaluate and save. The EMA, if any, replaces the main network."""
        return {**self.nets, self.main: self.ema.average} if self.ema else self.nets

    def for_evaluation(self) -> contextlib.AbstractContextManager[Nets]:
        """Give `eval_nets` unsharded, for each rank to run alone. All ranks must call this."""
        return self.parallel.unsharded(self.eval_nets)

    def forward_backward(self, micro_batches: Sequence[Batch], clock: Clock) -> list[Output]:
        """Set the learning rates, zero the gradients, and run `train_step` on each micro-batch.

        A `train_step` may be a generator, such as a GAN's. The code up to each `yield` is a turn.
        After each turn but the last, the networks that got gradients are updated here.
        If anything raises, the networks and optimizers are put back as they were.

        Returns:
            The task's output for each micro-batch.
        """
        self.clock = clock
        self._num_micro_batches = len(micro_batches)
        self._grad_norms = {}
        self._must_be_finite = []
        self._backup = backup = StepBackup(self._modules)
        try:
            seed_all(self.seed, "step", clock.step, du.get_rank())
            for solver in self.solvers.values():
                solver.prepare(clock)
            self._enter_training_mode(clock.step)
            self.task.before_step(self.nets, clock)
            nets = {**self.nets, **self._trainable}
            train_steps = [turns_of(self.task, nets, batch, self) for batch in micro_batches]
            outputs = self._run_next_turn(train_steps)
            while not outputs:  # There are none yet if `train_step` has yielded.
                self._update_between_turns(backup)
                outputs = self._run_next_turn(train_steps)
        except BaseException:
            self.undo_unfinished_step()
            raise
        # The task's own names for its losses go first, as an error names the first bad value.
        named_scalars = [item for output in outputs for item in output.scalars.items()]
        self._must_be_finite = named_scalars + self._must_be_finite
        return outputs

    def backward(self, loss: Tensor, net: str | None = None) -> None:
        """Add the gradient of a micro-batch's mean loss to `net` (default: the main network)."""
        name = net or self.main
        if name not in self._trainable:
            raise RuntimeError(f"{name!r} is not among the trained networks {list(self.solvers)}.")
        if not self._trainable[name].awaits_backward:
            raise RuntimeError(
                f"Each backward into {name!r} needs a new forward pass through it, or ranks would "
                "drift apart in silence. Add the losses up instead."
            )
        self._trainable[name].awaits_backward = False
        unfrozen = [weight for weight in self.solvers[name].parameters if weight.requires_grad]
        if not unfrozen:
            return
        self._must_be_finite.append((f"The loss of {name}", loss.detach()))
        # A rank whose forward pass has failed would never join the gradients' all-reduce.
        du.raise_if_any_rank_failed()
        with torch.autocast(self.precision.device.type, enabled=False):
            self.parallel.backward(self.scaler.scale(loss / self._num_micro_batches), unfrozen)
        self._nets_with_gradient.add(name)

    def optimizer_step(self) -> dict[str, Tensor]:
        """Clip the gradients, step each network that got gradients, and update the EMA.

        Returns:
            The gradient norms before clipping, under their names in the log.

        Raises:
            NonFiniteStep: On all ranks, if a loss or gradient is not finite. The weights are then
                as before the bad step. On a GPU, the error comes from the next `optimizer_step`
                or from `check_last_step_is_finite`.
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
            elif error := check.error():
                self.undo_unfinished_step()
                raise error

            self.is_mid_step = True
            self._step_optimizers()
            with torch.no_grad():
                self.task.after_step(self.nets, self.clock)
            if self.ema:
                self.ema.update()
            self._unchecked_step = (check, self._backup) if self.checks_late else None
            self._backup = None
            self.steps_taken = self.clock.step + 1
            self.is_mid_step = False
        return self._grad_norms

    def check_last_step_is_finite(self) -> None:
        """Undo the last step and raise `NonFiniteStep` if its losses or gradients were not finite.

        This waits for the GPU to reach that step. It does nothing if the step is already checked.
        """
        if not self._unchecked_step:
            return
        check, backup = self._unchecked_step
        self._unchecked_step = None
        if error := check.error():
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
        """Return each network's learning rate at the clock's step, under its name in the log."""
        return {
            self._log_field("lr", name): solver.schedule(clock)
            for name, solver in self.solvers.items()
        }

    def state_dict(self) -> dict[str, Any]:
        """Return the state of the optimizers and the gradient scaler, but not the weights."""
        optimizers = {name: solver.optimizer.state_dict() for name, solver in self.solvers.items()}
        return {"optimizers": optimizers, "scaler": self.scaler.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, solver in self.solvers.items():
            solver.load_state_dict(state["optimizers"].get(name, {"param_groups": []}))
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])

    def load_weights(
        self, model_state: Mapping[str, Tensor], net_states: Mapping[str, Any], path: str
    ) -> None:
        """Load a checkpoint's weights into the networks. All ranks must call this.

        Args:
            model_state: Goes into the EMA, and into the main network unless `net_states` has it.
            net_states: State dicts by network name.
            path: The checkpoint's path, for error messages.
        """
        states = {self.main: model_state, **net_states}
        to_load = [(self.ema.average, model_state)] if self.ema else []
        to_load += [(net, states[name]) for name, net in self.nets.items() if name in states]
        for net, state_dict in to_load:
            with self.parallel.unsharded({"net": net}, write_back=True) as unsharded:
                load_strict(unsharded["net"], state_dict, path)

    def _enter_training_mode(self, step: int) -> None:
        """Call `train()` on the networks, unless that would certainly change nothing."""
        has_changed = [module.training for module in self._modules] != self._training_modes
        if has_changed or self._any_module_overrides_train or step in self.modes.unfreeze_steps:
            self.modes.enter(self.nets, step)
            self._training_modes = [module.training for module in self._modules]

    def _run_next_turn(self, train_steps: Sequence[Turns]) -> list[Output]:
        """Run each micro-batch's `train_step` up to its next `yield`, accumulating gradients.

        Returns:
            The micro-batches' outputs if `train_step` has returned, and else an empty list.
        """
        outputs: list[Output] = []
        with_any_gradient: set[str] = set()
        for index, train_step in enumerate(train_steps):
            is_last_micro_batch = index == len(train_steps) - 1
            self._nets_with_gradient = set()
            with contextlib.ExitStack() as contexts:
                contexts.enter_context(self.precision.autocast())
                for tracker in self._trainable.values():
                    tracker.awaits_backward = False
                    if not is_last_micro_batch:
                        contexts.enter_context(self.parallel.no_sync(tracker.net))
                try:
                    next(train_step)
                except StopIteration as end:
                    outputs.append(end.value)
            with_any_gradient |= self._nets_with_gradient
        # Only the last micro-batch all-reduces gradients, so it must reach all these networks.
        some_have_turns_left = 0 < len(outputs) < len(train_steps)
        if with_any_gradient != self._nets_with_gradient or some_have_turns_left:
            raise RuntimeError(
                "Every micro-batch must send gradients to the same networks, in the same turns."
            )
        return outputs

    def _update_between_turns(self, backup: StepBackup) -> None:
        """Step the networks that got gradients, at a `yield` of the task's `train_step`."""
        # A later turn may still fail, or have a loss that is not finite.
        backup.add_scaler(self.scaler)
        for name in self._nets_with_gradient:
            backup.add_optimizer(self.solvers[name].optimizer)
        self._clip_gradients()
        self._step_optimizers()
        for name in self._nets_with_gradient:
            self.solvers[name].optimizer.zero_grad()

    def _clip_gradients(self) -> None:
        """Unscale and clip the gradients, and keep their norms for the log and the NaN check."""
        for name, solver in self.solvers.items():
            if name not in self._nets_with_gradient:
                continue
            self.scaler.unscale_(solver.optimizer)
            norm = solver.clip()
            self._grad_norms[self._log_field("grad_norm", name)] = norm
            if self.scaler.is_enabled():
                # Overflows are normal in float16: the scaler skips the step, and lowers its scale.
                # Scaling a 1 reads the loss scale without waiting for the GPU.
                loss_scale = self.scaler.scale(torch.ones_like(norm))
                scale_cannot_help = loss_scale < _LOWEST_LOSS_SCALE
                norm = torch.where(scale_cannot_help, norm, 0.0)
            self._must_be_finite.append((f"{GRADIENT_OF} {name}", norm))

    def _step_optimizers(self) -> None:
        for name, solver in self.solvers.items():
            if name in self._nets_with_gradient:
                self.scaler.step(solver.optimizer)
        if self._nets_with_gradient:
            self.scaler.update()

    def _make_update_reversible(self, check: FiniteCheck, backup: StepBackup) -> None:
        """Prepare for an update that is queued on the GPU before the check's result is known.

        A fused optimizer skips a bad step by itself. All else that the update changes is copied.
        """
        for name in self._nets_with_gradient:
            solver = self.solvers[name]
            if solver.is_fused:
                solver.skip_step = check.found_inf
            else:
                backup.add_optimizer(solver.optimizer)
        backup.add_scaler(self.scaler)
        backup.add_tensors(self._tensors_to_back_up)
        if self.ema:
            backup.add_buffers(self.ema.average.modules())

    def _find_tensors_to_back_up(self) -> list[Tensor]:
        """Return the saved parameters that the EMA or the task's `after_step` may change."""
        nets = [self.ema.average] if self.ema else []
        if type(self.task).after_step is not Task.after_step:
            nets += self.nets.values()
        saved = (tensor for net in nets for tensor in net.state_dict(keep_vars=True).values())
        return [tensor for tensor in saved if isinstance(tensor, nn.Parameter)]

    def _log_field(self, field: str, net: str) -> str:
        """Return `lr` for the main network, for example, and `lr_critic` for another."""
        return field if net == self.main else f"{field}_{net}"


def _build_strategy(cfg: CfgNode, task: Task, precision: Precision) -> DDPStrategy:
    """Return the DDP or FSDP strategy that `DIST_STRATEGY` asks for."""
    if cfg.DIST_STRATEGY == "ddp" or du.get_world_size() == 1:
        may_have_unused = cfg.FIND_UNUSED_PARAMETERS or not task.uses_all_parameters()
        # Unless DDP looks for unused parameters, it rebuilds its buckets after its first step.
        # That changes the order of sums over three or more ranks, and so breaks an exact resume.
        is_deterministic = cfg.DETERMINISTIC or precision.device.type != "cuda"
        needs_fixed_buckets = is_deterministic and du.get_world_size() > 2
        return DDPStrategy(precision, find_unused=may_have_unused or needs_fixed_buckets)
    if not task.can_shard:
        raise UserError(
            f"FSDP cannot run the task {type(task).__name__} as it is configured: its steps use "
            "weights outside the network's forward pass. Set DIST_STRATEGY ddp."
        )
    return FSDPStrategy(precision, within_machines=cfg.DIST_STRATEGY == "hsdp")
