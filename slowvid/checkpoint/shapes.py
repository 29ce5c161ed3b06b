"""Bringing a file's tensor to the shape that the model has for it."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import torch.nn.functional as F
from torch import Size, Tensor

#: How a stem was loaded if `Adaptation.stem_taps` applied to it.
WITH_TAPS = "inflated with a weight for each frame"

# The convolutions of SlowFast's slow pathway that also read the fast one, in their last channels.
_AFTER_LATERAL = re.compile(r"s[2-5]\.pathway0_res0\.(branch1|branch2\.a)\.weight$")
_STEM = re.compile(r"(pathway0_stem\.conv|stem\.0)\.weight$")
_OF_IMAGE_MVIT = re.compile(r"(patch_embed\.proj|attn\.pool_[qkv])\.weight$")


def reshaped(value: Tensor, shape: Size) -> Tensor:
    """Add or remove axes of size 1 if that gives `shape`. It changes nothing that is computed."""
    same_sizes = [n for n in value.shape if n != 1] == [n for n in shape if n != 1]
    return value.reshape(shape) if same_sizes and value.dim() != len(shape) else value


@dataclass(frozen=True)
class Adaptation:
    """The changes that make a tensor a good start for one of another shape."""

    #: Inflate 3-D kernels of one frame, as 2-D kernels always are.
    inflate_single_frames: bool = False
    #: Multiples of the stem's kernel for an odd count of neighbouring frames, if not their mean.
    stem_taps: Sequence[float] = ()
    #: Repeat an image MViT's kernels in time without dividing.
    image_mvit: bool = False
    #: The model has two pathways.
    has_laterals: bool = False

    def __call__(self, name: str, value: Tensor, shape: Size) -> tuple[Tensor, str]:
        """Return the tensor, which may still not fit, and a word for what was done to it."""
        value = reshaped(value, shape)
        if value.shape == shape:
            return value, "copied"
        if len(shape) == 5 and value.dim() in (4, 5):
            return self._kernel(name, value.float(), shape)
        return _resized_table(name, value.float(), shape), "resized"

    def _kernel(self, name: str, value: Tensor, shape: Size) -> tuple[Tensor, str]:
        repeats = self.image_mvit and _OF_IMAGE_MVIT.search(name)
        frames, verb = shape[2], "widened"
        if value.dim() == 4 or (value.shape[2] == 1 and (repeats or self.inflate_single_frames)):
            value = value.reshape(*value.shape[:2], 1, *value.shape[-2:]).repeat(1, 1, frames, 1, 1)
            if _STEM.search(name) and 0 < len(self.stem_taps) <= frames:
                margin = [0] * ((frames - len(self.stem_taps)) // 2)
                taps = value.new_tensor([*margin, *self.stem_taps, *margin])
                return value * taps[:, None, None], WITH_TAPS
            if frames > 1:
                value, verb = value if repeats else value / frames, "inflated"
        elif repeats and frames == 1 and "patch_embed" in name:
            value, verb = value.sum(2, keepdim=True), "summed over time"
        if self.has_laterals and _AFTER_LATERAL.search(name) and value.shape[1] < shape[1]:
            # Zeros, so that the slow pathway starts out as the file's network.
            value = F.pad(value, (0, 0, 0, 0, 0, 0, 0, shape[1] - value.shape[1]))
        return value, verb


def _resized_table(name: str, table: Tensor, shape: Size) -> Tensor:
    """Interpolate a table of positions x C, with or without a leading axis of size 1."""
    if table.dim() < 2 or len(shape) < 2 or table.shape[-1] != shape[-1]:
        return table
    columns = table.flatten(0, -2).T[None]
    if "attn.rel_pos" in name or name.endswith("pos_embed_temporal"):
        return reshaped(F.interpolate(columns, shape[-2], mode="linear")[0].T, shape)
    old, new = math.isqrt(columns.shape[2]), math.isqrt(shape[-2])
    if name.endswith("pos_embed_spatial") and (old**2, new**2) == (columns.shape[2], shape[-2]):
        grid = F.interpolate(columns.unflatten(2, (old, old)), new, mode="bicubic")
        return grid.flatten(2).mT
    return table
