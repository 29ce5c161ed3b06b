"""The learning rate as a function of the step, so that no scheduler state is saved."""

import bisect
import functools
import logging
import math
import numbers
from collections.abc import Callable

from fvcore.common.registry import Registry

from slowvid.config import CfgNode, with_keys
from slowvid.solver.multigrid import build_plan
from slowvid.utils.clock import Clock
from slowvid.utils.errors import UserError
from slowvid.utils.plugins import lookup

logger = logging.getLogger(__name__)

#: The functions that `SOLVER.LR_POLICY` may name. Each takes the config, the time and the length of
#: the run, and returns the learning rate. Both count epochs, with fractions, or steps if
#: `SOLVER.MAX_ITER` is set. The warm-up replaces the start of the schedule.
LR_POLICY_REGISTRY = Registry("LR_POLICY")

Schedule = Callable[[Clock], float]

_PYSLOWFAST_WARMUP_START = 0.01


@LR_POLICY_REGISTRY.register()
def constant(cfg: CfgNode, time: float, length: float) -> float:
    """Keep the base learning rate."""
    return cfg.SOLVER.BASE_LR


@LR_POLICY_REGISTRY.register()
def cosine(cfg: CfgNode, time: float, length: float) -> float:
    """Fall from the base learning rate to `SOLVER.COSINE_END_LR`, along half a cosine wave."""
    solver = cfg.SOLVER
    start = _warmup_length(solver) if solver.COSINE_AFTER_WARMUP else 0
    height = (1 + math.cos(math.pi * _progress(time, start, length))) / 2
    return solver.COSINE_END_LR + (solver.BASE_LR - solver.COSINE_END_LR) * height


@LR_POLICY_REGISTRY.register()
def linear(cfg: CfgNode, time: float, length: float) -> float:
    """Fall in a straight line, from the end of the warm-up, to `SOLVER.LINEAR_END_LR`."""
    solver = cfg.SOLVER
    height = 1 - _progress(time, _warmup_length(solver), length)
    return solver.LINEAR_END_LR + (solver.BASE_LR - solver.LINEAR_END_LR) * height


@LR_POLICY_REGISTRY.register()
def steps_with_relative_lrs(cfg: CfgNode, time: float, length: float) -> float:
    """Multiply the base learning rate by `SOLVER.LRS[i]` from time `SOLVER.STEPS[i]` on."""
    plan = build_plan(cfg)
    steps_reached = bisect.bisect_right(plan.lr_steps, time)
    # An entry of SOLVER.STEPS at or past the end of the run need not have a factor.
    return cfg.SOLVER.BASE_LR * plan.lr_factors[min(steps_reached, len(plan.lr_factors)) - 1]


def build_schedule(cfg: CfgNode) -> Schedule:
    """Return the function from a step's `Clock` to its learning rate, warm-up included.

    The schedule's time is the fractional epoch, or the step number if `SOLVER.MAX_ITER` is set.
    """
    solver = cfg.SOLVER
    policy = lookup(LR_POLICY_REGISTRY, solver.LR_POLICY, "SOLVER.LR_POLICY")
    if solver.WARMUP_ITERS and not solver.MAX_ITER:
        return _schedule_with_warmup_in_steps(cfg)
    # Applied here and never to the config, so that a saved config does not scale twice.
    scale = cfg.NUM_SHARDS if solver.BASE_LR_SCALE_NUM_SHARDS else 1
    warmup = _warmup_length(solver)

    def lr_without_warmup(time: float, end: float) -> float:
        value = policy(cfg, time, end)
        if not (isinstance(value, numbers.Real) and 0 <= float(value) < math.inf):
            raise UserError(
                f"SOLVER.LR_POLICY {solver.LR_POLICY} returned {value!r} at time {time:g} of "
                f"{end:g}. A learning rate must be a finite number from 0."
            )
        return float(value)

    def learning_rate(clock: Clock) -> float:
        time = clock.step if solver.MAX_ITER else clock.fractional_epoch
        end = clock.num_steps if solver.MAX_ITER else clock.num_epochs
        if time >= warmup:
            return scale * lr_without_warmup(time, end)
        start = _warmup_start(solver)
        rise = lr_without_warmup(warmup, end) - start
        return scale * (start + rise * time / warmup)

    return learning_rate


def _schedule_with_warmup_in_steps(cfg: CfgNode) -> Schedule:
    """For a run that counts epochs: convert the warm-up, once an epoch's length is known."""
    warmup_steps = cfg.SOLVER.WARMUP_ITERS

    @functools.cache
    def schedule_for(steps_in_epoch: int, num_steps: int) -> Schedule:
        if warmup_steps >= num_steps:
            logger.warning(
                f"SOLVER.WARMUP_ITERS is {warmup_steps}, but the run has {num_steps} steps, so the "
                "learning rate never leaves its warm-up. Shorten the warm-up along with the run."
            )
        options = {"SOLVER.WARMUP_EPOCHS": warmup_steps / steps_in_epoch, "SOLVER.WARMUP_ITERS": 0}
        return build_schedule(with_keys(cfg, options))

    return lambda clock: schedule_for(clock.steps_in_epoch, clock.num_steps)(clock)


def _progress(time: float, start: float, end: float) -> float:
    return (time - start) / (end - start) if end > start else 0


def _warmup_length(solver: CfgNode) -> float:
    return solver.WARMUP_ITERS if solver.MAX_ITER else solver.WARMUP_EPOCHS


def _warmup_start(solver: CfgNode) -> float:
    """Return the first learning rate. If unset, it is PySlowFast's, if that is below BASE_LR."""
    if solver.WARMUP_START_LR is not None:
        return solver.WARMUP_START_LR
    if solver.BASE_LR > _PYSLOWFAST_WARMUP_START:
        return _PYSLOWFAST_WARMUP_START
    return solver.BASE_LR / 10
