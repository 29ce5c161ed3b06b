"""Masked pre-training options. docs/masked.md describes the methods."""

from collections.abc import Iterator
from typing import Any

from yacs.config import CfgNode

from slowvid.config.defaults.models import are_whole, model_name
from slowvid.config.rules import at_least
from slowvid.config.tasks import task_name, task_traits

CONFIG_DEFAULTS: dict[str, Any] = {
    "MASK": {
        # Turn on masked pre-training, of MODEL.MODEL_NAME MaskMViT or of a VideoMAE that
        # MODEL.BACKBONE names.
        "ENABLE": False,
        # Encode only the visible tokens, and decode all tokens (MAE). If False, a learnt mask token
        # replaces each masked token in the encoder (MaskFeat).
        "MAE_ON": False,
        # A list with the index of the encoder's last block, counted from 0.
        "PRETRAIN_DEPTH": [15],
        # The prediction head: "separate_xformer" is MAE's transformer decoder, and "separate" is
        # MaskFeat's linear layer.
        "HEAD_TYPE": "separate",
        # The number of blocks in MAE's decoder.
        "DECODER_DEPTH": 0,
        # The number of channels in MAE's decoder. It has one attention head for every 64 channels.
        "DECODER_EMBED_DIM": 512,
        # Predict histograms of oriented gradients (HOG), not pixels.
        "PRED_HOG": False,
        # Predict only the pixels of each token's first frame.
        "TIME_STRIDE_LOSS": True,
        # Normalise each token's target pixels to zero mean and unit variance.
        "NORM_PRED_PIXEL": True,
        # Use VideoMAE's target: pixel values from 0 to 1, with each colour channel normalised
        # separately.
        "VIDEOMAE_PIXELS": False,
        # Mask individual tokens at random.
        "MAE_RND_MASK": False,
    },
    "AUG": {
        # Mask random cubes instead of individual tokens. No mask option needs AUG.ENABLE.
        "GEN_MASK_LOADER": False,
        # The [time, height, width] size of the grid on which those cubes are drawn.
        "MASK_WINDOW_SIZE": [8, 7, 7],
        # With either kind of mask, mask the same positions at all times.
        "MASK_TUBE": False,
        # With either kind of mask, mask whole time steps.
        "MASK_FRAMES": False,
        # The fraction of the tokens that is masked.
        "MASK_RATIO": 0.0,
    },
}


def check_config(cfg: CfgNode) -> Iterator[str]:
    """Yield an error message for each invalid option of masked pre-training."""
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
    """Check that the options describe one kind of mask, which the model can work with."""
    aug = cfg.AUG
    if not 0 < aug.MASK_RATIO < 1:
        yield f"AUG.MASK_RATIO is {aug.MASK_RATIO}; it must be above 0 and below 1."
    if cfg.MASK.MAE_RND_MASK == aug.GEN_MASK_LOADER:
        yield "Set one of MASK.MAE_RND_MASK, to mask single tokens, and AUG.GEN_MASK_LOADER."
    if aug.MASK_TUBE and aug.MASK_FRAMES:
        yield "Set AUG.MASK_TUBE or AUG.MASK_FRAMES, not both."
    if not aug.GEN_MASK_LOADER:
        return
    window = aug.MASK_WINDOW_SIZE
    if not are_whole(window, length=3):
        yield f"AUG.MASK_WINDOW_SIZE is {window}; give three whole numbers: time, height, width."
    elif not (aug.MASK_TUBE or aug.MASK_FRAMES):
        if min(window[1:]) < 2:
            yield f"AUG.MASK_WINDOW_SIZE is {window}; cubes need two rows and columns or more."
        if cfg.MASK.MAE_ON or cfg.MODEL.BACKBONE:
            yield (
                "MAE needs the same number of visible tokens in each clip, and the cubes of "
                "AUG.GEN_MASK_LOADER vary. Set MASK.MAE_RND_MASK instead, or add AUG.MASK_TUBE."
            )


def _check_network(cfg: CfgNode) -> Iterator[str]:
    """Check the encoder's depth, the head and the input size of a MaskMViT."""
    mask = cfg.MASK
    last_block = cfg.MVIT.DEPTH - 1
    if not (are_whole(mask.PRETRAIN_DEPTH, 0, length=1) and mask.PRETRAIN_DEPTH[0] <= last_block):
        yield (
            f"MASK.PRETRAIN_DEPTH is {mask.PRETRAIN_DEPTH}; it must list one block. With "
            f"MVIT.DEPTH {cfg.MVIT.DEPTH}, the last is [{last_block}]."
        )
    needed_head = "separate_xformer" if mask.MAE_ON else "separate"
    if needed_head != mask.HEAD_TYPE:
        yield f"With MASK.MAE_ON {mask.MAE_ON}, MASK.HEAD_TYPE must be {needed_head}."
    size = cfg.DATA.TRAIN_CROP_SIZE
    if size != cfg.DATA.TEST_CROP_SIZE:
        yield f"MaskMViT takes one size. Set DATA.TEST_CROP_SIZE {size}, as DATA.TRAIN_CROP_SIZE."
    if mask.MAE_ON:
        yield from _check_autoencoder(cfg)


def _check_autoencoder(cfg: CfgNode) -> Iterator[str]:
    """Check MAE's decoder, and that the encoder can run on the visible tokens alone."""
    yield from at_least(cfg, 1, "MASK.DECODER_DEPTH", "MASK.DECODER_EMBED_DIM")
    width = cfg.MASK.DECODER_EMBED_DIM
    if width > 64 and width % 64:
        yield f"MASK.DECODER_EMBED_DIM is {width}; above 64 it must be a multiple of 64."
    pooling_options = ("POOL_Q_STRIDE", "POOL_KV_STRIDE", "POOL_KV_STRIDE_ADAPTIVE")
    for key in (*pooling_options, "REL_POS_SPATIAL", "REL_POS_TEMPORAL"):
        if cfg.MVIT[key]:
            yield f"MVIT.{key} needs a whole grid of tokens, which MASK.MAE_ON leaves out."
    if not cfg.MVIT.USE_ABS_POS:
        yield "MASK.MAE_ON needs MVIT.USE_ABS_POS True, to tell where the visible tokens are."
    if cfg.MVIT.PATCH_KERNEL != cfg.MVIT.PATCH_STRIDE:
        yield (
            "MASK.MAE_ON needs MVIT.PATCH_KERNEL equal to MVIT.PATCH_STRIDE, so that visible "
            "tokens hold no hidden pixels."
        )
