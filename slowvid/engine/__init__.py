"""The training and evaluation loops, and the hooks that watch them."""

from slowvid.engine.hooks.base import EvalProgress, Hook, Run
from slowvid.engine.job.main import run_job
from slowvid.utils.signals import Stopped

__all__ = ["EvalProgress", "Hook", "Run", "Stopped", "run_job"]
