"""From the parameter names of pytorchvideo's networks to ours."""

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
    # R(2+1)D's middle convolution is two.
    (r"(.*\.b)\.conv_t\.", r"\1_t."),
    (r"(.*\.b)\.norm\.", r"\1_t_bn."),
    (r"(.*\.b)\.conv_xy\.", r"\1."),
)


def _stages(*places: int) -> tuple[tuple[str, str], ...]:
    """`places` are those of the stem and the four stages in pytorchvideo's list of blocks."""
    return tuple((rf"blocks\.{at}\.(?!proj)", f"s{n}.") for n, at in enumerate(places, start=1))


RESNET = (*_stages(0, 1, 2, 3, 4), *_BLOCKS)
#: C2D and I3D, whose pooling in time takes a place in the list.
POOLED_RESNET = (*_stages(0, 1, 3, 4, 5), *_BLOCKS)
X3D = (
    *RESNET,
    # Its stem's two names are the wrong way round.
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
    """Make one layer of attention's three projections, as without `MVIT.SEPARATE_QKV`."""
    joined = dict(weights)
    for name in weights:
        if match := re.fullmatch(r"(blocks\.\d+\.attn)\.q\.(\w+)", name):
            parts = [f"{match[1]}.{part}.{match[2]}" for part in "qkv"]
            if all(it in weights and weights[it].shape == weights[name].shape for it in parts):
                joined[f"{match[1]}.qkv.{match[2]}"] = torch.cat([joined.pop(it) for it in parts])
    return joined
