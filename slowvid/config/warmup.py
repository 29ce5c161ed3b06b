"""Fitting a recipe's warm-up to overrides, and keeping it from starting too high."""

import logging

from yacs.config import CfgNode

from slowvid.config.origins import is_from_stored_run, is_set_after, record_as_default
from slowvid.utils.errors import UserError

logger = logging.getLogger(__name__)

_START_OPTION = "SOLVER.WARMUP_START_LR"


def unset_inherited_warmup_epochs(cfg: CfgNode) -> None:
    """Let an override of `WARMUP_ITERS` replace a recipe's `WARMUP_EPOCHS`."""
    if cfg.SOLVER.WARMUP_ITERS and is_set_after(cfg, "SOLVER.WARMUP_ITERS", "SOLVER.WARMUP_EPOCHS"):
        cfg.SOLVER.WARMUP_EPOCHS = 0.0
        record_as_default(cfg, ["SOLVER.WARMUP_EPOCHS"])


def unset_inherited_warmup_start(cfg: CfgNode) -> None:
    """Reset an inherited `WARMUP_START_LR` if an override lowers `BASE_LR` to it or below."""
    solver = cfg.SOLVER
    start = solver.WARMUP_START_LR
    is_too_high = start and _warms_up(cfg, solver) and start >= solver.BASE_LR
    if is_too_high and is_set_after(cfg, "SOLVER.BASE_LR", _START_OPTION):
        logger.info(
            f"The inherited {_START_OPTION} {start:g} is unset, as SOLVER.BASE_LR was lowered."
        )
        solver.WARMUP_START_LR = None
        record_as_default(cfg, [_START_OPTION])


def refuse_warmup_from_above(cfg: CfgNode) -> None:
    """Raise a `UserError` if any network's warm-up starts above its base learning rate."""
    # The empty name stands for SOLVER itself, without a network's overrides.
    for name, overrides in {"": {}, **cfg.SOLVER.NETS}.items():
        solver = CfgNode({**cfg.SOLVER, **overrides})
        start = solver.WARMUP_START_LR
        if start is None or start <= solver.BASE_LR or not _warms_up(cfg, solver):
            continue
        key = _START_OPTION
        if "WARMUP_START_LR" in overrides:
            key = f"SOLVER.NETS.{name}.WARMUP_START_LR"
        if not is_from_stored_run(cfg, key):
            network = f" of the network {name}" if name else ""
            raise UserError(
                f"{key} is {start:g}, so the warm-up would start above the base learning "
                f"rate{network}, {solver.BASE_LR:g}. Lower it, or set it to None for the default."
            )


def _warms_up(cfg: CfgNode, solver: CfgNode) -> bool:
    return bool(cfg.TRAIN.ENABLE and (solver.WARMUP_EPOCHS or solver.WARMUP_ITERS))
