"""The learning rate as a function of the step, so that no scheduler state is saved."""

import bisect
import math
from collections.abc import Callable

from slowvid.config import CfgNode
from slowvid.solver.multigrid import build_plan
from slowvid.utils.clock import Clock

Schedule = Callable[[Clock], float]

_PYSLOWFAST_WARMUP_START = 0.01


def build_schedule(cfg: CfgNode) -> Schedule:
    """Return the function from a step's `Clock` to its learning rate, warm-up included.

    The schedule's time is the fractional epoch, or the step number if `SOLVER.MAX_ITER` is set.
    """
    solver, plan = cfg.SOLVER, build_plan(cfg)
    # Applied here and never to the config, so that a saved config does not scale twice.
    scale = cfg.NUM_SHARDS if solver.BASE_LR_SCALE_NUM_SHARDS else 1
    warmup = solver.WARMUP_ITERS if solver.MAX_ITER else solver.WARMUP_EPOCHS

    def lr_without_warmup(time: float, end: float) -> float:
        if solver.LR_POLICY == "cosine":
            start = warmup if solver.COSINE_AFTER_WARMUP else 0
            progress = (time - start) / (end - start) if end > start else 0
            height = (1 + math.cos(math.pi * progress)) / 2
            return solver.COSINE_END_LR + (solver.BASE_LR - solver.COSINE_END_LR) * height
        if solver.LR_POLICY == "steps_with_relative_lrs":
            steps_reached = bisect.bisect_right(plan.lr_steps, time)
            # An entry of SOLVER.STEPS at or past the end of the run need not have a factor.
            return solver.BASE_LR * plan.lr_factors[min(steps_reached, len(plan.lr_factors)) - 1]
        return solver.BASE_LR

    def learning_rate(clock: Clock) -> float:
        time = clock.step if solver.MAX_ITER else clock.fractional_epoch
        end = clock.num_steps if solver.MAX_ITER else clock.num_epochs
        if time >= warmup:
            return scale * lr_without_warmup(time, end)
        start = _warmup_start(solver)
        rise = lr_without_warmup(warmup, end) - start
        return scale * (start + rise * time / warmup)

    return learning_rate


def _warmup_start(solver: CfgNode) -> float:
    """Return the first learning rate. If unset, it is PySlowFast's, if that is below BASE_LR."""
    if solver.WARMUP_START_LR is not None:
        return solver.WARMUP_START_LR
    if solver.BASE_LR > _PYSLOWFAST_WARMUP_START:
        return _PYSLOWFAST_WARMUP_START
    return solver.BASE_LR / 10
