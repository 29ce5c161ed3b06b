"""Builds the model that a config names, and applies the config's batch norm options."""

from typing import TypeVar

from torch import nn

from slowvid.config import CfgNode
from slowvid.config.defaults.weights import is_used_as_published
from slowvid.models import options
from slowvid.models.heads import Head, make_head
from slowvid.models.layers.norm import batch_norms, freeze_norms, set_norm_mode
from slowvid.models.spec import MODEL_REGISTRY
from slowvid.utils.errors import UserError
from slowvid.utils.plugins import lookup

Model = TypeVar("Model", bound=nn.Module)


def build_head(cfg: CfgNode, num_features: int) -> Head:
    """Build the classification head that the config describes, for use as `VideoModel.head`.

    The head applies average pooling (or RoIAlign, with `DETECTION.ENABLE`), dropout and a linear
    layer. In eval mode it also applies `MODEL.HEAD_ACT`.

    Args:
        cfg: The run's config.
        num_features: The channels of the backbone's feature maps, summed over the pathways.

    Returns:
        A module that maps a list of N x C x T x H x W feature maps to N x `MODEL.NUM_CLASSES`. For
        detection it also takes K x 5 boxes, and returns K rows.
    """
    return make_head(num_features, options.classifier(cfg), options.roi_pooling(cfg))


def build_model(cfg: CfgNode) -> nn.Module:
    """Build the model that is registered under `MODEL.MODEL_NAME`.

    This loads no checkpoint of a run. A pretrained `MODEL.BACKBONE` has its published weights.

    Args:
        cfg: The run's config, with `MODEL.NUM_CLASSES` set.

    Returns:
        The model on torch's default device, without a DDP or FSDP wrapper.
    """
    builder = lookup(MODEL_REGISTRY, cfg.MODEL.MODEL_NAME, "MODEL.MODEL_NAME")
    if cfg.MODEL.NUM_CLASSES < 1 and not (is_used_as_published(cfg) or cfg.MASK.ENABLE):
        raise UserError(
            "MODEL.NUM_CLASSES is 0, which only a job can fill in, from its data or checkpoint. "
            "Set it to the number of classes."
        )
    return with_configured_norms(builder(cfg), cfg)


def with_configured_norms(model: Model, cfg: CfgNode) -> Model:
    """Apply `BN.NORM_TYPE` and `MODEL.FROZEN_BN` to a model's batch norm layers, in place.

    `build_model` does this already. A layer keeps any setting that `set_norm_mode` or
    `freeze_norms` has given it before.

    Args:
        model: Any module.
        cfg: The run's config.

    Returns:
        `model` itself.
    """
    for norm in batch_norms(model):
        # `set_norm_mode` and `freeze_norms` leave these attributes on the instance.
        has_mode, has_frozen_setting = "splits" in vars(norm), "frozen" in vars(norm)
        if not has_mode:
            if cfg.BN.NORM_TYPE == "sub_batchnorm":
                set_norm_mode(norm, splits=cfg.BN.NUM_SPLITS)
            elif cfg.BN.NORM_TYPE.startswith("sync_batchnorm"):
                set_norm_mode(norm, sync=options.norm_sync(cfg))
        if not has_frozen_setting and cfg.MODEL.FROZEN_BN:
            freeze_norms(norm)
    return model
