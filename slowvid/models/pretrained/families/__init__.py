"""A `Backbone` subclass for each family of pretrained models.

To add a family, write a file with its subclass, and import the file here.
"""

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
