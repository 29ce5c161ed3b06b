"""Adapting pre-trained tensors to other shapes: inflating kernels and resizing position tables."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import torch.nn.functional as F
from torch import Size, Tensor

#: How a stem was loaded if `Adaptation.stem_taps` applied to it.
WITH_TAPS = "inflated with a weight for each frame"

# The convolutions of SlowFast's slow pathway that read the fast pathway in their last channels.
_AFTER_LATERAL = re.compile(r"s[2-5]\.pathway0_res0\.(branch1|branch2\.a)\.weight$")
_STEM = re.compile(r"(pathway0_stem\.conv|stem\.0)\.weight$")
_OF_IMAGE_MVIT = re.compile(r"(patch_embed\.proj|attn\.pool_[qkv])\.weight$")


def reshaped(value: Tensor, shape: Size) -> Tensor:
    """Add or remove axes of size 1 if that gives `shape`. The values are unchanged."""
    same_sizes = [size for size in value.shape if size != 1] == [
        size for size in shape if size != 1
    ]
    return value.reshape(shape) if same_sizes and value.dim() != len(shape) else value


@dataclass(frozen=True)
class Adaptation:
    """Converts a pre-trained tensor into a good initialisation for a parameter of another shape."""

    #: Inflate 3-D kernels of one frame, as 2-D kernels always are.
    inflate_single_frames: bool = False
    #: The factors of the stem's 2-D kernel for an odd number of neighbouring frames. If empty, the
    #: inflated stem averages its frames.
    stem_taps: Sequence[float] = ()
    #: Repeat an image MViT's kernels in time, without dividing by the number of frames.
    image_mvit: bool = False
    #: The model has two pathways with lateral connections, as SlowFast does.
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
        """Adapt a 2-D or 3-D convolution kernel to `shape`, which is (out, in, T, H, W)."""
        is_image_mvit = self.image_mvit and _OF_IMAGE_MVIT.search(name)
        inflates_single_frames = is_image_mvit or self.inflate_single_frames
        frames, method = shape[2], "widened"
        if value.dim() == 4 or (value.shape[2] == 1 and inflates_single_frames):
            value = value.reshape(*value.shape[:2], 1, *value.shape[-2:]).repeat(1, 1, frames, 1, 1)
            if _STEM.search(name) and 0 < len(self.stem_taps) <= frames:
                margin = [0] * ((frames - len(self.stem_taps)) // 2)
                taps = value.new_tensor([*margin, *self.stem_taps, *margin])
                return value * taps[:, None, None], WITH_TAPS
            if frames > 1:
                method = "inflated"
                if not is_image_mvit:
                    value = value / frames
        elif is_image_mvit and frames == 1 and "patch_embed" in name:
            value, method = value.sum(2, keepdim=True), "summed over time"
        if self.has_laterals and _AFTER_LATERAL.search(name) and value.shape[1] < shape[1]:
            # Add input channels of zeros, so that the slow pathway starts as the file's network.
            value = F.pad(value, (0, 0, 0, 0, 0, 0, 0, shape[1] - value.shape[1]))
        return value, method


def _resized_table(name: str, table: Tensor, shape: Size) -> Tensor:
    """Interpolate a position embedding, (N, C) or (1, N, C). Other tensors are left unchanged."""
    if table.dim() < 2 or len(shape) < 2 or table.shape[-1] != shape[-1]:
        return table
    columns = table.flatten(0, -2).T[None]  # (1, C, N)
    if "attn.rel_pos" in name or name.endswith("pos_embed_temporal"):
        return reshaped(F.interpolate(columns, shape[-2], mode="linear")[0].T, shape)
    old_side, new_side = math.isqrt(columns.shape[2]), math.isqrt(shape[-2])
    are_square_grids = old_side**2 == columns.shape[2] and new_side**2 == shape[-2]
    if name.endswith("pos_embed_spatial") and are_square_grids:
        grid = F.interpolate(columns.unflatten(2, (old_side, old_side)), new_side, mode="bicubic")
        return grid.flatten(2).mT
    return table
