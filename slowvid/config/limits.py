"""Rules across the areas, for values that would fail deep inside torch. It has no keys."""

from collections.abc import Iterator
from typing import Any

from yacs.config import CfgNode

from slowvid.config.defaults.loader import split_option
from slowvid.config.defaults.models import model_name
from slowvid.config.rules import finite
from slowvid.utils.errors import UserError

CONFIG_DEFAULTS: dict[str, Any] = {}

_FINITE = (
    *("MODEL", "X3D", "MVIT", "BN", "MIXUP", "MULTIGRID", "CONTRASTIVE.T"),
    *("DATA.TARGET_FPS", "DATA.TRAIN_JITTER_FPS", "DATA.TRAIN_JITTER_ASPECT_RELATIVE"),
    *("DATA.SSL_COLOR_BRI_CON_SAT", "DATA.SSL_BLUR_SIGMA_MAX", "DATA.TRAIN_PCA_EIGVAL"),
)
_RGB_DATASETS = (
    *("kinetics", "ssv2", "charades", "ava"),
    *("movingdigits", "stripevideos", "stripeboxes", "driftingpatterns"),
)
_MODELS = ("resnet", "slowfast", "x3d", "mvit", "r3d18", "r2plus1d18", "contrastivemodel")


def check_config(cfg: CfgNode) -> Iterator[str]:
    for key in ("MEAN", "STD"):
        if any(isinstance(value, list) for value in cfg.DATA[key]):
            # Raised, as the rules that follow would compare these lists with numbers.
            raise UserError(f"DATA.{key} is {cfg.DATA[key]}; write one list of numbers.")
    yield from finite(cfg, *_FINITE)
    dataset = split_option(cfg, "train" if cfg.TRAIN.ENABLE else "test", "DATASET")
    gives_rgb = dataset.replace("_", "").lower() in _RGB_DATASETS and not cfg.TASK_NAME
    is_ours = model_name(cfg) in _MODELS
    if gives_rgb and is_ours and any(count != 3 for count in cfg.DATA.INPUT_CHANNEL_NUM):
        yield (
            f"DATA.INPUT_CHANNEL_NUM is {cfg.DATA.INPUT_CHANNEL_NUM}, but the data set {dataset} "
            "gives 3 channels, also of grey videos."
        )
