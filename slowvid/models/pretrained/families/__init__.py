"""An adapter for each family of backbones. To add one, give it a file and import that here."""

from slowvid.models.pretrained.families import (  # noqa: F401
    clip,
    dinov2,
    timesformer,
    timm_models,
    videomae,
    videoprism,
    vivit,
    vjepa2,
    xclip,
)
