"""Keys of MViT, MViTv2 and the video ViT."""

from collections.abc import Iterator
from typing import Any

from yacs.config import CfgNode

from slowvid.config.defaults.models import are_whole, is_whole, model_name
from slowvid.config.rules import at_least, between, one_of
from slowvid.config.schema import optional

CONFIG_DEFAULTS: dict[str, Any] = {
    "MVIT": {
        # Triples are time, height, width.
        "PATCH_KERNEL": [3, 7, 7],
        "PATCH_STRIDE": [2, 4, 4],
        "PATCH_PADDING": [2, 4, 4],
        # Channels and heads of the first block. [block, factor] pairs multiply them from there on.
        "EMBED_DIM": 96,
        "NUM_HEADS": 1,
        "DIM_MUL": [],
        "HEAD_MUL": [],
        # Widen in that block's attention (MViTv2), not in the MLP before it.
        "DIM_MUL_IN_ATT": False,
        # The number of blocks.
        "DEPTH": 16,
        # An MLP's hidden width over its block's.
        "MLP_RATIO": 4.0,
        # Give the projections of attention a bias, and keep them as three layers.
        "QKV_BIAS": True,
        "SEPARATE_QKV": False,
        # The kind of norm, and whether one follows the patch embedding.
        "NORM": "layernorm",
        "NORM_STEM": False,
        # How attention pools: "conv", "conv_unshared" (a kernel for each head), "avg" or "max".
        "MODE": "conv",
        # Of the norm after pooling. If not set, that of the weights: 1e-5 in pytorchvideo 0.1.5.
        "POOL_NORM_EPS": 1e-6,
        # Pool before the projections.
        "POOL_FIRST": False,
        # Lists of [block, time, height, width].
        "POOL_Q_STRIDE": [],
        "POOL_KV_STRIDE": [],
        # Overrides POOL_KV_STRIDE: a first stride, which shrinks as the queries are pooled.
        "POOL_KV_STRIDE_ADAPTIVE": optional(list),
        # None is one more than the stride.
        "POOL_KVQ_KERNEL": optional(list),
        # Add the pooled queries to attention's output.
        "RESIDUAL_POOLING": False,
        # Add a class token.
        "CLS_EMBED_ON": True,
        # Classify the mean of the patches, not the class token.
        "USE_MEAN_POOLING": False,
        # Absolute positions: one learnt table, one each for time and space, or fixed sinusoids.
        "USE_ABS_POS": True,
        "SEP_POS_EMBED": False,
        "USE_FIXED_SINCOS_POS": False,
        # Relative positions in space and in time, and whether their tables start at zero.
        "REL_POS_SPATIAL": False,
        "REL_POS_TEMPORAL": False,
        "REL_POS_ZERO_INIT": False,
        # No weight decay on the class token and the position tables.
        "ZERO_DECAY_POS_CLS": True,
        # Dropout inside the network.
        "DROPOUT_RATE": 0.0,
        # Stochastic depth of the last block. It grows from 0 in the first.
        "DROPPATH_RATE": 0.1,
        # A factor on the classifier's initial weights.
        "HEAD_INIT_SCALE": 1.0,
        # Without effect, as in PySlowFast. Any value but 0 is an error.
        "LAYER_SCALE_INIT_VALUE": 0.0,
    },
}


def check_config(cfg: CfgNode) -> Iterator[str]:
    if model_name(cfg) not in ("mvit", "maskmvit"):
        return
    keys = cfg.MVIT
    yield from at_least(cfg, 1, "MVIT.EMBED_DIM", "MVIT.NUM_HEADS", "MVIT.DEPTH")
    yield from at_least(cfg, 0, "MVIT.MLP_RATIO", "MVIT.HEAD_INIT_SCALE", "MVIT.POOL_NORM_EPS")
    yield from between(cfg, 0, 1, "MVIT.DROPOUT_RATE", "MVIT.DROPPATH_RATE")
    yield from one_of(cfg, "MVIT.MODE", ("conv", "conv_unshared", "avg", "max"))
    yield from one_of(cfg, "MVIT.NORM", ("layernorm",))
    yield from list(_check_lists(keys)) or _check_sizes(cfg)
    if keys.MODE == "conv_unshared" and not keys.POOL_FIRST:
        yield "MVIT.MODE conv_unshared needs MVIT.POOL_FIRST True."
    if keys.USE_FIXED_SINCOS_POS and (
        keys.SEP_POS_EMBED or not keys.USE_ABS_POS or keys.EMBED_DIM % 16
    ):
        yield (
            "MVIT.USE_FIXED_SINCOS_POS needs MVIT.USE_ABS_POS True, MVIT.SEP_POS_EMBED False "
            "and an MVIT.EMBED_DIM that divides by 16."
        )


def _check_lists(keys: CfgNode) -> Iterator[str]:
    triples = ("PATCH_KERNEL", "PATCH_STRIDE", "POOL_KV_STRIDE_ADAPTIVE", "POOL_KVQ_KERNEL")
    for name, least in {**dict.fromkeys(triples, 1), "PATCH_PADDING": 0}.items():
        if keys[name] is not None and not are_whole(keys[name], least, length=3):
            yield f"MVIT.{name} is {keys[name]}; give three whole numbers: time, height, width."
    for name in ("POOL_Q_STRIDE", "POOL_KV_STRIDE"):
        for row in keys[name]:
            if not (are_whole(row, 0, length=4) and row[0] < keys.DEPTH and min(row[1:]) > 0):
                yield (
                    f"MVIT.{name} holds {row}; each entry is [block, time, height, width], "
                    f"with a block below MVIT.DEPTH {keys.DEPTH}."
                )
    for name in ("DIM_MUL", "HEAD_MUL"):
        for row in keys[name]:
            match row:
                case [block, int(factor) | float(factor)] if (
                    is_whole(block, 0) and block <= keys.DEPTH and factor > 0
                ):
                    pass
                case _:
                    yield (
                        f"MVIT.{name} holds {row}; each entry is [block, factor], "
                        f"with a block up to MVIT.DEPTH {keys.DEPTH}."
                    )


def _check_sizes(cfg: CfgNode) -> Iterator[str]:
    """Follow each axis of a clip through the patches and the pooling of the queries."""
    keys = cfg.MVIT
    for key in ("NUM_FRAMES", "TRAIN_CROP_SIZE", "TEST_CROP_SIZE"):
        for axis in (0,) if key == "NUM_FRAMES" else (1, 2):
            room = cfg.DATA[key] + 2 * keys.PATCH_PADDING[axis] - keys.PATCH_KERNEL[axis]
            if room < 0:
                yield f"MVIT.PATCH_KERNEL {keys.PATCH_KERNEL} is too large for DATA.{key}."
                return
            size = room // keys.PATCH_STRIDE[axis] + 1
            for block, *strides in sorted(keys.POOL_Q_STRIDE):
                stride = strides[axis]
                of_shortcut = stride + 1 if stride > 1 else 1
                kernel = keys.POOL_KVQ_KERNEL[axis] if keys.POOL_KVQ_KERNEL else of_shortcut
                size, other = ((size - k % 2) // stride + 1 for k in (kernel, of_shortcut))
                if size != other:
                    yield (
                        f"MVIT.POOL_KVQ_KERNEL {keys.POOL_KVQ_KERNEL} gives block {block} another "
                        "size than its shortcut. Use odd kernels, and MVIT.POOL_Q_STRIDE 1 or even."
                    )
                    return
