"""Text-based video segmentation, with motion. README.md is the manual."""

from . import task  # noqa: F401  They register their parts.
from .config import CONFIG_DEFAULTS, check_config
from .data import (
    a2d,  # noqa: F401  They register their parts.
    refcoco,  # noqa: F401  They register their parts.
    scenes,  # noqa: F401  They register their parts.
    youtube_vos,  # noqa: F401  They register their parts.
)
from .metrics import MaskIoU, PrecisionAtIoU
from .weights import load_model

__all__ = ["CONFIG_DEFAULTS", "MaskIoU", "PrecisionAtIoU", "check_config", "load_model"]
