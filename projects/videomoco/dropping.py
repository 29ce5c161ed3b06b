"""Choosing frames by their scores, and dropping them."""

import torch
from torch import Tensor


def draw_frames(logits: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Draw N x `count` frames without replacement. Also return each draw's log-probability."""
    gumbel = -torch.empty_like(logits).exponential_().log()
    order = (logits.detach() + gumbel).argsort(1, descending=True)
    ordered = logits.gather(1, order)
    # Each frame competes with those that were not drawn before it.
    rivals = torch.stack([ordered[:, turn:].logsumexp(1) for turn in range(count)], 1)
    return order[:, :count], (ordered[:, :count] - rivals).sum(1)


def drop_frames(clips: Tensor, chosen: Tensor) -> Tensor:
    """Turn the N x count `chosen` frames of N x 3 x T x H x W each into its mean, one number."""
    is_dropped = clips.new_zeros(len(clips), clips.shape[2], dtype=torch.bool)
    is_dropped.scatter_(1, chosen, True)
    means = clips.mean((1, 3, 4), keepdim=True)
    return torch.where(is_dropped[:, None, :, None, None], means, clips)
