"""Losses on pixels, on flow, on a discriminator's logits and on VGG features."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from slowvid.checkpoint import IMAGENET_MEAN, IMAGENET_STD

from .flow import warp
from .model import Flows

#: The indices of the convolutions in torchvision's `vgg19().features`.
VGG_CONVS = (0, 2, 5, 7, 10, 12, 14, 16, 19, 21, 23, 25, 28, 30, 32, 34)
# The convolutions that follow a max pooling.
_VGG_AFTER_POOLING = (5, 10, 19, 28)
# The convolutions whose outputs the perceptual loss compares, with their weights in the loss.
_VGG_LAYER_WEIGHTS = {2: 0.1, 7: 0.1, 16: 1.0, 25: 1.0, 34: 1.0}


def charbonnier(output: Tensor, target: Tensor) -> Tensor:
    """Return the Charbonnier loss, a smooth form of the mean absolute error."""
    return ((output - target).square() + 1e-12).sqrt().mean()


PIXEL_LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "charbonnier": charbonnier,
    "l1": F.l1_loss,
    "mse": F.mse_loss,
}


def alignment_loss(clip: Tensor, flows: Flows) -> Tensor:
    """Return the L1 loss between the frames of N x T x 3 x H x W and their warped neighbours."""
    frames = clip.transpose(0, 1)
    earlier, later = frames[:-1].flatten(0, 1), frames[1:].flatten(0, 1)
    backward = F.l1_loss(warp(later, flows.from_next.flatten(0, 1), "border"), earlier)
    forward = F.l1_loss(warp(earlier, flows.from_previous.flatten(0, 1), "border"), later)
    return (backward + forward) / 2


def adversarial_loss(logits: Tensor, real: bool) -> Tensor:
    """Return the binary cross-entropy of `logits` against the target "real" or "fake"."""
    return F.softplus(-logits.float() if real else logits.float()).mean()


class PerceptualLoss(nn.Module):
    """The L1 distance between VGG19 features, taken before the ReLU of five layers.

    Its weights are buffers outside the state dict, so they are neither trained nor saved.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        """`weights` has torchvision's names: `features.0.weight` and so on."""
        super().__init__()
        for name, values in (("mean", IMAGENET_MEAN), ("std", IMAGENET_STD)):
            self.register_buffer(name, torch.tensor(values).view(3, 1, 1), persistent=False)
        for index in VGG_CONVS:
            for kind in ("weight", "bias"):
                tensor = weights[f"features.{index}.{kind}"].detach().float()
                self.register_buffer(f"{kind}{index}", tensor, persistent=False)

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        """Compare N x 3 x H x W frames, RGB from 0 to 1. H and W are at least 16."""
        output_features, target_features = self._features(output), self._features(target.detach())
        distances = [
            weight * F.l1_loss(output_features[index].float(), target_features[index].float())
            for index, weight in _VGG_LAYER_WEIGHTS.items()
        ]
        return torch.stack(distances).sum()

    def _features(self, frames: Tensor) -> dict[int, Tensor]:
        x = (frames - self.mean) / self.std
        features = {}
        for index in VGG_CONVS:
            if index in _VGG_AFTER_POOLING:
                x = F.max_pool2d(x, 2)
            weight, bias = self.get_buffer(f"weight{index}"), self.get_buffer(f"bias{index}")
            x = F.conv2d(x, weight, bias, padding=1)
            if index in _VGG_LAYER_WEIGHTS:
                features[index] = x
            x = F.relu(x)
        return features
