"""MViT options, which also build MViTv2 and the video ViT."""

from collections.abc import Iterator
from typing import Any

from yacs.config import CfgNode

from slowvid.config.defaults.models import are_whole, is_whole, model_name
from slowvid.config.rules import at_least, between, one_of
from slowvid.config.schema import optional

CONFIG_DEFAULTS: dict[str, Any] = {
    "MVIT": {
        # The [time, height, width] kernel size of the patch embedding.
        "PATCH_KERNEL": [3, 7, 7],
        # The [time, height, width] stride of the patch embedding.
        "PATCH_STRIDE": [2, 4, 4],
        # The [time, height, width] padding of the patch embedding.
        "PATCH_PADDING": [2, 4, 4],
        # The number of channels in the first block.
        "EMBED_DIM": 96,
        # The number of attention heads in the first block.
        "NUM_HEADS": 1,
        # [block, factor] pairs that multiply the number of channels from that block on.
        "DIM_MUL": [],
        # [block, factor] pairs that multiply the number of heads from that block on.
        "HEAD_MUL": [],
        # Increase the channels in that block's attention, as MViTv2 does, and not in the MLP before
        # the block.
        "DIM_MUL_IN_ATT": False,
        # The number of transformer blocks.
        "DEPTH": 16,
        # An MLP's hidden channels divided by its block's channels.
        "MLP_RATIO": 4.0,
        # Give the query, key and value projections a bias.
        "QKV_BIAS": True,
        # Use three linear layers for the queries, keys and values, instead of one fused layer.
        "SEPARATE_QKV": False,
        # The type of normalisation. Only "layernorm" is supported.
        "NORM": "layernorm",
        # Normalise after the patch embedding.
        "NORM_STEM": False,
        # How queries, keys and values are pooled: "conv", "conv_unshared" (a kernel for each head),
        # "avg" or "max".
        "MODE": "conv",
        # The epsilon of the layer norm after pooling. If not set, it follows the checkpoint that is
        # loaded: pytorchvideo 0.1.5 uses 1e-5.
        "POOL_NORM_EPS": 1e-6,
        # Pool before the query, key and value projections, not after them.
        "POOL_FIRST": False,
        # The pooling strides of the queries. Each entry is [block, time, height, width].
        "POOL_Q_STRIDE": [],
        # The pooling strides of the keys and values, in the same form.
        "POOL_KV_STRIDE": [],
        # Replaces POOL_KV_STRIDE with one [time, height, width] stride for the first block. The
        # stride shrinks each time the queries are pooled.
        "POOL_KV_STRIDE_ADAPTIVE": optional(list),
        # The [time, height, width] kernel size of the pooling. None means the stride plus 1, or 1
        # for a stride of 1.
        "POOL_KVQ_KERNEL": optional(list),
        # Add the pooled queries to attention's output.
        "RESIDUAL_POOLING": False,
        # Add a class token.
        "CLS_EMBED_ON": True,
        # Classify the mean of the patch tokens, not the class token.
        "USE_MEAN_POOLING": False,
        # Add absolute position embeddings. By default, they are one learnt table.
        "USE_ABS_POS": True,
        # Use separate tables of absolute position embeddings for time and for space.
        "SEP_POS_EMBED": False,
        # Use fixed sinusoids as the absolute position embeddings.
        "USE_FIXED_SINCOS_POS": False,
        # Add relative position embeddings in space.
        "REL_POS_SPATIAL": False,
        # Add relative position embeddings in time.
        "REL_POS_TEMPORAL": False,
        # Initialise the relative position embeddings to zero.
        "REL_POS_ZERO_INIT": False,
        # Exempt the class token and the position embeddings from weight decay.
        "ZERO_DECAY_POS_CLS": True,
        # The dropout probability inside the network. MODEL.DROPOUT_RATE applies before the
        # classifier.
        "DROPOUT_RATE": 0.0,
        # The stochastic depth rate of the last block. The rate grows from 0 in the first block.
        "DROPPATH_RATE": 0.1,
        # The classifier's initial weights are multiplied by this factor.
        "HEAD_INIT_SCALE": 1.0,
        # This option has no effect, as in PySlowFast. Any value but 0 is an error.
        "LAYER_SCALE_INIT_VALUE": 0.0,
    },
}


