"""Turns a batch of clips into the list of pathways that a model takes."""

import torch
from torch import Tensor

from slowvid.config import CfgNode
from slowvid.models.spec import model_spec


def pathway_alpha(cfg: CfgNode) -> int | None:
    """Return SlowFast's alpha for the config's model, to pass to `pack_pathways`.

    Args:
        cfg: The run's config.

    Returns:
        The number of fast-pathway frames per slow-pathway frame, or None if the model has a single
        pathway.
    """
    return model_spec(cfg).input.alpha


def pack_pathways(clips: Tensor, alpha: int | None) -> list[Tensor]:
    """Turn a batch of clips into a model's input.

    Args:
        clips: N x C x T x H x W.
        alpha: The result of `pathway_alpha`.

    Returns:
        `[clips]` if `alpha` is None. Otherwise `[slow, clips]`, where `slow` holds evenly spaced
        frames of the clips, N x C x (T // alpha) x H x W.
    """
    if alpha is None:
        return [clips]
    # Stack slices, because copying an index tensor to a GPU would wait for the GPU.
    frames = clips.movedim(1, -1)
    slow = torch.stack([frames[:, index] for index in slow_indices(clips.shape[2], alpha)], dim=1)
    return [slow.movedim(-1, 1), clips]


def slow_indices(frames: int, alpha: int) -> list[int]:
    """Return frames // alpha indices, evenly spaced from the first frame to the last."""
    gaps = max(frames // alpha - 1, 0)
    return [index * (frames - 1) // max(gaps, 1) for index in range(gaps + 1)]
