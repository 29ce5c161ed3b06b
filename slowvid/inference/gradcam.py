"""Grad-CAM (Selvaraju et al., 2017): where in a clip a network sees a class."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from slowvid.models import VideoModel
from slowvid.models.backbones.mvit import MViT


def grad_cam(net: VideoModel, pathways: Sequence[Tensor], label: int) -> Tensor:
    """Compute a clip's heat map for a class. It turns gradients on for the layers that need them.

    Args:
        net: A model whose feature maps keep their positions in the clip.
        pathways: The model's input for one clip, each 1 x C x T x H x W.
        label: The class.

    Returns:
        T x H x W from 0 to 1, at the last pathway's size, summed over the pathways.
    """
    with torch.enable_grad():
        target_layers, maps, as_volume = _forward(net, pathways)
        logit = net.head.projection(net.head.pool(maps, None)[0])[:, label].mean()
        gradients = torch.autograd.grad(logit, target_layers)
    heat = pathways[-1].new_zeros(1, 1, *pathways[-1].shape[2:], dtype=torch.float32)
    for activations, gradient in zip(target_layers, gradients, strict=True):
        weights = as_volume(gradient.float()).sum((2, 3, 4), keepdim=True)
        evidence = (weights * as_volume(activations.detach())).sum(1, keepdim=True)
        heat += F.interpolate(evidence, heat.shape[2:], mode="trilinear")
    heat = heat[0, 0].relu()
    return heat / heat.max().clamp_min(1e-30)


def _forward(
    net: VideoModel, pathways: Sequence[Tensor]
) -> tuple[list[Tensor], list[Tensor], Callable[[Tensor], Tensor]]:
    """Run the network up to its head.

    Returns:
        The last activations that have positions in the clip, the head's input, and a function that
        reshapes such an activation to 1 x C x T x H x W.
    """
    if not isinstance(net, MViT):
        with torch.no_grad():
            maps = [feature_map.requires_grad_() for feature_map in net.feature_maps(pathways)]
        return maps, maps, lambda feature_map: feature_map

    # Only the class token of the last block reaches the head, so use the tokens that enter that
    # block's attention.
    captured: dict[str, Any] = {}

    def capture_tokens(_: Any, inputs: Any, tokens: Tensor) -> Tensor:
        captured["tokens"] = tokens.detach().requires_grad_()
        return captured["tokens"]

    last_block: Any = net.blocks[-1]
    with (
        last_block.register_forward_pre_hook(lambda _, inputs: captured.update(grid=inputs[1])),
        last_block.norm1.register_forward_hook(capture_tokens),
    ):
        maps = net.feature_maps(pathways)

    def as_volume(tokens: Tensor) -> Tensor:
        patch_tokens = tokens[:, 1:] if net.class_token else tokens
        return patch_tokens.unflatten(1, captured["grid"]).movedim(-1, 1)

    return [captured["tokens"]], maps, as_volume
