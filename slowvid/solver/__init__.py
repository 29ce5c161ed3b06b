"""Optimizers and learning-rate schedules."""

from slowvid.solver.optimizer import OPTIMIZER_REGISTRY
from slowvid.solver.schedule import LR_POLICY_REGISTRY

__all__ = ["LR_POLICY_REGISTRY", "OPTIMIZER_REGISTRY"]
