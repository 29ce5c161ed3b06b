"""Recognising torchvision's and pytorchvideo's state dicts, and converting their names."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from slowvid.checkpoint.layouts import pytorchvideo

#: The RGB mean that ImageNet weights expect, for pixels in [0, 1].
IMAGENET_MEAN = (0.485, 0.456, 0.406)
#: The RGB standard deviation that ImageNet weights expect, for pixels in [0, 1].
IMAGENET_STD = (0.229, 0.224, 0.225)

# A pattern for the start of a name, and what takes its place. Every rule applies in turn.
Rules = Sequence[tuple[str, str]]


@dataclass(frozen=True)
class WeightsLayout:
    """The parameter names of another library's network, and the input that its weights expect."""

    title: str
    #: Tensor names that identify the layout. The first layout in `_LAYOUTS` with all of them wins.
    marks: Sequence[str]
    #: One set of rules for each of our networks that can take the file.
    renamings: Sequence[Rules]
    #: The input normalisation, by default PySlowFast's.
    mean: Sequence[float] = (0.45, 0.45, 0.45)
    std: Sequence[float] = (0.225, 0.225, 0.225)
    #: Config values, by dotted name, that make slowvid's network equal to the library's.
    keys: Mapping[str, Any] = field(default_factory=dict)


_CLASSIFIER = (r"fc\.", "head.projection.")
_IMAGENET_TO_RESNET: Rules = (
    _CLASSIFIER,
    (r"(conv|bn)1\.", r"s1.pathway0_stem.\1."),
    *((rf"layer{n}\.(\d+)\.", rf"s{n + 1}.pathway0_res\1.") for n in (1, 2, 3, 4)),
    *((rf"(s.*)\.conv{n}\.", rf"\1.branch2.{letter}.") for n, letter in enumerate("abc", 1)),
    *((rf"(s.*)\.bn{n}\.", rf"\1.branch2.{letter}_bn.") for n, letter in enumerate("abc", 1)),
    (r"(s.*)\.downsample\.0\.", r"\1.branch1."),
    (r"(s.*)\.downsample\.1\.", r"\1.branch1_bn."),
)
_IMAGENET_TO_R3D: Rules = (
    _CLASSIFIER,
    (r"conv1\.", "stem.0."),
    (r"bn1\.", "stem.1."),
    (r"(layer.*\.conv\d)\.", r"\1.0."),
    (r"(layer.*)\.bn(\d)\.", r"\1.conv\2.1."),
)
_TORCHVISION_TO_MVIT: Rules = (
    (r"head\.1\.", "head.projection."),
    (r"conv_proj\.", "patch_embed.proj."),
    (r"pos_encoding\.class_token", "cls_token"),
    (r"pos_encoding\.(\w+)_pos", r"pos_embed_\1"),
    (r"(blocks.*)\.project(\.0)?\.", r"\1.proj."),
    (r"(blocks.*\.pool_[qkv])\.pool\.", r"\1."),
    (r"(blocks.*)\.pool_([qkv])\.norm_act\.0\.", r"\1.norm_\2."),
    (r"(blocks.*\.mlp)\.0\.", r"\1.fc1."),
    (r"(blocks.*\.mlp)\.3\.", r"\1.fc2."),
)

