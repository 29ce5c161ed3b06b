"""Referring video segmentation: segment the object that a sentence describes, using optical flow.

README.md is the manual.
"""

from . import task  # noqa: F401  Importing it registers the task.
from .config import CONFIG_DEFAULTS, check_config
from .data import a2d, davis, refcoco, scenes, youtube_vos  # noqa: F401  These register data sets.
from .davis_metric import JAndF
from .metrics import MaskIoU, PrecisionAtIoU
from .weights import load_model

__all__ = ["CONFIG_DEFAULTS", "JAndF", "MaskIoU", "PrecisionAtIoU", "check_config", "load_model"]
