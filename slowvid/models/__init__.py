"""Networks, built from a config by name."""

from slowvid.models import contrastive as contrastive
from slowvid.models.base import VideoModel
from slowvid.models.build import MODEL_REGISTRY, build_head, build_model
from slowvid.models.flops import count_flops
from slowvid.models.layers.norm import BatchNorm, freeze_norms, set_norm_mode
from slowvid.models.pathways import pack_pathways, pathway_alpha

__all__ = [
    "MODEL_REGISTRY",
    "BatchNorm",
    "VideoModel",
    "build_head",
    "build_model",
    "count_flops",
    "freeze_norms",
    "pack_pathways",
    "pathway_alpha",
    "set_norm_mode",
]
