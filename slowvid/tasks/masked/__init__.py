"""Masked pre-training: MAE, VideoMAE and MaskFeat."""

from slowvid.tasks.masked.task import Masked

__all__ = ["Masked"]
