"""Multigrid training (Wu et al., 2020): each epoch's clip shapes, batch sizes and learning rate.

Smaller clips come in larger batches, so that every step costs about the same. The plan is a pure
function of the config, and the config is never changed.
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

    end: int  # The first epoch after the stage.
    phases: Sequence[Phase]  # The short cycle. Its last phase is the stage's own shape.

    @property
    def batch_factor(self) -> int:
        """The stage's batch size, as a multiple of `TRAIN.BATCH_SIZE`."""
        return self.phases[-1].batch_factor


@dataclass(frozen=True)
class MultigridPlan:
    """The stages of a run, and the learning rate schedule that goes with them."""

    stages: Sequence[MultigridStage]
    #: These two replace `SOLVER.STEPS` and `SOLVER.LRS`.
    lr_steps: Sequence[float]
    lr_factors: Sequence[float]

    @property
    def num_epochs(self) -> int:
        return self.stages[-1].end

    def stage(self, epoch: int) -> MultigridStage:
        """Return an epoch's stage. With `SOLVER.MAX_ITER`, a run may outlast the last stage."""
        return next((stage for stage in self.stages if epoch < stage.end), self.stages[-1])


def build_plan(cfg: CfgNode) -> MultigridPlan:
    """Return the run's plan. Without multigrid, that is one stage with the config's schedule."""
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
    """Choose batch norm groups of about `base` clips, for `ranks` ranks with `batch` clips each.

    Returns:
        The number of splits of a rank's batch, each with at least `base` clips, and the number of
        ranks that synchronise their statistics, with at most `base` clips together.
    """
    return _largest_divisor(batch, batch // base), _largest_divisor(ranks, base // batch)


class _Segment(NamedTuple):
    """A stage of the long cycle, before its length is converted to whole epochs."""

    phases: Sequence[Phase]
    #: The segment's optimizer steps, counted in epochs of a run without multigrid.
    length: float
    lr_factor: float


def _long_cycles(cfg: CfgNode) -> MultigridPlan:
    """Plan a long cycle for each learning rate but the last, which fine-tunes the last shape."""
    solver = cfg.SOLVER
    cycle = [_short_cycle(cfg, time, space) for time, space in cfg.MULTIGRID.LONG_CYCLE_FACTORS]
    boundaries = [*solver.STEPS, solver.MAX_EPOCH]
    *cycle_lengths, tuning_length = (end - start for start, end in itertools.pairwise(boundaries))

    # Each learning rate gets the same share of the steps as without multigrid. The shapes of a
    # cycle get equal shares.
    segments = [
        _Segment(phases, length / len(cycle), solver.GAMMA**num_drops)
        for num_drops, length in enumerate(cycle_lengths)
        for phases in cycle
    ]
    segments.append(_Segment(cycle[-1], tuning_length, solver.GAMMA ** len(cycle_lengths)))

    # The epochs are shared out by the number of samples that each segment's steps take.
    samples = [
        segment.length * statistics.mean(phase.batch_factor for phase in segment.phases)
        for segment in segments
    ]
    cumulative_samples = list(itertools.accumulate(samples))
    num_epochs = solver.MAX_EPOCH * cfg.MULTIGRID.EPOCH_FACTOR
    ends = [round(num_epochs * (done / cumulative_samples[-1])) for done in cumulative_samples]
    stages = [
        MultigridStage(end, segment.phases) for end, segment in zip(ends, segments, strict=True)
    ]

    # The learning rate grows with the batch size. Its last drop comes half-way through fine-tuning.
    lr_factors = [segment.lr_factor * segment.phases[-1].batch_factor for segment in segments]
    lr_steps = [0, *ends[:-2], (ends[-2] + ends[-1]) // 2]
    return MultigridPlan(stages, lr_steps, lr_factors)


def _short_cycle(cfg: CfgNode, time_factor: float, space_factor: float) -> list[Phase]:
    """Return the phases of a stage whose frame count and crop size are scaled by these factors."""
    data, multigrid = cfg.DATA, cfg.MULTIGRID
    num_frames, full_size = round(data.NUM_FRAMES * time_factor), data.TRAIN_CROP_SIZE
    short_factors = multigrid.SHORT_CYCLE_FACTORS if multigrid.SHORT_CYCLE else []
    sizes = [max(round(full_size * factor), 1) for factor in [*short_factors, space_factor]]
    stage_size = sizes[-1]
    stage_batch_factor = round(data.NUM_FRAMES / num_frames * (full_size / stage_size) ** 2)
    # Fewer frames may lie further apart, until they span as much as a whole clip.
    max_sampling_rate = data.SAMPLING_RATE * (data.NUM_FRAMES // num_frames)
    return [
        Phase(
            stage_batch_factor * max(round((stage_size / size) ** 2), 1),
            {"num_frames": num_frames, "crop_size": size, "max_sampling_rate": max_sampling_rate},
        )
        for size in sizes
    ]


def _largest_divisor(number: int, at_most: int) -> int:
    return max(divisor for divisor in range(1, max(at_most, 1) + 1) if number % divisor == 0)
