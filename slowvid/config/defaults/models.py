"""Model options. MViT's options are in mvit.py."""

from collections.abc import Callable, Iterator
from typing import Any

from yacs.config import CfgNode

from slowvid.config.defaults.run import procs_per_machine
from slowvid.config.rules import at_least, between, one_of
from slowvid.config.schema import get_key

CONFIG_DEFAULTS: dict[str, Any] = {
    "MODEL": {
        # The model's name in MODEL_REGISTRY. With MODEL.BACKBONE, the default is Pretrained.
        "MODEL_NAME": "SlowFast",
        # The variant of a ResNet, such as "slow", "c2d" or "i3d", or the encoder of a
        # ContrastiveModel.
        "ARCH": "slowfast",
        # A custom model gets two input pathways if its ARCH is in this list.
        "MULTI_PATHWAY_ARCH": ["slowfast"],
        # The number of classes. With 0, it comes from the training set, or from the checkpoint that
        # is tested.
        "NUM_CLASSES": 0,
        # The names of the classes, in order. If empty, they come from the training set, or from the
        # checkpoint that is tested.
        "CLASS_NAMES": [],
        # In binary classification, the name or label of the class whose precision and recall are
        # reported. By default, it is label 1.
        "POSITIVE_CLASS": "",
        # Decision thresholds, as [class name, score] pairs: the class is predicted from that score
        # up. Give one class of a binary task, or any classes of a multi-label task. By default, the
        # checkpoint's thresholds are used, or else 0.5.
        "THRESHOLDS": [],
        # The dropout probability before the classifier.
        "DROPOUT_RATE": 0.5,
        # The stochastic depth rate in the last stage of a ResNet, SlowFast or X3D. Earlier stages
        # have lower rates.
        "DROPCONNECT_RATE": 0.0,
        # The standard deviation of the classifier's initial weights.
        "FC_INIT_STD": 0.01,
        # The activation that turns logits into scores in eval mode: "softmax", "sigmoid" or "none".
        # Multi-label classification and detection default to "sigmoid".
        "HEAD_ACT": "softmax",
        # Activation checkpointing: recompute each block in the backward pass, to save memory.
        "ACT_CHECKPOINT": False,
        # Detach the features before the classifier, so that only the classifier learns (a linear
        # probe).
        "DETACH_FINAL_FC": False,
        # Keep every batch norm in eval mode while training.
        "FROZEN_BN": False,
    },
    # The number of input channels of each pathway.
    "DATA": {"INPUT_CHANNEL_NUM": [3, 3]},
    # The nested lists here and in NONLOCAL have a row for each of the four stages. A row has an
    # entry for each pathway, or a single entry for both.
    "RESNET": {
        # The number of layers: 10, 18, 34, 50 or 101.
        "DEPTH": 50,
        # The type of residual block: "bottleneck_transform", "basic_transform" or "x3d_transform".
        "TRANS_FUNC": "bottleneck_transform",
        # The number of groups in a bottleneck's convolution. It is above 1 for ResNeXt.
        "NUM_GROUPS": 1,
        # The number of channels of each group in the first stage.
        "WIDTH_PER_GROUP": 64,
        # A block's output channels divided by its stage's width. ImageNet's ResNet-18 and ResNet-34
        # have 1. X3D does not use this option.
        "EXPANSION": 4,
        # Compute ReLU in place, to save memory.
        "INPLACE_RELU": True,
        # Put a bottleneck's stride in its first (1x1) convolution, not in its second.
        "STRIDE_1X1": False,
        # Initialise each residual block as the identity, by zeroing its last batch norm's weight.
        "ZERO_INIT_FINAL_BN": False,
        # Initialise each residual block as the identity, by zeroing its last convolution's weight.
        "ZERO_INIT_FINAL_CONV": False,
        # In each stage, the number of leading blocks that have temporal kernels.
        "NUM_BLOCK_TEMP_KERNEL": [[3], [4], [6], [3]],
        # The spatial stride of each stage.
        "SPATIAL_STRIDES": [[1], [2], [2], [2]],
        # The spatial dilation of each stage.
        "SPATIAL_DILATIONS": [[1], [1], [1], [1]],
    },
    "NONLOCAL": {
        # In each stage, the residual blocks (counted from 0) after which a non-local block is
        # inserted.
        "LOCATION": [[[]], [[]], [[]], [[]]],
        # Split the frames into this many consecutive groups, and attend only within each group.
        "GROUP": [[1], [1], [1], [1]],
        # How attention weights are normalised: "dot_product" or "softmax".
        "INSTANTIATION": "dot_product",
        # The [time, height, width] size of the max pooling applied to keys and values.
        "POOL": [[[1, 2, 2], [1, 2, 2]] for _ in range(4)],
    },
    "SLOWFAST": {
        # The fast pathway has this many times the frames of the slow pathway.
        "ALPHA": 8,
        # The slow pathway has this many times the channels of the fast pathway.
        "BETA_INV": 8,
        # The ratio of output to input channels in each lateral connection from the fast pathway to
        # the slow one.
        "FUSION_CONV_CHANNEL_RATIO": 2,
        # The temporal kernel size of each lateral connection.
        "FUSION_KERNEL_SZ": 5,
    },
    "X3D": {
        # The expansion factor for the number of channels.
        "WIDTH_FACTOR": 1.0,
        # The expansion factor for the number of blocks.
        "DEPTH_FACTOR": 1.0,
        # The expansion factor for the inner channels of a block.
        "BOTTLENECK_FACTOR": 1.0,
        # The number of channels in the stem, before WIDTH_FACTOR is applied.
        "DIM_C1": 12,
        # The number of channels in the layer before the classifier.
        "DIM_C5": 2048,
        # Double the channels in the first stage too.
        "SCALE_RES2": False,
        # Add a batch norm after the layer before the classifier.
        "BN_LIN5": False,
        # Make the 3x3x3 convolutions depthwise.
        "CHANNELWISE_3x3x3": True,
        # Add a batch norm to a strided shortcut even if it keeps its number of channels.
        # pytorchvideo's X3D has none there. If not set, this follows the checkpoint that is loaded.
        "NORM_ALL_SHORTCUTS": True,
    },
    "DETECTION": {
        # Action detection: classify each box in a clip with an RoI head.
        "ENABLE": False,
        # Shift boxes by half a pixel, as RoIAlign's `aligned` does.
        "ALIGNED": True,
        # The backbone's total spatial stride: the input pixels per cell of the last feature map.
        "SPATIAL_SCALE_FACTOR": 16,
        # The output size of RoIAlign: each box is pooled to a square with this side.
        "ROI_XFORM_RESOLUTION": 7,
    },
    "BN": {
        # The type of batch norm: "batchnorm", "sub_batchnorm" or "sync_batchnorm".
        "NORM_TYPE": "batchnorm",
        # With sub_batchnorm, each rank's batch is split into this many parts with separate
        # statistics.
        "NUM_SPLITS": 1,
        # With sync_batchnorm, groups of this many ranks share their statistics. 0 or less means all
        # ranks of a machine.
        "NUM_SYNC_DEVICES": 1,
        # With sync_batchnorm, share the statistics across all ranks of the job.
        "GLOBAL_SYNC": False,
    },
}

