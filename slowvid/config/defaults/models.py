"""Keys of the networks, but for MViT's."""

from collections.abc import Callable, Iterator
from typing import Any

from yacs.config import CfgNode

from slowvid.config.defaults.run import procs_per_machine
from slowvid.config.rules import at_least, between, one_of
from slowvid.config.schema import get_key

CONFIG_DEFAULTS: dict[str, Any] = {
    "MODEL": {
        # A name in MODEL_REGISTRY. With MODEL.BACKBONE, the default is Pretrained.
        "MODEL_NAME": "SlowFast",
        # Which ResNet. A model of your own gets two pathways if this is in MULTI_PATHWAY_ARCH.
        "ARCH": "slowfast",
        "MULTI_PATHWAY_ARCH": ["slowfast"],
        # 0 and [] are filled in from the training set, or from the checkpoint under test.
        "NUM_CLASSES": 0,
        "CLASS_NAMES": [],
        # Of two classes, the name or label of the one that precision and recall are of. Default: 1.
        "POSITIVE_CLASS": "",
        # [class name, the score from which it is predicted] pairs: one of two classes, or any of
        # several labels. By default those that the weights hold, or else 0.5.
        "THRESHOLDS": [],
        # Dropout before the classifier.
        "DROPOUT_RATE": 0.5,
        # Stochastic depth in the last stage of a ResNet, SlowFast or X3D; less in earlier ones.
        "DROPCONNECT_RATE": 0.0,
        # The deviation of the classifier's initial weights.
        "FC_INIT_STD": 0.01,
        # What turns logits into scores in eval mode: "softmax", "sigmoid" or "none".
        "HEAD_ACT": "softmax",
        # Recompute each block in backward, to save memory.
        "ACT_CHECKPOINT": False,
        # Keep gradients from the backbone, for a linear probe.
        "DETACH_FINAL_FC": False,
        # Keep every batch norm in eval mode while training.
        "FROZEN_BN": False,
    },
    # Channels of each pathway's input.
    "DATA": {"INPUT_CHANNEL_NUM": [3, 3]},
    # The tables here and in NONLOCAL have a row a stage and an entry a pathway (or one for both).
    "RESNET": {
        # The number of layers.
        "DEPTH": 50,
        # "bottleneck_transform", "basic_transform" or "x3d_transform".
        "TRANS_FUNC": "bottleneck_transform",
        # Groups in a bottleneck, and the channels of each in the first stage.
        "NUM_GROUPS": 1,
        "WIDTH_PER_GROUP": 64,
        # A block's output over its stage's width, but for X3D. ImageNet's ResNet-18 and -34 have 1.
        "EXPANSION": 4,
        # Let ReLU overwrite its input, to save memory.
        "INPLACE_RELU": True,
        # Stride in a bottleneck's first convolution, not in its second.
        "STRIDE_1X1": False,
        # Start each block as the identity, by zeroing its last norm or its last convolution.
        "ZERO_INIT_FINAL_BN": False,
        "ZERO_INIT_FINAL_CONV": False,
        # How many of a stage's first blocks have temporal kernels.
        "NUM_BLOCK_TEMP_KERNEL": [[3], [4], [6], [3]],
        # Each stage's stride and dilation in space.
        "SPATIAL_STRIDES": [[1], [2], [2], [2]],
        "SPATIAL_DILATIONS": [[1], [1], [1], [1]],
    },
    "NONLOCAL": {
        # The blocks, counted from 0, that a non-local block follows.
        "LOCATION": [[[]], [[]], [[]], [[]]],
        # Attend within this many groups of consecutive frames.
        "GROUP": [[1], [1], [1], [1]],
        # "dot_product" or "softmax".
        "INSTANTIATION": "dot_product",
        # Max pooling of keys and values.
        "POOL": [[[1, 2, 2], [1, 2, 2]] for _ in range(4)],
    },
    "SLOWFAST": {
        # The fast pathway has ALPHA times the frames and 1 / BETA_INV of the channels.
        "ALPHA": 8,
        "BETA_INV": 8,
        # A lateral connection's output over its input channels, and the frames that it spans.
        "FUSION_CONV_CHANNEL_RATIO": 2,
        "FUSION_KERNEL_SZ": 5,
    },
    "X3D": {
        # Factors on the channels, the blocks and the inner channels of a block.
        "WIDTH_FACTOR": 1.0,
        "DEPTH_FACTOR": 1.0,
        "BOTTLENECK_FACTOR": 1.0,
        # Channels of the stem, before WIDTH_FACTOR, and of the layer before the classifier.
        "DIM_C1": 12,
        "DIM_C5": 2048,
        # Double the channels in the first stage too.
        "SCALE_RES2": False,
        # Batch norm after the layer before the classifier.
        "BN_LIN5": False,
        # Convolve each channel on its own.
        "CHANNELWISE_3x3x3": True,
        # Batch norm on a strided shortcut that keeps its channels, which pytorchvideo's X3D lacks.
        # If not set, as in the weights that are loaded.
        "NORM_ALL_SHORTCUTS": True,
    },
    "DETECTION": {
        # Classify boxes, with an RoI head.
        "ENABLE": False,
        # Shift boxes by half a pixel, as RoIAlign's `aligned` does.
        "ALIGNED": True,
        # Input pixels to one cell of the last feature map.
        "SPATIAL_SCALE_FACTOR": 16,
        # The side of the square that a box is pooled to.
        "ROI_XFORM_RESOLUTION": 7,
    },
    "BN": {
        # "batchnorm", "sub_batchnorm" or "sync_batchnorm".
        "NORM_TYPE": "batchnorm",
        # sub_batchnorm: the parts of each rank's batch.
        "NUM_SPLITS": 1,
        # sync_batchnorm: the ranks in a group (0 is the whole machine), or all ranks of the job.
        "NUM_SYNC_DEVICES": 1,
        "GLOBAL_SYNC": False,
    },
}

