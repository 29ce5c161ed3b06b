"""Checks that span several areas, for values that would otherwise fail deep inside torch.

This module is listed with the modules in `defaults/`, but declares no options.
"""

from collections.abc import Iterator
from typing import Any

from yacs.config import CfgNode

from slowvid.config.rules import finite
from slowvid.utils.errors import UserError

CONFIG_DEFAULTS: dict[str, Any] = {}

_MUST_BE_FINITE = (
    *("MODEL", "X3D", "MVIT", "BN", "MIXUP", "MULTIGRID", "CONTRASTIVE.T"),
    *("DATA.TARGET_FPS", "DATA.TRAIN_JITTER_FPS", "DATA.TRAIN_JITTER_ASPECT_RELATIVE"),
    *("DATA.SSL_COLOR_BRI_CON_SAT", "DATA.SSL_BLUR_SIGMA_MAX", "DATA.TRAIN_PCA_EIGVAL"),
)


def check_config(cfg: CfgNode) -> Iterator[str]:
    """Yield an error message for each option that holds an infinite number."""
    for key in ("MEAN", "STD"):
        if any(isinstance(value, list) for value in cfg.DATA[key]):
            # Raised at once, because later checks would compare the inner lists with numbers.
            raise UserError(f"DATA.{key} is {cfg.DATA[key]}; write one list of numbers.")
    yield from finite(cfg, *_MUST_BE_FINITE)