#: The number of residual blocks in each stage, by `RESNET.DEPTH`.
STAGE_DEPTHS = {
    10: (1, 1, 1, 1),
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
}

_RESNET_ARCHS = {
    "resnet": ("slow", "c2d", "i3d", "slow_c2d", "slow_i3d", "2d"),
    "slowfast": ("slowfast",),
}
_NORM_TYPES = ("batchnorm", "sub_batchnorm", "sync_batchnorm", "sync_batchnorm_apex")
_TRANSFORMS = ("bottleneck_transform", "basic_transform", "x3d_transform")


def model_name(cfg: CfgNode) -> str:
    """Return the model's name in the form in which the registry compares names.

    Args:
        cfg: A loaded config.

    Returns:
        `MODEL.MODEL_NAME` in lower case and without underscores, such as "r3d18" for "R3D_18".
    """
    return cfg.MODEL.MODEL_NAME.replace("_", "").lower()


def class_names(cfg: CfgNode) -> list[str]:
    """Return `MODEL.CLASS_NAMES` as strings, because YAML reads a name such as 7 as a number."""
    return [str(name) for name in cfg.MODEL.CLASS_NAMES]


def is_self_supervised_model(cfg: CfgNode) -> bool:
    """Tell whether the model is a masked or contrastive one, which trains without labels."""
    return cfg.MASK.ENABLE or model_name(cfg) == "contrastivemodel"


