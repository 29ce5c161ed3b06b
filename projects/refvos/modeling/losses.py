"""The losses that align appearance, motion and language."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from .model import Embeddings

# The tangent has poles at cosines of 1 and -1, which rounding can even step over.
MAX_COSINE = 0.99


def alignment_losses(embeddings: Embeddings, masks: Tensor, max_pairs: int) -> dict[str, Tensor]:
    """Return three mean cross-entropies for N x H x W boolean masks, always in float32."""
    stride = masks.shape[-1] // embeddings.appearance.shape[-1]
    inside = masks[:, stride // 2 :: stride, stride // 2 :: stride].flatten(1)
    with torch.autocast(masks.device.type, enabled=False):
        appearance = F.normalize(embeddings.appearance.float().flatten(2).mT, dim=-1)
        motion = F.normalize(embeddings.motion.float().flatten(2).mT, dim=-1)
        sentence = F.normalize(embeddings.sentence.float(), dim=-1)[..., None]
        return {
            "loss_appearance_text": _total(appearance @ sentence, inside[..., None])
            / inside.numel(),
            "loss_motion_text": _total(motion @ sentence, inside[..., None]) / inside.numel(),
            "loss_appearance_motion": _mean_of_pairs(appearance, motion, inside, max_pairs),
        }


def _total(cosines: Tensor, targets: Tensor) -> Tensor:
    logits = torch.tan(math.pi / 2 * cosines.clamp(-MAX_COSINE, MAX_COSINE))
    return F.binary_cross_entropy_with_logits(logits, targets.float(), reduction="sum")


def _mean_of_pairs(appearance: Tensor, motion: Tensor, inside: Tensor, max_pairs: int) -> Tensor:
    """Compare N x P x D with N x P x D, a few rows at a time, which backward computes again."""

    def of_rows(rows: Tensor, rows_inside: Tensor, columns: Tensor) -> Tensor:
        return _total(rows @ columns.mT, rows_inside[..., None] == inside[:, None])

    cells, step = inside.shape[1], max(max_pairs // inside.numel(), 1)
    if step >= cells:
        total = of_rows(appearance, inside, motion)
    else:
        parts = zip(appearance.split(step, dim=1), inside.split(step, dim=1), strict=True)
        totals = [checkpoint(of_rows, *part, motion, use_reentrant=False) for part in parts]
        total = torch.stack(totals).sum()
    return total / (inside.numel() * cells)
