"""Video models, which `build_model` builds from a config by their registered name.

To add a model, subclass `VideoModel` and register the subclass in `MODEL_REGISTRY`. In tensor
shapes, N is the batch size, C the channels, T the frames, H and W the height and width, and D the
size of a feature vector.
"""

from slowvid.models import backbones as backbones
from slowvid.models import contrastive as contrastive
from slowvid.models import masked as masked
from slowvid.models import pretrained as pretrained
from slowvid.models.base import VideoModel
from slowvid.models.build import build_head, build_model, with_configured_norms
from slowvid.models.flops import count_flops
from slowvid.models.layers.norm import BatchNorm, freeze_norms, set_norm_mode
from slowvid.models.pathways import pack_pathways, pathway_alpha
from slowvid.models.spec import MODEL_REGISTRY, InputSpec, ModelSpec, with_model_input

__all__ = [
    "MODEL_REGISTRY",
    "BatchNorm",
    "InputSpec",
    "ModelSpec",
    "VideoModel",
    "build_head",
    "build_model",
    "count_flops",
    "freeze_norms",
    "pack_pathways",
    "pathway_alpha",
    "set_norm_mode",
    "with_configured_norms",
    "with_model_input",
]