IMAGENET = WeightsLayout(
    "an ImageNet ResNet",
    ("conv1.weight", "bn1.weight", "layer1.0.conv1.weight"),
    (_IMAGENET_TO_RESNET, _IMAGENET_TO_R3D),
    mean=IMAGENET_MEAN,
    std=IMAGENET_STD,
)
_LAYOUTS = (
    IMAGENET,
    WeightsLayout(
        "a video ResNet of torchvision",
        ("stem.0.weight", "layer1.0.conv1.1.weight"),
        ((_CLASSIFIER,),),
        mean=(0.43216, 0.394666, 0.37645),
        std=(0.22803, 0.22145, 0.216989),
    ),
    WeightsLayout(
        "an MViT of torchvision",
        ("conv_proj.weight", "pos_encoding.class_token"),
        (_TORCHVISION_TO_MVIT,),
    ),
    WeightsLayout(
        "an MViT of pytorchvideo after 0.1.5",
        ("blocks.0.attn._attention_pool_k.pool.weight",),
        (pytorchvideo.MVIT,),
    ),
    WeightsLayout(
        "an MViT of pytorchvideo",
        ("patch_embed.patch_model.weight",),
        (pytorchvideo.MVIT,),
        keys={"MVIT.POOL_NORM_EPS": 1e-5},
    ),
    WeightsLayout(
        "an X3D of pytorchvideo",
        ("blocks.0.conv.conv_xy.weight",),
        (pytorchvideo.X3D,),
        keys={"X3D.NORM_ALL_SHORTCUTS": False},
    ),
    WeightsLayout(
        "a C2D or I3D of pytorchvideo",
        ("blocks.5.res_blocks.0.branch2.conv_a.weight",),
        (pytorchvideo.POOLED_RESNET,),
    ),
    WeightsLayout(
        "a ResNet, CSN or R(2+1)D of pytorchvideo",
        ("blocks.1.res_blocks.0.branch2.conv_a.weight",),
        (pytorchvideo.RESNET,),
    ),
    WeightsLayout(
        "a SlowFast of pytorchvideo",
        ("blocks.0.multipathway_blocks.0.conv.weight",),
        (pytorchvideo.RESNET,),
    ),
)
# Where a contrastive model, or a training framework's wrapper, keeps the network.
_WRAPPERS = ("", "backbone.", "model.")


def layout_of(weights: Mapping[str, Tensor]) -> WeightsLayout | None:
    """Return the layout whose names the state dict has, if any."""
    for layout in _LAYOUTS:
        if all(mark in weights for mark in layout.marks):
            return layout
    return None


def published_layout(weights: Mapping[str, Tensor]) -> WeightsLayout | None:
    """Return the layout of another library's weights, even if a wrapper has prefixed the names."""
    if any("head.projection." in name for name in weights):  # slowvid's or PySlowFast's names.
        return None
    for wrapper in _WRAPPERS:
        if layout := layout_of(_without_prefix(weights, wrapper)):
            return layout
    return None


def rename_to_match(weights: Mapping[str, Tensor], wanted: Collection[str]) -> Mapping[str, Tensor]:
    """Try each known renaming, and return the state dict that has the most `wanted` names."""
    # The original comes first and so wins a tie: a copy loses the modules' version metadata.
    candidates = [weights]
    for wrapper in _WRAPPERS:
        unwrapped = _without_prefix(weights, wrapper)
        if len(unwrapped) < len(weights):  # Two names have become equal, which loses a tensor.
            continue
        candidates.append(unwrapped)
        if layout := layout_of(unwrapped):
            for rules in layout.renamings:
                renamed = {_renamed(name, rules): value for name, value in unwrapped.items()}
                candidates += [renamed, pytorchvideo.with_joined_qkv(renamed)]
    return max(candidates, key=lambda names: sum(name in wanted for name in names))


def imagenet_keys(weights: Mapping[str, Tensor]) -> str:
    """Return the config overrides for the network that an ImageNet ResNet's weights fit."""
    blocks = sum(bool(re.fullmatch(r"layer\d\.\d+\.conv1\.weight", name)) for name in weights)
    if "layer1.0.conv3.weight" not in weights:
        return f"RESNET.DEPTH {2 * blocks + 2} RESNET.TRANS_FUNC basic_transform RESNET.EXPANSION 1"
    inner, per_group = weights["layer1.0.conv2.weight"].shape[:2]
    return (
        f"RESNET.DEPTH {3 * blocks + 2} RESNET.WIDTH_PER_GROUP {per_group} "
        f"RESNET.NUM_GROUPS {inner // per_group} RESNET.TRANS_FUNC bottleneck_transform"
    )


def _without_prefix(weights: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): value for name, value in weights.items()}


def _renamed(name: str, rules: Rules) -> str:
    for pattern, replacement in rules:
        name = re.sub(f"^{pattern}", replacement, name)
    return name
