"""Rules across the areas, for values that would fail deep inside torch. It has no keys."""

from collections.abc import Iterator
from typing import Any

from yacs.config import CfgNode

from slowvid.config.rules import finite
from slowvid.utils.errors import UserError

CONFIG_DEFAULTS: dict[str, Any] = {}

_FINITE = (
    *("MODEL", "X3D", "MVIT", "BN", "MIXUP", "MULTIGRID", "CONTRASTIVE.T"),
    *("DATA.TARGET_FPS", "DATA.TRAIN_JITTER_FPS", "DATA.TRAIN_JITTER_ASPECT_RELATIVE"),
    *("DATA.SSL_COLOR_BRI_CON_SAT", "DATA.SSL_BLUR_SIGMA_MAX", "DATA.TRAIN_PCA_EIGVAL"),
)


def check_config(cfg: CfgNode) -> Iterator[str]:
    for key in ("MEAN", "STD"):
        if any(isinstance(value, list) for value in cfg.DATA[key]):
            # Raised, as the rules that follow would compare these lists with numbers.
            raise UserError(f"DATA.{key} is {cfg.DATA[key]}; write one list of numbers.")
    yield from finite(cfg, *_FINITE)
