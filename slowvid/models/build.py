"""Building the model that a config names."""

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
    """Return the head that the config describes, for maps with that many channels in all."""
    return make_head(num_features, options.classifier(cfg), options.roi_pooling(cfg))


def build_model(cfg: CfgNode) -> nn.Module:
    """Return the model that `MODEL.MODEL_NAME` names: unwrapped, on torch's default device."""
    builder = lookup(MODEL_REGISTRY, cfg.MODEL.MODEL_NAME, "MODEL.MODEL_NAME")
    if cfg.MODEL.NUM_CLASSES < 1 and not (is_used_as_published(cfg) or cfg.MASK.ENABLE):
        raise UserError(
            "MODEL.NUM_CLASSES is 0, which only a job can fill in, from its data or checkpoint. "
            "Set it to the number of classes."
        )
    return with_configured_norms(builder(cfg), cfg)


def with_configured_norms(model: Model, cfg: CfgNode) -> Model:
    """Apply `BN.NORM_TYPE` and `MODEL.FROZEN_BN` to each batch norm that code has not set."""
    for norm in batch_norms(model):
        chosen = vars(norm)
        if "splits" not in chosen and cfg.BN.NORM_TYPE == "sub_batchnorm":
            set_norm_mode(norm, splits=cfg.BN.NUM_SPLITS)
        elif "splits" not in chosen and cfg.BN.NORM_TYPE.startswith("sync_batchnorm"):
            set_norm_mode(norm, sync=options.norm_sync(cfg))
        if "frozen" not in chosen and cfg.MODEL.FROZEN_BN:
            freeze_norms(norm)
    return model
