"""The plan of a multigrid run (Wu et al., 2020): which shapes of batch, when, at what rate.

Smaller clips come in larger batches, so that every step costs about the same. The plan is a pure
function of the config, which it never rewrites.
"""

import itertools
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from slowvid.config import CfgNode
from slowvid.config.defaults.multigrid import uses_multigrid
from slowvid.utils.types import Phase

MULTIGRID_KEYS = ("MULTIGRID.LONG_CYCLE", "MULTIGRID.SHORT_CYCLE")


class MultigridStage(NamedTuple):
    """Epochs that share one shape of the long cycle."""

    end: int  # The first epoch after it.
    phases: Sequence[Phase]  # The short cycle. Its last phase is the stage's own shape.

    @property
    def batch_factor(self) -> int:
        return self.phases[-1].batch_factor


@dataclass(frozen=True)
class MultigridPlan:
    stages: Sequence[MultigridStage]
    #: What stands in for `SOLVER.STEPS` and `SOLVER.LRS`.
    rate_steps: Sequence[float]
    rate_factors: Sequence[float]

    @property
    def num_epochs(self) -> int:
        return self.stages[-1].end

    def stage(self, epoch: int) -> MultigridStage:
        """With `SOLVER.MAX_ITER`, a run may outlast the plan's one stage."""
        return next((stage for stage in self.stages if epoch < stage.end), self.stages[-1])


def build_plan(cfg: CfgNode) -> MultigridPlan:
    """Without multigrid, the plan is one plain stage with the config's own rates."""
    solver, stretch = cfg.SOLVER, cfg.MULTIGRID.EPOCH_FACTOR
    if not uses_multigrid(cfg):
        return MultigridPlan(
            [MultigridStage(solver.MAX_EPOCH, [Phase()])], solver.STEPS, solver.LRS
        )
    if cfg.MULTIGRID.LONG_CYCLE:
        return _long_cycles(cfg)
    stage = MultigridStage(int(solver.MAX_EPOCH * stretch), _short_cycle(cfg, 1, 1))
    return MultigridPlan([stage], [int(step * stretch) for step in solver.STEPS], solver.LRS)


def norm_groups(batch: int, base: int, ranks: int) -> tuple[int, int]:
    """Return the splits of a rank's batch, and the ranks to join, that come nearest `base` clips.

    Splits never fall below that size, and joined ranks never exceed it.
    """
    return _largest_divisor(batch, batch // base), _largest_divisor(ranks, base // batch)


def _long_cycles(cfg: CfgNode) -> MultigridPlan:
    """One cycle for each rate but the last. Then fine-tuning, at the cycle's last shape."""
    solver, keys = cfg.SOLVER, cfg.MULTIGRID
    cycle = [_short_cycle(cfg, time, space) for time, space in keys.LONG_CYCLE_FACTORS]
    *lengths, tuning = (b - a for a, b in itertools.pairwise([*solver.STEPS, solver.MAX_EPOCH]))
    # Steps are shared out as without multigrid, and within a cycle evenly among its shapes.
    parts = [
        (phases, length / len(cycle), solver.GAMMA**drops)
        for drops, length in enumerate(lengths)
        for phases in cycle
    ]
    parts.append((cycle[-1], tuning, solver.GAMMA ** len(lengths)))
    samples = [
        steps * statistics.mean(p.batch_factor for p in phases) for phases, steps, _ in parts
    ]
    *so_far, total = itertools.accumulate(samples)
    num_epochs = solver.MAX_EPOCH * keys.EPOCH_FACTOR
    ends = [round(num_epochs * (done / total)) for done in [*so_far, total]]
    stages = [MultigridStage(end, phases) for end, (phases, _, _) in zip(ends, parts, strict=True)]
    # The rate grows with the stage's batch. Its last drop waits until half-way through the tuning.
    factors = [factor * phases[-1].batch_factor for phases, _, factor in parts]
    return MultigridPlan(stages, [0, *ends[:-2], (ends[-2] + ends[-1]) // 2], factors)


def _short_cycle(cfg: CfgNode, time: float, space: float) -> list[Phase]:
    data, keys = cfg.DATA, cfg.MULTIGRID
    frames, full = round(data.NUM_FRAMES * time), data.TRAIN_CROP_SIZE
    shrinks = keys.SHORT_CYCLE_FACTORS if keys.SHORT_CYCLE else []
    sizes = [max(round(full * factor), 1) for factor in [*shrinks, space]]
    own_factor = round(data.NUM_FRAMES / frames * (full / sizes[-1]) ** 2)
    # Fewer frames may lie further apart, until they span as much as a whole clip.
    widest = data.SAMPLING_RATE * (data.NUM_FRAMES // frames)
    return [
        Phase(
            own_factor * max(round((sizes[-1] / size) ** 2), 1),
            {"num_frames": frames, "crop_size": size, "max_sampling_rate": widest},
        )
        for size in sizes
    ]


def _largest_divisor(number: int, most: int) -> int:
    return max(divisor for divisor in range(1, max(most, 1) + 1) if number % divisor == 0)
