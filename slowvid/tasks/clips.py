"""From a batch's views back to its videos."""

from collections.abc import Callable

import torch
from torch import Tensor

from slowvid.config import CfgNode
from slowvid.config.defaults.loader import split_option
from slowvid.config.defaults.run import procs_per_machine


def over_views(function: Callable[[Tensor], Tensor], frames: Tensor, cfg: CfgNode) -> Tensor:
    """Apply a function of clips to N x V x T x H x W x 3, and return N x V x what it gives."""
    # One video's views may be more than a batch.
    at_once = max(split_option(cfg, "test", "BATCH_SIZE") // procs_per_machine(cfg), len(frames))
    results = torch.cat([function(chunk) for chunk in frames.flatten(0, 1).split(at_once)])
    return results.unflatten(0, frames.shape[:2])


def combine_scores(views: Tensor, cfg: CfgNode) -> Tensor:
    """Turn N x V x classes into N x classes."""
    return views.amax(1) if cfg.DATA.ENSEMBLE_METHOD == "max" else views.mean(1)


def first_views(frames: Tensor) -> dict[str, Tensor]:
    """Return `Output.pictures` of N x V x T x H x W x 3 from 0 to 255, as the network got them."""
    return {"clip": frames[:, 0].to(torch.uint8).permute(0, 1, 4, 2, 3)}
