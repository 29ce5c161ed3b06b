"""Grad-CAM (Selvaraju et al., 2017): where in a clip a network sees a class."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from slowvid.models import VideoModel
from slowvid.models.backbones.mvit import MViT


def grad_cam(net: VideoModel, pathways: Sequence[Tensor], label: int) -> Tensor:
    """Return T x H x W from 0 to 1 for a batch of one clip, summed over its pathways."""
    with torch.enable_grad():
        watched, maps, as_volume = _forward(net, pathways)
        logit = net.head.projection(net.head.pool(maps, None)[0])[:, label].mean()
        gradients = torch.autograd.grad(logit, watched)
    heat = pathways[-1].new_zeros(1, 1, *pathways[-1].shape[2:])
    for activations, gradient in zip(watched, gradients, strict=True):
        weights = as_volume(gradient).sum((2, 3, 4), keepdim=True)
        evidence = (weights * as_volume(activations.detach())).sum(1, keepdim=True)
        heat += F.interpolate(evidence, heat.shape[2:], mode="trilinear")
    heat = heat[0, 0].relu()
    return heat / heat.max().clamp_min(1e-30)


def _forward(
    net: VideoModel, pathways: Sequence[Tensor]
) -> tuple[list[Tensor], list[Tensor], Callable[[Tensor], Tensor]]:
    """Return the last tensors with a place in the clip, the head's input, and their layout."""
    if not isinstance(net, MViT):
        with torch.no_grad():
            maps = [x.requires_grad_() for x in net.feature_maps(pathways)]
        return maps, maps, lambda x: x

    # A class token is all that leaves the last block, so watch what that block attends to.
    seen: dict[str, Any] = {}

    def watch_tokens(_: Any, inputs: Any, tokens: Tensor) -> Tensor:
        seen["tokens"] = tokens.detach().requires_grad_()
        return seen["tokens"]

    last: Any = net.blocks[-1]
    with (
        last.register_forward_pre_hook(lambda _, inputs: seen.update(grid=inputs[1])),
        last.norm1.register_forward_hook(watch_tokens),
    ):
        maps = net.feature_maps(pathways)
    first = int(net.class_token)
    return [seen["tokens"]], maps, lambda x: x[:, first:].unflatten(1, seen["grid"]).movedim(-1, 1)
