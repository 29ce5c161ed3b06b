"""Keys of masked pre-training. docs/masked.md describes the methods."""

from collections.abc import Iterator
from typing import Any

from yacs.config import CfgNode

from slowvid.config.defaults.models import are_whole, model_name
from slowvid.config.rules import at_least
from slowvid.config.tasks import task_name, task_traits

CONFIG_DEFAULTS: dict[str, Any] = {
    "MASK": {
        # Pre-train MODEL.MODEL_NAME MaskMViT, or a VideoMAE that MODEL.BACKBONE names.
        "ENABLE": False,
        # Encode the visible tokens alone, and decode all (MAE). Otherwise a learnt token takes
        # the place of each hidden one (MaskFeat).
        "MAE_ON": False,
        # The block, counted from 0, with which the encoder ends.
        "PRETRAIN_DEPTH": [15],
        # "separate_xformer" is MAE's decoder, and "separate" MaskFeat's linear layer.
        "HEAD_TYPE": "separate",
        # The decoder's blocks and channels. It has a head for each 64 channels.
        "DECODER_DEPTH": 0,
        "DECODER_EMBED_DIM": 512,
        # Predict histograms of oriented gradients, not pixels.
        "PRED_HOG": False,
        # Predict the pixels of a token's first frame alone.
        "TIME_STRIDE_LOSS": True,
        # Standardise each token's pixels.
        "NORM_PRED_PIXEL": True,
        # Take pixels from 0 to 1, and standardise each colour on its own, as VideoMAE does.
        "VIDEOMAE_PIXELS": False,
        # Hide single tokens at random.
        "MAE_RND_MASK": False,
    },
    "AUG": {
        # Hide cubes instead, on a grid of time, height and width. No mask needs AUG.ENABLE.
        "GEN_MASK_LOADER": False,
        "MASK_WINDOW_SIZE": [8, 7, 7],
        # On either grid, hide the same places at all times, or else whole slices of time.
        "MASK_TUBE": False,
        "MASK_FRAMES": False,
        # The share that is hidden.
        "MASK_RATIO": 0.0,
    },
}


def check_config(cfg: CfgNode) -> Iterator[str]:
    if not cfg.MASK.ENABLE:
        if model_name(cfg) == "maskmvit":
            yield "MODEL.MODEL_NAME MaskMViT needs MASK.ENABLE True."
        return
    if task_traits(cfg).predicts is not None:
        yield f"MASK.ENABLE does not go with the task {task_name(cfg)}."
    yield from _check_masks(cfg)
    if model_name(cfg) == "maskmvit":
        yield from _check_network(cfg)
    elif not cfg.MODEL.BACKBONE:
        yield "MASK.ENABLE needs MODEL.MODEL_NAME MaskMViT, or a VideoMAE as MODEL.BACKBONE."


def _check_masks(cfg: CfgNode) -> Iterator[str]:
    keys = cfg.AUG
    if not 0 < keys.MASK_RATIO < 1:
        yield f"AUG.MASK_RATIO is {keys.MASK_RATIO}; it must be above 0 and below 1."
    if cfg.MASK.MAE_RND_MASK == keys.GEN_MASK_LOADER:
        yield "Set one of MASK.MAE_RND_MASK, to hide single tokens, and AUG.GEN_MASK_LOADER."
    if keys.MASK_TUBE and keys.MASK_FRAMES:
        yield "Set AUG.MASK_TUBE or AUG.MASK_FRAMES, not both."
    if not keys.GEN_MASK_LOADER:
        return
    if not are_whole(window := keys.MASK_WINDOW_SIZE, length=3):
        yield f"AUG.MASK_WINDOW_SIZE is {window}; give three whole numbers: time, height, width."
    elif not (keys.MASK_TUBE or keys.MASK_FRAMES):
        if min(window[1:]) < 2:
            yield f"AUG.MASK_WINDOW_SIZE is {window}; cubes need two rows and columns or more."
        if cfg.MASK.MAE_ON or cfg.MODEL.BACKBONE:
            yield (
                "MAE needs as many visible tokens in each clip, and the cubes of "
                "AUG.GEN_MASK_LOADER vary. Set MASK.MAE_RND_MASK instead, or add AUG.MASK_TUBE."
            )


def _check_network(cfg: CfgNode) -> Iterator[str]:
    keys, last = cfg.MASK, cfg.MVIT.DEPTH - 1
    if not (are_whole(keys.PRETRAIN_DEPTH, 0, length=1) and keys.PRETRAIN_DEPTH[0] <= last):
        yield (
            f"MASK.PRETRAIN_DEPTH is {keys.PRETRAIN_DEPTH}; it must list one block. With "
            f"MVIT.DEPTH {last + 1}, the last is [{last}]."
        )
    if (head := "separate_xformer" if keys.MAE_ON else "separate") != keys.HEAD_TYPE:
        yield f"With MASK.MAE_ON {keys.MAE_ON}, MASK.HEAD_TYPE must be {head}."
    if (size := cfg.DATA.TRAIN_CROP_SIZE) != cfg.DATA.TEST_CROP_SIZE:
        yield f"MaskMViT takes one size. Set DATA.TEST_CROP_SIZE {size}, as DATA.TRAIN_CROP_SIZE."
    if keys.MAE_ON:
        yield from _check_autoencoder(cfg)


def _check_autoencoder(cfg: CfgNode) -> Iterator[str]:
    yield from at_least(cfg, 1, "MASK.DECODER_DEPTH", "MASK.DECODER_EMBED_DIM")
    if (width := cfg.MASK.DECODER_EMBED_DIM) > 64 and width % 64:
        yield f"MASK.DECODER_EMBED_DIM is {width}; above 64 it must be a multiple of 64."
    on_a_grid = ("POOL_Q_STRIDE", "POOL_KV_STRIDE", "POOL_KV_STRIDE_ADAPTIVE")
    for key in (*on_a_grid, "REL_POS_SPATIAL", "REL_POS_TEMPORAL"):
        if cfg.MVIT[key]:
            yield f"MVIT.{key} needs a whole grid of tokens, which MASK.MAE_ON leaves out."
    if not cfg.MVIT.USE_ABS_POS:
        yield "MASK.MAE_ON needs MVIT.USE_ABS_POS True, to tell where the visible tokens are."
    if cfg.MVIT.PATCH_KERNEL != cfg.MVIT.PATCH_STRIDE:
        yield (
            "MASK.MAE_ON needs MVIT.PATCH_KERNEL equal to MVIT.PATCH_STRIDE, so that visible "
            "tokens hold no hidden pixels."
        )
