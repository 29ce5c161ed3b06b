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
    """Compute the three alignment losses, always in float32.

    An appearance or motion embedding should match the sentence's inside the mask, and not outside.
    An appearance and a motion embedding should match if both lie on the same side of the mask.

    Args:
        embeddings: The network's embeddings, at a lower resolution than the masks.
        masks: The true masks, bool N x H x W.
        max_pairs: The most appearance-motion pairs to hold in memory at once.

    Returns:
        Three mean binary cross-entropies, by the names under which they are logged.
    """
    stride = masks.shape[-1] // embeddings.appearance.shape[-1]
    # The mask at the centre of each of the P embedding cells, N x P.
    is_object = masks[:, stride // 2 :: stride, stride // 2 :: stride].flatten(1)
    with torch.autocast(masks.device.type, enabled=False):
        appearance = F.normalize(embeddings.appearance.float().flatten(2).mT, dim=-1)  # N x P x D
        motion = F.normalize(embeddings.motion.float().flatten(2).mT, dim=-1)
        sentence = F.normalize(embeddings.sentence.float(), dim=-1)[..., None]  # N x D x 1
        targets, num_cells = is_object[..., None], is_object.numel()
        appearance_text = _summed_cross_entropy(appearance @ sentence, targets) / num_cells
        motion_text = _summed_cross_entropy(motion @ sentence, targets) / num_cells
        appearance_motion = _appearance_motion_loss(appearance, motion, is_object, max_pairs)
    return {
        "loss_appearance_text": appearance_text,
        "loss_motion_text": motion_text,
        "loss_appearance_motion": appearance_motion,
    }


def _summed_cross_entropy(cosines: Tensor, targets: Tensor) -> Tensor:
    """Turn cosine similarities into logits with a tangent, and sum their binary cross-entropy."""
    logits = torch.tan(math.pi / 2 * cosines.clamp(-MAX_COSINE, MAX_COSINE))
    return F.binary_cross_entropy_with_logits(logits, targets.float(), reduction="sum")


def _appearance_motion_loss(
    appearance: Tensor, motion: Tensor, is_object: Tensor, max_pairs: int
) -> Tensor:
    """Return the mean loss over all P x P pairs of cells of two embeddings, each N x P x D.

    Above `max_pairs`, it takes the appearance cells in chunks, with activation checkpointing.
    """

    def chunk_loss(chunk: Tensor, chunk_is_object: Tensor, all_motion: Tensor) -> Tensor:
        cosines = chunk @ all_motion.mT
        are_on_same_side = chunk_is_object[..., None] == is_object[:, None]
        return _summed_cross_entropy(cosines, are_on_same_side)

    num_cells = is_object.shape[1]
    chunk_size = max(max_pairs // is_object.numel(), 1)
    if chunk_size >= num_cells:
        total = chunk_loss(appearance, is_object, motion)
    else:
        chunks = appearance.split(chunk_size, dim=1)
        chunk_masks = is_object.split(chunk_size, dim=1)
        chunk_losses = [
            checkpoint(chunk_loss, chunk, chunk_is_object, motion, use_reentrant=False)
            for chunk, chunk_is_object in zip(chunks, chunk_masks, strict=True)
        ]
        total = torch.stack(chunk_losses).sum()
    return total / (is_object.numel() * num_cells)
