"""From a batch of clips to the list of pathways that a model takes."""

import torch
from torch import Tensor

from slowvid.config import CfgNode
from slowvid.models.spec import model_spec


def pathway_alpha(cfg: CfgNode) -> int | None:
    """Return how many fast frames there are to a slow one, or None for a model of one pathway."""
    return model_spec(cfg).input.alpha


def pack_pathways(clips: Tensor, alpha: int | None) -> list[Tensor]:
    """Turn N x C x T x H x W into [clips], or into [slow, clips] if there is an `alpha`."""
    if alpha is None:
        return [clips]
    # Slices, because copying an index tensor to a GPU would wait for it.
    frames = clips.movedim(1, -1)
    slow = torch.stack([frames[:, i] for i in slow_indices(clips.shape[2], alpha)], dim=1)
    return [slow.movedim(-1, 1), clips]


def slow_indices(frames: int, alpha: int) -> list[int]:
    """Return frames // alpha indices, evenly spaced from the first frame to the last."""
    gaps = max(frames // alpha - 1, 0)
    return [i * (frames - 1) // max(gaps, 1) for i in range(gaps + 1)]