def check_config(cfg: CfgNode) -> Iterator[str]:
    """Yield an error message for each invalid MViT option, if the model is an MViT."""
    if model_name(cfg) not in ("mvit", "maskmvit"):
        return
    mvit = cfg.MVIT
    yield from at_least(cfg, 1, "MVIT.EMBED_DIM", "MVIT.NUM_HEADS", "MVIT.DEPTH")
    yield from at_least(cfg, 0, "MVIT.MLP_RATIO", "MVIT.HEAD_INIT_SCALE", "MVIT.POOL_NORM_EPS")
    yield from between(cfg, 0, 1, "MVIT.DROPOUT_RATE", "MVIT.DROPPATH_RATE")
    yield from one_of(cfg, "MVIT.MODE", ("conv", "conv_unshared", "avg", "max"))
    yield from one_of(cfg, "MVIT.NORM", ("layernorm",))
    malformed_lists = list(_check_lists(mvit))
    yield from malformed_lists
    if not malformed_lists:
        yield from _check_sizes(cfg)
    if mvit.MODE == "conv_unshared" and not mvit.POOL_FIRST:
        yield "MVIT.MODE conv_unshared needs MVIT.POOL_FIRST True."
    if mvit.USE_FIXED_SINCOS_POS and (
        mvit.SEP_POS_EMBED or not mvit.USE_ABS_POS or mvit.EMBED_DIM % 16
    ):
        yield (
            "MVIT.USE_FIXED_SINCOS_POS needs MVIT.USE_ABS_POS True, MVIT.SEP_POS_EMBED False "
            "and an MVIT.EMBED_DIM that divides by 16."
        )


def _check_lists(mvit: CfgNode) -> Iterator[str]:
    """Check the form of the options that hold lists. `mvit` is `cfg.MVIT`."""
    triples = ("PATCH_KERNEL", "PATCH_STRIDE", "POOL_KV_STRIDE_ADAPTIVE", "POOL_KVQ_KERNEL")
    for name in (*triples, "PATCH_PADDING"):
        least = 0 if name == "PATCH_PADDING" else 1
        if mvit[name] is not None and not are_whole(mvit[name], least, length=3):
            yield f"MVIT.{name} is {mvit[name]}; give three whole numbers: time, height, width."
    for name in ("POOL_Q_STRIDE", "POOL_KV_STRIDE"):
        for row in mvit[name]:
            if not (are_whole(row, 0, length=4) and row[0] < mvit.DEPTH and min(row[1:]) > 0):
                yield (
                    f"MVIT.{name} holds {row}; each entry is [block, time, height, width], "
                    f"with a block below MVIT.DEPTH {mvit.DEPTH}."
                )
    for name in ("DIM_MUL", "HEAD_MUL"):
        for row in mvit[name]:
            match row:
                case [block, int(factor) | float(factor)] if (
                    is_whole(block, 0) and block <= mvit.DEPTH and factor > 0
                ):
                    pass
                case _:
                    yield (
                        f"MVIT.{name} holds {row}; each entry is [block, factor], "
                        f"with a block up to MVIT.DEPTH {mvit.DEPTH}."
                    )


def _check_sizes(cfg: CfgNode) -> Iterator[str]:
    """Check that a patch fits in a clip, and that pooled queries keep their shortcut's size."""
    mvit = cfg.MVIT
    # The axes of [time, height, width] whose length each DATA option gives.
    axes_by_option = {"NUM_FRAMES": (0,), "TRAIN_CROP_SIZE": (1, 2), "TEST_CROP_SIZE": (1, 2)}
    for key, axes in axes_by_option.items():
        for axis in axes:
            padded_size = cfg.DATA[key] + 2 * mvit.PATCH_PADDING[axis]
            if padded_size < mvit.PATCH_KERNEL[axis]:
                yield f"MVIT.PATCH_KERNEL {mvit.PATCH_KERNEL} is too large for DATA.{key}."
                return
            size = (padded_size - mvit.PATCH_KERNEL[axis]) // mvit.PATCH_STRIDE[axis] + 1
            for block, *strides in sorted(mvit.POOL_Q_STRIDE):
                stride = strides[axis]
                shortcut_kernel = stride + 1 if stride > 1 else 1
                kernel = mvit.POOL_KVQ_KERNEL[axis] if mvit.POOL_KVQ_KERNEL else shortcut_kernel
                shortcut_size = _pooled_size(size, shortcut_kernel, stride)
                size = _pooled_size(size, kernel, stride)
                if size != shortcut_size:
                    yield (
                        f"MVIT.POOL_KVQ_KERNEL {mvit.POOL_KVQ_KERNEL} gives block {block} another "
                        "size than its shortcut. Use odd kernels, and MVIT.POOL_Q_STRIDE 1 or even."
                    )
                    return


def _pooled_size(size: int, kernel: int, stride: int) -> int:
    """Return the length of an axis after pooling with a padding of `kernel // 2`."""
    return (size + 2 * (kernel // 2) - kernel) // stride + 1
