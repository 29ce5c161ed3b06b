"""The registry of users' augmentations, which `AUG.TRANSFORMS` names."""

from random import Random

import torch
from fvcore.common.registry import Registry
from torch import Tensor

from slowvid.config import CfgNode
from slowvid.utils.errors import UserError
from slowvid.utils.plugins import lookup

#: The functions that `AUG.TRANSFORMS` may name. Each takes the config and one cropped training
#: clip, uint8 RGB of T x H x W x 3, and returns a clip of the same shape and dtype. It runs in a
#: loader worker, where the global random generators are seeded for the sample.
AUGMENTATION_REGISTRY = Registry("AUGMENTATION")


class RegisteredAugmentation:
    """Calls a function of `AUGMENTATION_REGISTRY` as a `Transform`, and checks its result."""

    def __init__(self, name: str, cfg: CfgNode) -> None:
        self.name, self.cfg = name, cfg
        self.function = lookup(AUGMENTATION_REGISTRY, name, "AUG.TRANSFORMS")

    def __call__(self, clip: Tensor, random: Random) -> Tensor:
        # The function gets a copy, so it may work in place or return a view.
        result = self.function(self.cfg, clip.clone())
        if isinstance(result, Tensor) and (result.dtype, result.shape) == (torch.uint8, clip.shape):
            return result
        found = type(result).__name__
        if isinstance(result, Tensor):
            found = f"a {result.dtype} tensor of shape {list(result.shape)}"
        raise UserError(
            f"AUG.TRANSFORMS: {self.name} returned {found}. It must return a torch.uint8 tensor of "
            f"shape {list(clip.shape)}, which is frames x height x width x 3, like its input."
        )
