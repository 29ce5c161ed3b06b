"""The learning rate as a stateless function of the clock."""

import bisect
import math
from collections.abc import Callable

from slowvid.config import CfgNode
from slowvid.solver.multigrid import build_plan
from slowvid.utils.clock import Clock

Schedule = Callable[[Clock], float]

_PYSLOWFAST_WARMUP_START = 0.01


def build_schedule(cfg: CfgNode) -> Schedule:
    """Time is the fractional epoch, or the step when `SOLVER.MAX_ITER` sets the budget."""
    solver, plan = cfg.SOLVER, build_plan(cfg)
    # Applied here and never to the config, so that a saved config does not scale twice.
    scale = cfg.NUM_SHARDS if solver.BASE_LR_SCALE_NUM_SHARDS else 1
    warmup = solver.WARMUP_ITERS if solver.MAX_ITER else solver.WARMUP_EPOCHS

    def policy(time: float, end: float) -> float:
        if solver.LR_POLICY == "cosine":
            start = warmup if solver.COSINE_AFTER_WARMUP else 0
            progress = (time - start) / (end - start) if end > start else 0
            height = (1 + math.cos(math.pi * progress)) / 2
            return solver.COSINE_END_LR + (solver.BASE_LR - solver.COSINE_END_LR) * height
        if solver.LR_POLICY == "steps_with_relative_lrs":
            # A step at or past the end of the run need not have a factor.
            reached = bisect.bisect_right(plan.rate_steps, time)
            return solver.BASE_LR * plan.rate_factors[:reached][-1]
        return solver.BASE_LR

    def rate(clock: Clock) -> float:
        time = clock.step if solver.MAX_ITER else clock.fractional_epoch
        end = clock.num_steps if solver.MAX_ITER else clock.num_epochs
        if time >= warmup:
            return scale * policy(time, end)
        start = _warmup_start(solver)
        rise = policy(warmup, end) - start
        return scale * (start + rise * time / warmup)

    return rate


def _warmup_start(solver: CfgNode) -> float:
    if solver.WARMUP_START_LR is not None:
        return solver.WARMUP_START_LR
    if solver.BASE_LR > _PYSLOWFAST_WARMUP_START:
        return _PYSLOWFAST_WARMUP_START
    return solver.BASE_LR / 10
