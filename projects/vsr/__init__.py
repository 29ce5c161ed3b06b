"""Video super-resolution: BasicVSR and its GAN fine-tune. README.md is the manual."""

from . import task  # noqa: F401  Importing it registers the tasks.
from .config import CONFIG_DEFAULTS, check_config
from .data import layouts, synthetic  # noqa: F401  Importing them registers the data sets.
from .metrics import PSNR, SSIM
from .modeling.model import BasicVSR
from .weights import load_model

__all__ = ["CONFIG_DEFAULTS", "PSNR", "SSIM", "BasicVSR", "check_config", "load_model"]
