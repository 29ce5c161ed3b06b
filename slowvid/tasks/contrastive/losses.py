"""The losses of MoCo, BYOL, SimCLR and SwAV, for V views of N videos. Embeddings have norm 1."""

from typing import NamedTuple

import torch
from torch import Tensor

from slowvid.utils import distributed as du


class Term(NamedTuple):
    """One term of a contrastive loss.

    Attributes:
        loss: A scalar.
        accuracy: The fraction of positives that are nearer than every negative, or None for a
            method without negatives.
    """

    loss: Tensor
    accuracy: Tensor | None = None


def info_nce(positives: Tensor, negatives: Tensor) -> Term:
    """Average -log(pos / (pos + sum of neg)), for ... x P positive and ... x K negative logits."""
    negative_logsumexp = negatives.logsumexp(-1, keepdim=True)
    is_correct = positives > negatives.amax(-1, keepdim=True)
    return Term(
        (torch.logaddexp(positives, negative_logsumexp) - positives).mean(),
        is_correct.float().mean(),
    )


def moco_loss(query: Tensor, keys: Tensor, queue: Tensor, temperature: float) -> Term:
    """Compute MoCo's InfoNCE loss for one view.

    Args:
        query: N x D, the view's embeddings.
        keys: V x N x D, the key encoder's embeddings of the other views, which are the positives.
        queue: L x D, keys of earlier batches, which are the negatives.
        temperature: The divisor of the similarities.

    Returns:
        The mean loss and the accuracy.
    """
    scaled = query / temperature
    return info_nce((scaled * keys).sum(-1).T, scaled @ queue.T)


def byol_loss(prediction: Tensor, keys: Tensor, temperature: float) -> Term:
    """`prediction` is N x D, and the other views' `keys` V x N x D."""
    return Term(-(prediction * keys).sum(-1).mean() / temperature)


def simclr_masks(videos: int, views: int, rank: int, ranks: int) -> tuple[Tensor, Tensor]:
    """Locate the positives and the negatives in SimCLR's matrix of similarities.

    The rows are this rank's V * N embeddings, view by view. The columns are every rank's rows.

    Returns:
        The columns of each row's V - 1 positives, and a boolean mask of the negatives.
    """
    count = videos * views
    rows, columns = torch.arange(count)[:, None], torch.arange(count * ranks)
    positives = rank * count + (rows + videos * torch.arange(1, views)) % count
    is_other_rank = columns // count != rank
    is_other_video = columns % videos != rows % videos
    return positives, is_other_rank | is_other_video


def simclr_loss(embeddings: Tensor, temperature: float, gather: bool, group: du.Group) -> Term:
    """`embeddings` is V x N x D. With `gather`, negatives come from all ranks of `group`."""
    views, videos, _ = embeddings.shape
    rows = embeddings.flatten(0, 1)
    columns = du.all_gather_with_grad(rows, group) if gather else rows
    with rows.device:
        positives, is_negative = simclr_masks(
            videos, views, du.get_rank(group) if gather else 0, len(columns) // len(rows)
        )
    logits = rows @ columns.T / temperature
    return info_nce(logits.gather(1, positives), logits.masked_fill(~is_negative, -torch.inf))


@torch.no_grad()
def sinkhorn(scores: Tensor, epsilon: float = 0.05, rounds: int = 3) -> Tensor:
    """Turn ... x N x K scores into codes that sum to 1, spread evenly over all ranks' samples."""
    codes = (scores / epsilon).exp()
    for _ in range(rounds):
        codes /= du.all_reduce([codes.sum(-2, keepdim=True)], op="sum")[0]
        codes /= codes.sum(-1, keepdim=True)
    return codes


def swav_loss(scores: Tensor, temperature: float, queued: Tensor | None = None) -> Term:
    """Predict the first two views' codes from the other views' V x N x K `scores`.

    `queued` holds 2 x L x K scores of earlier videos, which only help to spread the codes.
    """
    views, videos, _ = scores.shape
    batch = scores[:2] if queued is None else torch.cat([scores[:2], queued], 1)
    codes = sinkhorn(batch)[:, :videos]
    log_probs = (scores / temperature).log_softmax(-1)
    other_views_log_probs = (log_probs.sum(0) - log_probs[:2]) / (views - 1)
    return Term(-(codes * other_views_log_probs).sum(-1).mean())
