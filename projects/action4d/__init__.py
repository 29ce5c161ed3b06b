"""Action4D: action recognition at every frame of a sequence of 3-D occupancy volumes.

README.md is the manual.
"""

from . import task  # noqa: F401  Importing it registers the task and the model.
from .config import CONFIG_DEFAULTS, check_config
from .data import synthetic  # noqa: F401  Importing it registers the data sets.
from .model import Action4D
from .online import OnlineRecognizer
from .weights import load_model

__all__ = ["CONFIG_DEFAULTS", "Action4D", "OnlineRecognizer", "check_config", "load_model"]
