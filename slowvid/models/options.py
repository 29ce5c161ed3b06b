"""Turns config options into the plain settings that several model builders pass to layers."""

import logging
from collections.abc import Sequence
from typing import Any

from slowvid.config import CfgNode
from slowvid.models.heads import Classifier, RoIPooling
from slowvid.models.layers.norm import Sync
from slowvid.models.layers.stages import BlockStyle

logger = logging.getLogger(__name__)


def classifier(cfg: CfgNode) -> Classifier:
    model = cfg.MODEL
    return Classifier(
        num_classes=model.NUM_CLASSES,
        dropout_rate=model.DROPOUT_RATE,
        activation=model.HEAD_ACT,
        init_std=model.FC_INIT_STD,
        detach=model.DETACH_FINAL_FC,
    )


def roi_pooling(cfg: CfgNode) -> RoIPooling | None:
    """Return the RoIAlign settings, or None unless `DETECTION.ENABLE` is set."""
    detection = cfg.DETECTION
    if not detection.ENABLE:
        return None
    return RoIPooling(
        detection.ROI_XFORM_RESOLUTION, detection.SPATIAL_SCALE_FACTOR, detection.ALIGNED
    )


def block_style(cfg: CfgNode) -> BlockStyle:
    return BlockStyle(
        transform=cfg.RESNET.TRANS_FUNC,
        nonlocal_softmax=cfg.NONLOCAL.INSTANTIATION == "softmax",
        inplace_relu=cfg.RESNET.INPLACE_RELU,
        zero_final_norm=cfg.RESNET.ZERO_INIT_FINAL_BN,
        zero_final_conv=cfg.RESNET.ZERO_INIT_FINAL_CONV,
        recompute=cfg.MODEL.ACT_CHECKPOINT,
    )


def norm_sync(cfg: CfgNode) -> Sync:
    """Return which ranks share batch norm statistics, as the `sync` of `set_norm_mode`."""
    if cfg.BN.GLOBAL_SYNC:
        return "world"
    return cfg.BN.NUM_SYNC_DEVICES if cfg.BN.NUM_SYNC_DEVICES > 0 else "machine"


def of_pathway(table: Sequence[Sequence[Any]], stage: int, pathway: int) -> Any:
    """Return `table[stage][pathway]`. A stage with a single entry uses it for every pathway."""
    return table[stage][min(pathway, len(table[stage]) - 1)]


def nonlocal_plan(cfg: CfgNode, stage: int, pathway: int) -> dict[str, Any]:
    """Return the non-local fields of a `StagePlan`."""
    return {
        "nonlocal_after": of_pathway(cfg.NONLOCAL.LOCATION, stage, pathway),
        "nonlocal_pool": of_pathway(cfg.NONLOCAL.POOL, stage, pathway),
        "nonlocal_groups": of_pathway(cfg.NONLOCAL.GROUP, stage, pathway),
    }


def warn_ignored(key: str, model: str) -> None:
    """Warn that a config option has no effect on a model, as in PySlowFast."""
    logger.warning(
        f"{key} is ignored, as it is by PySlowFast's {model}, so that PySlowFast's checkpoints fit."
    )


def drop_connect_rate(cfg: CfgNode, stage: int) -> float:
    """Return a stage's stochastic depth probability. The last has `MODEL.DROPCONNECT_RATE`."""
    return cfg.MODEL.DROPCONNECT_RATE * (stage + 2) / 5
