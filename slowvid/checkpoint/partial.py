"""Raising an error for pre-trained weights that would leave part of the backbone random."""

import re
from collections.abc import Mapping

from torch import Tensor

from slowvid.checkpoint.loading import LoadReport
from slowvid.config import CfgNode
from slowvid.utils.errors import UserError

# What a video network adds to an image network: a fast pathway with its lateral connections,
# non-local blocks, and positions in time.
_NOT_IN_IMAGE_NETWORKS = re.compile(r"\.pathway1_|_fuse\.|_nonlocal\d|pos_embed_temporal|rel_pos_t")


def require_whole_backbone(
    report: LoadReport, weights: Mapping[str, Tensor], path: str, cfg: CfgNode
) -> None:
    """Raise an error unless `report` shows that `weights` filled the backbone and its adapters."""
    if cfg.TRAIN.CHECKPOINT_ALLOW_PARTIAL:
        return
    lacking = [name for name in report.missing if not _is_new_by_design(name, weights, cfg)]
    untrained = [
        name
        for name in (*lacking, *report.misfits)
        if name not in report.classifier and not name.startswith("head.")
    ]
    if untrained:
        problem = "lacks layers of the configured model's backbone, or has them in other shapes"
    elif any(".lora_" in name for name in report.unused):
        problem = "has LoRA adapters for which the configured model has no place"
    else:
        return
    raise UserError(
        f"{path} {problem}.{report.describe()}\nConfigure the model that it was trained as. To "
        "start from the layers that fit, set TRAIN.CHECKPOINT_ALLOW_PARTIAL True."
    )


def _is_new_by_design(name: str, weights: Mapping[str, Tensor], cfg: CfgNode) -> bool:
    """Tell whether the tensor `name` is expected to be missing from this kind of checkpoint."""
    if name.endswith("num_batches_tracked"):
        return True
    if name.startswith("norm."):  # MaskFeat pre-training has a decoder in place of the last norm.
        return any(key.startswith("pred_head.") for key in weights)
    if not _NOT_IN_IMAGE_NETWORKS.search(name):
        return False
    is_said_to_be_2d = cfg.TRAIN.CHECKPOINT_INFLATE or cfg.TRAIN.CHECKPOINT_IN_INIT
    return is_said_to_be_2d or all(tensor.dim() < 5 for tensor in weights.values())
