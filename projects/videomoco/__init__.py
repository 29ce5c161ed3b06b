"""VideoMoCo: MoCo pre-training against a generator that drops frames. README.md is the manual."""

from . import task  # noqa: F401  It registers the task.
from .config import CONFIG_DEFAULTS, check_config

__all__ = ["CONFIG_DEFAULTS", "check_config"]
