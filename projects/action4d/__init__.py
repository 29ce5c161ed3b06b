"""Action4D: a label at every step of a sequence of occupancy volumes. README.md is the manual."""

from . import task  # noqa: F401  For the task registry.
from .config import CONFIG_DEFAULTS, check_config
from .data import synthetic  # noqa: F401  For the data set registry.
from .model import Action4D
from .online import OnlineRecognizer
from .weights import load_model

__all__ = ["CONFIG_DEFAULTS", "Action4D", "OnlineRecognizer", "check_config", "load_model"]