def is_chosen_by_arch(cfg: CfgNode) -> bool:
    """Tell whether `MODEL.ARCH` says which network the model is."""
    return model_name(cfg) in (*_RESNET_ARCHS, "contrastivemodel")


def is_whole(value: Any, least: int = 1) -> bool:
    """Tell whether `value` is an integer of at least `least`. A bool does not count."""
    return type(value) is int and value >= least


def are_whole(values: Any, least: int = 1, length: int | None = None) -> bool:
    """Check a config value that should be a list of integers.

    Args:
        values: The value to check, of any type.
        least: The smallest integer allowed.
        length: The length that the list must have, or None for any length.

    Returns:
        Whether `values` is such a list. Floats and bools do not count as integers.
    """
    if not isinstance(values, list):
        return False
    if length is not None and len(values) != length:
        return False
    return all(is_whole(value, least) for value in values)


def check_config(cfg: CfgNode) -> Iterator[str]:
    """Yield an error message for each invalid model option."""
    yield from at_least(cfg, 0, "MODEL.NUM_CLASSES", "MODEL.FC_INIT_STD")
    yield from between(cfg, 0, 1, "MODEL.DROPOUT_RATE", "MODEL.DROPCONNECT_RATE")
    yield from one_of(cfg, "MODEL.HEAD_ACT", ("softmax", "sigmoid", "none"))
    yield from at_least(cfg, 1, "DETECTION.SPATIAL_SCALE_FACTOR", "DETECTION.ROI_XFORM_RESOLUTION")
    yield from at_least(cfg, 1, "RESNET.NUM_GROUPS", "RESNET.WIDTH_PER_GROUP", "RESNET.EXPANSION")
    yield from at_least(cfg, 1, *(f"SLOWFAST.{key}" for key in CONFIG_DEFAULTS["SLOWFAST"]))
    if not (cfg.DATA.INPUT_CHANNEL_NUM and are_whole(cfg.DATA.INPUT_CHANNEL_NUM)):
        yield f"DATA.INPUT_CHANNEL_NUM is {cfg.DATA.INPUT_CHANNEL_NUM}; write it as [3] or [3, 3]."
    yield from _check_norm(cfg)
    name = model_name(cfg)
    if name in _RESNET_ARCHS:
        yield from _check_resnet(cfg, _RESNET_ARCHS[name])
    if name == "slowfast":
        yield from _check_slowfast(cfg)
    if name in ("csn", "r2plus1d"):
        yield from _check_depth(cfg)
    if name == "x3d":
        yield from _check_x3d(cfg)


def _check_norm(cfg: CfgNode) -> Iterator[str]:
    """Check the type of batch norm, and that its groups of ranks fit on a machine."""
    yield from one_of(cfg, "BN.NORM_TYPE", _NORM_TYPES)
    yield from at_least(cfg, 1, "BN.NUM_SPLITS")
    procs = procs_per_machine(cfg)
    group_size = cfg.BN.NUM_SYNC_DEVICES
    syncs_in_groups = cfg.BN.NORM_TYPE.startswith("sync") and not cfg.BN.GLOBAL_SYNC
    if syncs_in_groups and group_size > 0 and procs % group_size:
        procs_option = "NUM_PROCS" if cfg.NUM_GPUS in (0, "auto") else "NUM_GPUS"
        yield (
            f"BN.NUM_SYNC_DEVICES is {group_size}, which does not divide {procs_option} {procs}. "
            f"Add BN.NUM_SYNC_DEVICES {procs}."
        )


