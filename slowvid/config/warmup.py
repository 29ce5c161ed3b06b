"""Keeping a warm-up from starting above the learning rate that it leads to."""

import logging

from yacs.config import CfgNode

from slowvid.config.origins import is_from_stored_run, is_set_after, record_as_default
from slowvid.utils.errors import UserError

logger = logging.getLogger(__name__)

_START = "SOLVER.WARMUP_START_LR"


def unset_inherited_warmup_start(cfg: CfgNode) -> None:
    """Drop a recipe's start of the warm-up when an override lowers the learning rate to it."""
    solver = cfg.SOLVER
    start = solver.WARMUP_START_LR
    is_too_high = start and _warms_up(cfg, solver) and start >= solver.BASE_LR
    if is_too_high and is_set_after(cfg, "SOLVER.BASE_LR", _START):
        logger.info(f"The inherited {_START} {start:g} is unset, as SOLVER.BASE_LR was lowered.")
        solver.WARMUP_START_LR = None
        record_as_default(cfg, [_START])


def refuse_warmup_from_above(cfg: CfgNode) -> None:
    for name, own in {"": {}, **cfg.SOLVER.NETS}.items():
        solver = CfgNode({**cfg.SOLVER, **own})
        start = solver.WARMUP_START_LR
        if start is None or start <= solver.BASE_LR or not _warms_up(cfg, solver):
            continue
        key = f"SOLVER.NETS.{name}.WARMUP_START_LR" if "WARMUP_START_LR" in own else _START
        if not is_from_stored_run(cfg, key):
            network = f" of the network {name}" if name else ""
            raise UserError(
                f"{key} is {start:g}, so the warm-up would start above the base learning "
                f"rate{network}, {solver.BASE_LR:g}. Lower it, or set it to None for the default."
            )


def _warms_up(cfg: CfgNode, solver: CfgNode) -> bool:
    return bool(cfg.TRAIN.ENABLE and (solver.WARMUP_EPOCHS or solver.WARMUP_ITERS))
