"""Self-supervised pre-training: MoCo, SimCLR, BYOL and SwAV."""

from slowvid.tasks.contrastive.losses import Term, moco_loss
from slowvid.tasks.contrastive.objectives import Moco, Objective, Pass
from slowvid.tasks.contrastive.task import Contrastive, unwrapped

__all__ = ["Contrastive", "Moco", "Objective", "Pass", "Term", "moco_loss", "unwrapped"]