def _check_resnet(cfg: CfgNode, archs: tuple[str, ...]) -> Iterator[str]:
    if cfg.MODEL.ARCH not in archs:
        yield (
            f"MODEL.ARCH is {cfg.MODEL.ARCH!r}, but MODEL.MODEL_NAME {cfg.MODEL.MODEL_NAME} "
            f"takes {', '.join(archs)}. Change one of them."
        )
    yield from _check_depth(cfg)


def _check_depth(cfg: CfgNode) -> Iterator[str]:
    """Check a ResNet's depth and stages, and that its non-local blocks follow blocks that exist."""
    yield from one_of(cfg, "RESNET.DEPTH", STAGE_DEPTHS)
    problems = list(_check_stages(cfg))
    yield from problems
    if not problems and cfg.RESNET.DEPTH in STAGE_DEPTHS:
        for row, depth in zip(cfg.NONLOCAL.LOCATION, STAGE_DEPTHS[cfg.RESNET.DEPTH], strict=True):
            if any(block >= depth for blocks in row for block in blocks):
                yield (
                    f"NONLOCAL.LOCATION holds {row}, but with RESNET.DEPTH {cfg.RESNET.DEPTH} "
                    f"that stage has blocks 0 to {depth - 1}."
                )


def _check_stages(cfg: CfgNode) -> Iterator[str]:
    """Check the block types, and the options that have a row for each stage."""
    yield from one_of(cfg, "RESNET.TRANS_FUNC", _TRANSFORMS)
    yield from one_of(cfg, "NONLOCAL.INSTANTIATION", ("dot_product", "softmax"))
    entry_checks: dict[str, Callable[[Any], bool]] = {
        "RESNET.NUM_BLOCK_TEMP_KERNEL": lambda entry: is_whole(entry, 0),
        "RESNET.SPATIAL_STRIDES": is_whole,
        "RESNET.SPATIAL_DILATIONS": is_whole,
        "NONLOCAL.LOCATION": lambda entry: are_whole(entry, 0),
        "NONLOCAL.GROUP": is_whole,
        "NONLOCAL.POOL": lambda entry: are_whole(entry, length=3),
    }
    for key, is_valid_entry in entry_checks.items():
        rows = get_key(cfg, key)
        if len(rows) != 4 or not all(_is_stage_row(row, is_valid_entry) for row in rows):
            yield (
                f"{key} is {rows}; it needs four stages with an entry for each pathway, "
                f"such as {get_key(CONFIG_DEFAULTS, key)}."
            )


def _is_stage_row(row: Any, is_valid_entry: Callable[[Any], bool]) -> bool:
    """Tell whether `row` lists a valid entry for each of one or two pathways."""
    if not isinstance(row, list) or len(row) not in (1, 2):
        return False
    return all(is_valid_entry(entry) for entry in row)


def _check_slowfast(cfg: CfgNode) -> Iterator[str]:
    if cfg.RESNET.WIDTH_PER_GROUP < cfg.SLOWFAST.BETA_INV:
        yield (
            f"RESNET.WIDTH_PER_GROUP {cfg.RESNET.WIDTH_PER_GROUP} is below SLOWFAST.BETA_INV "
            f"{cfg.SLOWFAST.BETA_INV}, which leaves the fast pathway no channels."
        )
    if any(isinstance(row, list) and row[:1] != row[-1:] for row in cfg.RESNET.SPATIAL_STRIDES):
        yield "RESNET.SPATIAL_STRIDES must be equal for the two pathways, which are joined."


def _check_x3d(cfg: CfgNode) -> Iterator[str]:
    yield from _check_stages(cfg)
    yield from at_least(cfg, 1, "X3D.DIM_C1", "X3D.DIM_C5")
    for key in ("X3D.WIDTH_FACTOR", "X3D.DEPTH_FACTOR", "X3D.BOTTLENECK_FACTOR"):
        if get_key(cfg, key) <= 0:
            yield f"{key} is {get_key(cfg, key)}; it must be above 0."
    if cfg.DETECTION.ENABLE:
        yield "X3D has no RoI head. Set DETECTION.ENABLE False, or choose another MODEL.MODEL_NAME."
