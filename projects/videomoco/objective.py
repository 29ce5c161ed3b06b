"""MoCo with a queue whose keys fade as they age."""

from collections.abc import Sequence

import torch
from torch import Tensor

from slowvid.models.contrastive import MomentumEmbedder
from slowvid.tasks import Clock
from slowvid.tasks.contrastive import Moco, Pass, Term, moco_loss


class FadingMoco(Moco):
    """The first view is the query, and the second the key. It learns from the first step."""

    def filling_steps(self, clock: Clock) -> int:
        return 0

    def keys(self, model: MomentumEmbedder, views: Sequence[Sequence[Tensor]]) -> list[Tensor]:
        return super().keys(model, views[1:])

    def terms(self, model: MomentumEmbedder, done: Pass) -> list[Term]:
        faded = model.queue_x * self.cfg.VIDEOMOCO.DECAY ** self.ages(model)[:, None]
        return [moco_loss(done.encoded.outputs[0], done.keys[0][None], faded, self.settings.T)]

    def ages(self, model: MomentumEmbedder) -> Tensor:
        """The newest is 1. Ages follow from the place in the ring, so they resume with it."""
        length = len(model.queue_x)
        newer_keys = (model.ptr - 1 - torch.arange(length, device=model.ptr.device)) % length
        return 1 + newer_keys // (self.global_batch if self.cfg.VIDEOMOCO.AGE_UNIT == "step" else 1)
