"""Checking that a user's model gives probabilities in eval mode, and not logits."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

from slowvid.config import CfgNode
from slowvid.models import VideoModel
from slowvid.models.heads import Head
from slowvid.utils.errors import UserError

# A softmax in bfloat16 misses 1 by up to half a percent.
_TOLERANCE = 0.02


class NotProbabilities(UserError):
    """A model's scores lie outside 0 to 1, or do not add up to 1 where they should."""


def checked_scores(scores: Tensor, net: nn.Module, cfg: CfgNode) -> Tensor:
    """Return `net`'s scores, ... x classes, or raise an error if they are not probabilities.

    NaN passes, as other checks report divergence.
    """
    is_captured = torch.compiler.is_compiling() or torch.jit.is_tracing()
    if is_captured or net.training or not _needs_check(net, cfg):
        return scores
    activation, values = cfg.MODEL.HEAD_ACT, scores.detach().float()
    sums = values.sum(-1)
    outside = values[(values < 0) | (values > 1 + _TOLERANCE)]
    wrong_sums = sums[(sums - 1).abs() > _TOLERANCE]
    if len(outside):
        found = f"a score of {float(outside[0]):.3g}"
    elif activation == "softmax" and len(wrong_sums):
        found = f"scores that add up to {float(wrong_sums[0]):.3g}"
    else:
        return scores
    raise NotProbabilities(
        f"{type(net).__name__} gives {found} in eval mode, where it must give probabilities. Let "
        f"it apply {activation} unless `self.training`, or end it with `build_head`. If its scores "
        "are meant to be logits, set MODEL.HEAD_ACT none."
    )


@torch.no_grad()
def try_on_a_copy(
    evaluate: Callable[[nn.Module], object], net: nn.Module, cfg: CfgNode, device: torch.device
) -> None:
    """Evaluate a copy of `net`, to raise `NotProbabilities` before training and not after it."""
    if not _needs_check(net, cfg):
        return
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            evaluate(copy.deepcopy(net).to(device).eval())
    except NotProbabilities:
        raise
    except Exception:  # A user's task may take other batches. Real batches are checked later.
        return


def _needs_check(net: nn.Module, cfg: CfgNode) -> bool:
    """Tell whether the network might leave out the activation.

    The built-in head applies it. There the check is skipped, as it makes the host wait for the GPU.
    """
    head_forward = getattr(type(getattr(net, "head", None)), "forward", None)
    net_forward = getattr(type(net), "forward", None)
    is_builtin = net_forward is VideoModel.forward and head_forward is Head.forward
    return not (is_builtin or cfg.MODEL.HEAD_ACT == "none")
