"""Refusing a user's model whose scores in eval mode are no probabilities."""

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
    pass


def checked_scores(scores: Tensor, net: nn.Module, cfg: CfgNode) -> Tensor:
    """Return the ... x classes that `net` gave. NaN is left to the checks for divergence."""
    is_captured = torch.compiler.is_compiling() or torch.jit.is_tracing()
    if is_captured or net.training or not _needs_check(net, cfg):
        return scores
    activation, values = cfg.MODEL.HEAD_ACT, scores.detach().float()
    sums = values.sum(-1)
    if len(outside := values[(values < 0) | (values > 1 + _TOLERANCE)]):
        found = f"a score of {float(outside[0]):.3g}"
    elif activation == "softmax" and len(wrong := sums[(sums - 1).abs() > _TOLERANCE]):
        found = f"scores that add up to {float(wrong[0]):.3g}"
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
    """Find the fault before training, and not in the first validation."""
    if not _needs_check(net, cfg):
        return
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            evaluate(copy.deepcopy(net).to(device).eval())
    except NotProbabilities:
        raise
    except Exception:  # A user's task may take other batches. Its real ones are checked later.
        return


def _needs_check(net: nn.Module, cfg: CfgNode) -> bool:
    """Our head applies the activation itself, and a check would make the host wait for the GPU."""
    forwards = [getattr(type(part), "forward", None) for part in (net, getattr(net, "head", None))]
    is_ours = forwards == [VideoModel.forward, Head.forward]
    return not (is_ours or cfg.MODEL.HEAD_ACT == "none")
