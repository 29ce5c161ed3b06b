"""Sampling frames by the generator's scores, and dropping them from clips."""

import torch
from torch import Tensor


def draw_frames(logits: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Sample frames without replacement, by the Gumbel top-k trick.

    Args:
        logits: N x T. A frame with a higher logit is more likely to be drawn.
        count: How many frames to draw from each clip.

    Returns:
        The indices of the drawn frames, N x count, and for each of the N clips the
        log-probability of drawing those frames in that order.
    """
    gumbel = -torch.empty_like(logits).exponential_().log()
    order = (logits.detach() + gumbel).argsort(1, descending=True)
    sorted_logits = logits.gather(1, order)
    # Each draw is a softmax over the frames that have not been drawn yet.
    log_normalizers = torch.stack(
        [sorted_logits[:, draw:].logsumexp(1) for draw in range(count)], 1
    )
    return order[:, :count], (sorted_logits[:, :count] - log_normalizers).sum(1)


def drop_frames(clips: Tensor, chosen: Tensor) -> Tensor:
    """Replace each chosen frame with its mean over all channels and pixels.

    Args:
        clips: N x 3 x T x H x W.
        chosen: The indices of the frames to drop, N x count.

    Returns:
        New clips of the same shape.
    """
    is_dropped = clips.new_zeros(len(clips), clips.shape[2], dtype=torch.bool)
    is_dropped.scatter_(1, chosen, True)
    means = clips.mean((1, 3, 4), keepdim=True)
    return torch.where(is_dropped[:, None, :, None, None], means, clips)
