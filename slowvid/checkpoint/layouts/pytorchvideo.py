"""Rules that convert pytorchvideo's parameter names to slowvid's: (pattern, replacement) pairs."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor

_BLOCKS = (
    (r"(blocks\.\d|detection_head)\.proj\.", "head.projection."),
    (r"(s\d)\.multipathway_fusion\.conv_fast_to_slow\.", r"\1_fuse.conv_f2s."),
    (r"(s\d)\.multipathway_fusion\.norm\.", r"\1_fuse.bn."),
    (r"(s\d)\.(?!multipathway)", r"\1.multipathway_blocks.0."),
    (r"(s\d)\.multipathway_blocks\.(\d)\.res_blocks\.(\d+)\.", r"\1.pathway\2_res\3."),
    (r"s1\.multipathway_blocks\.(\d)\.", r"s1.pathway\1_stem."),
    (r"(.*_stem)\.norm\.", r"\1.bn."),
    (r"(.*\.branch1)_conv\.", r"\1."),
    (r"(.*\.branch1)_norm\.", r"\1_bn."),
    (r"(.*\.branch2)\.conv_([abc])\.", r"\1.\2."),
    (r"(.*\.branch2)\.norm_([abc])\.", r"\1.\2_bn."),
    # R(2+1)D's middle convolution is split into a temporal and a spatial convolution.
    (r"(.*\.b)\.conv_t\.", r"\1_t."),
    (r"(.*\.b)\.norm\.", r"\1_t_bn."),
    (r"(.*\.b)\.conv_xy\.", r"\1."),
)


def _stages(*block_indices: int) -> tuple[tuple[str, str], ...]:
    """Rename the stem and the four stages, given their indices in pytorchvideo's `blocks`."""
    return tuple(
        (rf"blocks\.{index}\.(?!proj)", f"s{stage}.")
        for stage, index in enumerate(block_indices, start=1)
    )


RESNET = (*_stages(0, 1, 2, 3, 4), *_BLOCKS)
#: C2D and I3D, whose temporal pooling is block 2.
POOLED_RESNET = (*_stages(0, 1, 3, 4, 5), *_BLOCKS)
X3D = (
    *RESNET,
    # pytorchvideo swaps the names of the stem's temporal and spatial convolutions.
    (r"(.*_stem)\.conv\.conv_t\.", r"\1.conv_xy."),
    (r"(.*_stem)\.conv\.conv_xy\.", r"\1.conv."),
    (r"(.*\.b_bn)\.0\.", r"\1."),
    (r"(.*)\.b_bn\.1\.block\.0\.", r"\1.se.fc1."),
    (r"(.*)\.b_bn\.1\.block\.2\.", r"\1.se.fc2."),
    (r"blocks\.5\.pool\.pre_conv\.", "head.conv_5."),
    (r"blocks\.5\.pool\.pre_norm\.", "head.conv_5_bn."),
    (r"blocks\.5\.pool\.post_conv\.", "head.lin_5."),
    (r"blocks\.5\.pool\.post_norm\.", "head.lin_5_bn."),
)
MVIT = (
    (r"head\.proj\.", "head.projection."),
    (r"patch_embed\.patch_model\.", "patch_embed.proj."),
    (r"cls_positional_encoding\.", ""),
    (r"norm_patch_embed\.", "norm_stem."),
    (r"norm_embed\.", "norm."),
    # Later versions hold these layers under two names.
    (r"(.*)\._attention_pool_([qkv])\.(pool|norm)\.", r"\1.\3_\2."),
)


def with_joined_qkv(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Concatenate the q, k and v projections, for a model without `MVIT.SEPARATE_QKV`."""
    joined = dict(weights)
    for name in weights:
        if match := re.fullmatch(r"(blocks\.\d+\.attn)\.q\.(\w+)", name):
            attention, kind = match.groups()
            qkv_names = [f"{attention}.{projection}.{kind}" for projection in "qkv"]
            shape = weights[name].shape
            if all(key in weights and weights[key].shape == shape for key in qkv_names):
                tensors = [joined.pop(key) for key in qkv_names]
                joined[f"{attention}.qkv.{kind}"] = torch.cat(tensors)
    return joined
