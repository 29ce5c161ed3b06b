"""MoCo's shuffle BN.

If a key and its query were normalised with the same batch, the batch statistics would give the
match away. So clips are shuffled among the ranks before the key encoder, and back after it.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from slowvid.utils import distributed as du

# The number of clips that one GPU normalises together in the published recipes.
_USUAL_SPLIT_SIZE = 8


def shuffle(pathways: Sequence[Tensor], group: du.Group) -> tuple[list[Tensor], Tensor]:
    """Return this rank's share of the group's clips in a random order, and that order."""
    count, total = len(pathways[0]), len(pathways[0]) * du.get_world_size(group)
    order = du.all_gather([torch.randperm(total, device=pathways[0].device)], group)[0][:total]
    local_indices = order.view(-1, count)[du.get_rank(group)]
    # Gathering with the channels last keeps the clips in the channels-last memory format.
    gathered = du.all_gather([clips.movedim(1, -1) for clips in pathways], group)
    return [clips[local_indices].movedim(-1, 1) for clips in gathered], order


def unshuffle(rows: Tensor, order: Tensor, group: du.Group) -> Tensor:
    """Undo `shuffle` on N x D results: each rank gets the rows of its clips, in their order."""
    local_indices = order.argsort().view(-1, len(rows))[du.get_rank(group)]
    return du.all_gather([rows], group)[0][local_indices]


def choose_splits(batch: int) -> int:
    """Return into how many parts one rank's batch norm splits a batch, or 1 if it cannot."""
    options = [splits for splits in range(2, batch // 2 + 1) if batch % splits == 0]
    return min(options, key=lambda splits: abs(batch // splits - _USUAL_SPLIT_SIZE), default=1)
