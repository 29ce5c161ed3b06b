"""Multigrid training options: smaller clips in larger batches, for part of the run."""

from collections.abc import Iterator
from typing import Any

from yacs.config import CfgNode

from slowvid.config.defaults.models import model_name
from slowvid.config.rules import at_least

CONFIG_DEFAULTS: dict[str, Any] = {
    "MULTIGRID": {
        # Turn on the long cycle, which changes the number of frames and the crop size between
        # epochs.
        "LONG_CYCLE": False,
        # The [time, space] factors that the long cycle goes through.
        "LONG_CYCLE_FACTORS": [[0.25, 0.5**0.5], [0.5, 0.5**0.5], [0.5, 1], [1, 1]],
        # Turn on the short cycle, which changes the crop size at each step.
        "SHORT_CYCLE": False,
        # The short cycle goes through these factors, and then the long cycle's current size.
        "SHORT_CYCLE_FACTORS": [0.5, 0.5**0.5],
        # Multigrid training lasts this many times SOLVER.MAX_EPOCH epochs.
        "EPOCH_FACTOR": 1.5,
        # With the long cycle, batch norm computes its statistics over this many clips.
        "BN_BASE_SIZE": 8,
    },
    # With the long cycle, the learning rate is multiplied by this factor at each of SOLVER.STEPS.
    "SOLVER": {"GAMMA": 0.1},
}


def uses_multigrid(cfg: CfgNode) -> bool:
    """Tell whether the long or the short cycle is on."""
    return cfg.MULTIGRID.LONG_CYCLE or cfg.MULTIGRID.SHORT_CYCLE


def check_config(cfg: CfgNode) -> Iterator[str]:
    """Yield an error message for each option that multigrid training cannot work with."""
    if not (uses_multigrid(cfg) and cfg.TRAIN.ENABLE):
        return
    multigrid = cfg.MULTIGRID
    yield from at_least(cfg, 1, "MULTIGRID.BN_BASE_SIZE")
    if not 1 <= cfg.SOLVER.MAX_EPOCH * multigrid.EPOCH_FACTOR < float("inf"):
        yield "SOLVER.MAX_EPOCH times MULTIGRID.EPOCH_FACTOR must be a number from 1."
    if cfg.SOLVER.MAX_ITER or cfg.TRAIN.WORKFLOW:
        yield "MULTIGRID counts epochs of one set. Unset SOLVER.MAX_ITER and TRAIN.WORKFLOW."
    if model_name(cfg) == "mvit":
        yield "MULTIGRID changes the size of clips, but MViT is built for one size. Turn it off."
    if multigrid.SHORT_CYCLE and not _are_factors(multigrid.SHORT_CYCLE_FACTORS):
        yield "MULTIGRID.SHORT_CYCLE_FACTORS must list numbers above 0 and up to 1."
    if multigrid.LONG_CYCLE:
        yield from _check_long_cycle(cfg)


def _check_long_cycle(cfg: CfgNode) -> Iterator[str]:
    """Check that the long cycle has a step schedule, and leaves the model enough frames."""
    solver, factors = cfg.SOLVER, cfg.MULTIGRID.LONG_CYCLE_FACTORS
    yield from at_least(cfg, 0, "SOLVER.GAMMA")
    steps = [step for step in solver.STEPS if type(step) in (int, float)]
    if solver.LR_POLICY != "steps_with_relative_lrs" or not any(steps):
        yield (
            "MULTIGRID.LONG_CYCLE runs once between each two of SOLVER.STEPS. Give at least two, "
            "with SOLVER.LR_POLICY steps_with_relative_lrs."
        )
    elif steps[-1] > solver.MAX_EPOCH:
        yield (
            f"With MULTIGRID.LONG_CYCLE, SOLVER.STEPS ({steps}) must end by SOLVER.MAX_EPOCH "
            f"({solver.MAX_EPOCH}). Scale both."
        )
    if not (factors and all(_are_factors(pair) and len(pair) == 2 for pair in factors)):
        yield "MULTIGRID.LONG_CYCLE_FACTORS must list [time, space] pairs above 0 and up to 1."
        return
    multiple = max(cfg.SLOWFAST.ALPHA, 1) if model_name(cfg) == "slowfast" else 1
    for frames in sorted({round(cfg.DATA.NUM_FRAMES * time) for time, _ in factors}):
        if frames == 0 or frames % multiple:
            need = f"a multiple of SLOWFAST.ALPHA ({multiple})" if multiple > 1 else "some"
            yield (
                f"MULTIGRID.LONG_CYCLE_FACTORS leaves {frames} of DATA.NUM_FRAMES "
                f"({cfg.DATA.NUM_FRAMES}), but the model needs {need}."
            )


def _are_factors(values: Any) -> bool:
    """Tell whether `values` is a non-empty list of numbers above 0 and up to 1."""
    if not isinstance(values, list) or not values:
        return False
    return all(type(value) in (int, float) and 0 < value <= 1 for value in values)
