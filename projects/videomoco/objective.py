"""VideoMoCo's contrastive loss: MoCo with temporal decay, so older keys in the queue count less."""

from collections.abc import Sequence

import torch
from torch import Tensor

from slowvid.models.contrastive import MomentumEmbedder
from slowvid.tasks import Clock
from slowvid.tasks.contrastive import Moco, Pass, Term, moco_loss


class FadingMoco(Moco):
    """MoCo in which the first view of a video is the query, and the second view is the key."""

    def filling_steps(self, clock: Clock) -> int:
        """Train from the first step, without waiting for the queue to fill."""
        return 0

    def keys(self, model: MomentumEmbedder, views: Sequence[Sequence[Tensor]]) -> list[Tensor]:
        """Encode only the second view with the momentum encoder."""
        return super().keys(model, views[1:])

    def terms(self, model: MomentumEmbedder, done: Pass) -> list[Term]:
        """Return the InfoNCE loss, with each negative scaled down by its age."""
        negatives = model.queue_x * self.cfg.VIDEOMOCO.DECAY ** self.ages(model)[:, None]
        queries, positives = done.encoded.outputs[0], done.keys[0][None]
        return [moco_loss(queries, positives, negatives, self.settings.T)]

    def ages(self, model: MomentumEmbedder) -> Tensor:
        """Return the age of each key in the queue, in steps or in keys. The newest has age 1.

        An age follows from the key's place in the ring buffer, so a resume needs no more state.
        """
        length = len(model.queue_x)
        newer_keys = (model.ptr - 1 - torch.arange(length, device=model.ptr.device)) % length
        keys_per_unit = self.global_batch if self.cfg.VIDEOMOCO.AGE_UNIT == "step" else 1
        return 1 + newer_keys // keys_per_unit