STAGE_DEPTHS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3)}

_RESNET_ARCHS = {
    "resnet": ("slow", "c2d", "i3d", "slow_c2d", "slow_i3d", "2d"),
    "slowfast": ("slowfast",),
}
_NORM_TYPES = ("batchnorm", "sub_batchnorm", "sync_batchnorm", "sync_batchnorm_apex")
_TRANSFORMS = ("bottleneck_transform", "basic_transform", "x3d_transform")


def model_name(cfg: CfgNode) -> str:
    """Return `MODEL.MODEL_NAME` without case or underscores, as the registry compares it."""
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
    return type(value) is int and value >= least


def are_whole(values: Any, least: int = 1, length: int | None = None) -> bool:
    """Tell whether this is a list of whole numbers from `least`, of the given length if any."""
    is_list = isinstance(values, list) and length in (None, len(values))
    return is_list and all(is_whole(value, least) for value in values)


def check_config(cfg: CfgNode) -> Iterator[str]:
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
    yield from one_of(cfg, "BN.NORM_TYPE", _NORM_TYPES)
    yield from at_least(cfg, 1, "BN.NUM_SPLITS")
    keys, procs = cfg.BN, procs_per_machine(cfg)
    in_groups = keys.NORM_TYPE.startswith("sync") and not keys.GLOBAL_SYNC
    if in_groups and keys.NUM_SYNC_DEVICES > 0 and procs % keys.NUM_SYNC_DEVICES:
        yield (
            f"BN.NUM_SYNC_DEVICES is {keys.NUM_SYNC_DEVICES}, which does not divide "
            f"{'NUM_PROCS' if cfg.NUM_GPUS in (0, 'auto') else 'NUM_GPUS'} {procs}. "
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
    yield from one_of(cfg, "RESNET.TRANS_FUNC", _TRANSFORMS)
    yield from one_of(cfg, "NONLOCAL.INSTANTIATION", ("dot_product", "softmax"))
    tables: dict[str, Callable[[Any], bool]] = {
        "RESNET.NUM_BLOCK_TEMP_KERNEL": lambda entry: is_whole(entry, 0),
        "RESNET.SPATIAL_STRIDES": is_whole,
        "RESNET.SPATIAL_DILATIONS": is_whole,
        "NONLOCAL.LOCATION": lambda entry: are_whole(entry, 0),
        "NONLOCAL.GROUP": is_whole,
        "NONLOCAL.POOL": lambda entry: are_whole(entry, length=3),
    }
    for key, is_entry in tables.items():
        rows = get_key(cfg, key)
        if len(rows) != 4 or not all(
            isinstance(row, list) and len(row) in (1, 2) and all(map(is_entry, row)) for row in rows
        ):
            yield (
                f"{key} is {rows}; it needs four stages with an entry for each pathway, "
                f"such as {get_key(CONFIG_DEFAULTS, key)}."
            )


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
