"""Helpers for batches in which each of N videos has V views. A view is one crop of one clip."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from slowvid.config import CfgNode
from slowvid.config.defaults.loader import split_option
from slowvid.config.defaults.run import procs_per_machine
from slowvid.tasks.extra_inputs import inputs_argument


def over_views(
    function: Callable[..., Tensor],
    frames: Tensor,
    cfg: CfgNode,
    inputs: Mapping[str, Tensor] | None = None,
) -> Tensor:
    """Apply a function of clips to N x V x T x H x W x 3, and return its rows as N x V x ...

    If there are extra `inputs`, of N * V rows each, the function gets their rows as `inputs` too.
    """
    # The views go through in chunks, as even one video's views may be more than a batch.
    batch_size = split_option(cfg, "test", "BATCH_SIZE") // procs_per_machine(cfg)
    chunk_size = max(batch_size, len(frames))
    clips, inputs, results = frames.flatten(0, 1), dict(inputs or {}), []
    # A training step must not wait for the GPU, as comparing views would.
    order = None
    if has_motion_view(cfg) and not torch.is_grad_enabled():
        [clips, *distinct_inputs], order = without_repeats([clips, *inputs.values()])
        inputs = dict(zip(inputs, distinct_inputs, strict=True))
    for start in range(0, len(clips), chunk_size):
        chunk = slice(start, start + chunk_size)
        chunk_inputs = {name: rows[chunk] for name, rows in inputs.items()}
        results.append(function(clips[chunk], **inputs_argument(chunk_inputs)))
    rows = torch.cat(results)
    return (rows if order is None else rows[order]).unflatten(0, frames.shape[:2])


def has_motion_view(cfg: CfgNode) -> bool:
    """Tell whether a clip's second view follows the motion. It often repeats the first view."""
    return bool(cfg.DATA.WHOLE_PICTURE and cfg.DATA.KEEP_ASPECT)


def without_repeats(tensors: Sequence[Tensor]) -> tuple[list[Tensor], list[int]]:
    """Drop each view that equals the view before it, so that a network need not run on it.

    Args:
        tensors: The frames and any extra inputs, each with a row for each of V views.

    Returns:
        The tensors with the remaining rows, and for each of the V views its row in them.
    """
    kept: list[int] = []
    order = []
    for view in range(len(tensors[0])):
        if not kept or not all(torch.equal(rows[view], rows[view - 1]) for rows in tensors):
            kept.append(view)
        order.append(len(kept) - 1)
    return [rows if len(kept) == len(rows) else rows[kept] for rows in tensors], order


def combine_scores(views: Tensor, cfg: CfgNode) -> Tensor:
    """Reduce N x V x classes to N x classes, by the mean or the maximum over the views."""
    return views.amax(1) if cfg.DATA.ENSEMBLE_METHOD == "max" else views.mean(1)


def saved_score_scale(cfg: CfgNode) -> int:
    """Return the factor on the scores in `TEST.SAVE_RESULTS_PATH`, as PySlowFast sums the views."""
    if cfg.DATA.ENSEMBLE_METHOD == "sum":
        return cfg.TEST.NUM_ENSEMBLE_VIEWS * cfg.TEST.NUM_SPATIAL_CROPS
    return 1


def first_views(frames: Tensor) -> dict[str, Tensor]:
    """Return the first view in N x V x T x H x W x 3 as `Output.pictures`: N x T x 3 x H x W."""
    return {"clip": frames[:, 0].to(torch.uint8).permute(0, 1, 4, 2, 3)}
