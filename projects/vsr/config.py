"""The project's config keys, and the rules between them."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from slowvid.config import CfgNode, config_for_net
from slowvid.config.rules import at_least, between, finite, one_of

from .modeling.losses import PIXEL_LOSSES
from .resize import DEGRADATIONS

CONFIG_DEFAULTS: dict[str, Any] = {
    "VSR": {
        "MODEL": {
            # The width and the residual blocks of each direction, and the width at full size.
            "CHANNELS": 64,
            "BLOCKS": 30,
            "HIGH_CHANNELS": 64,
            # SPyNet: its pyramid levels, and the hidden widths and kernel size of each.
            "FLOW_LEVELS": 6,
            "FLOW_CHANNELS": [32, 64, 32, 16],
            "FLOW_KERNEL": 7,
        },
        # Pretrained weights for SPyNet alone.
        "SPYNET_FILE_PATH": "",
        "LOSS": {
            # "charbonnier", "l1" or "mse".
            "PIXEL": "charbonnier",
            # Of the L1 distance between input frames and their warped neighbours. It helps a
            # SPyNet that starts without pretrained weights.
            "FLOW_WEIGHT": 0.0,
        },
        "DATA": {
            # "BI", MATLAB's bicubic, or "BD", blur and decimate.
            "DEGRADATION": "BI",
            # Low-resolution clips under the same names, in place of the layout's own.
            "LOW_DIR": "",
            # Keep only the clips that match one of these names or shell wildcards. [] keeps all.
            "TRAIN_CLIPS": [],
            "VAL_CLIPS": [],
            "TEST_CLIPS": [],
            # A training sample: consecutive frames, and the side of its low-resolution crop.
            "NUM_FRAMES": 15,
            "CROP_SIZE": 64,
            # Training samples from each clip in an epoch.
            "REPEATS": 100,
            # Evaluate only this many frames at the start of each clip. 0 evaluates all.
            "MAX_EVAL_FRAMES": 0,
            # Keep every decoded clip in the memory of each loader process. For small sets.
            "CACHE": False,
        },
        # Flips and transposition are always on. These get more out of a few clips.
        "AUG": {
            # Each sample draws its step between frames from these: 0 is still, -1 backwards.
            "STRIDES": [1],
            # Shuffle the colour channels, and invert half the samples.
            "RECOLOR": False,
            # Each sample draws one of these, and each frame's crop moves by up to that many
            # full-size pixels. With any above 0, the low-resolution side is made on the fly.
            "SHAKES": [0],
        },
        "EVAL": {
            # Score "rgb", or the luma "y".
            "COLOR": "rgb",
            # Full-size pixels to leave out on each side.
            "CROP_BORDER": 0,
            # Also score bicubic enlargement, as psnr_bicubic and ssim_bicubic.
            "BASELINE": False,
        },
        "GAN": {
            # The width of the discriminator's first layer.
            "DISC_CHANNELS": 64,
            # The generator learns at every DISC_STEPS-th step, from step DISC_INIT_STEPS on.
            "DISC_STEPS": 1,
            "DISC_INIT_STEPS": 0,
            # Of the adversarial loss, beside the pixel loss.
            "ADVERSARIAL_WEIGHT": 0.05,
            # Above 0, it needs torchvision's VGG19 weights in VGG_FILE_PATH.
            "PERCEPTUAL_WEIGHT": 0.0,
            "VGG_FILE_PATH": "",
        },
        # The generated clips of the `vsr_synthetic` data set. SIZE is at full resolution.
        "SYNTHETIC": {"TRAIN_CLIPS": 32, "EVAL_CLIPS": 4, "NUM_FRAMES": 7, "SIZE": 96},
    },
}

_SECTIONS_OF_THE_JOB = ("MODEL", "SPYNET_FILE_PATH", "LOSS", "GAN")


def flow_is_pretrained(cfg: CfgNode) -> bool:
    return bool(cfg.VSR.SPYNET_FILE_PATH or cfg.TRAIN.CHECKPOINT_FILE_PATH)


def freezes_flow(cfg: CfgNode) -> bool:
    """Tell whether `SOLVER.FREEZE` holds any of SPyNet's layers fixed for some steps."""
    entries = config_for_net(cfg, "generator").SOLVER.FREEZE
    return any(steps and fnmatchcase("spynet", name.split(".")[0]) for name, steps in entries)


def check_config(cfg: CfgNode) -> Iterator[str]:
    def keys(section: str, *names: str) -> list[str]:
        return [f"VSR.{section}.{name}" for name in names]

    yield from at_least(cfg, 1, *keys("MODEL", "CHANNELS", "BLOCKS", "HIGH_CHANNELS"))
    yield from between(cfg, 1, 10, "VSR.MODEL.FLOW_LEVELS")  # Each doubles the least frame.
    yield from at_least(cfg, 3, "VSR.MODEL.FLOW_KERNEL")
    yield from at_least(cfg, 1, *keys("GAN", "DISC_CHANNELS", "DISC_STEPS"), "VSR.DATA.REPEATS")
    yield from at_least(cfg, 1, *keys("SYNTHETIC", *cfg.VSR.SYNTHETIC))
    yield from at_least(cfg, 2, "VSR.DATA.NUM_FRAMES")
    yield from at_least(cfg, 4, "VSR.DATA.CROP_SIZE")
    yield from at_least(cfg, 0, "VSR.DATA.MAX_EVAL_FRAMES", "VSR.EVAL.CROP_BORDER")
    yield from at_least(cfg, 0, *keys("GAN", "ADVERSARIAL_WEIGHT", "PERCEPTUAL_WEIGHT"))
    yield from at_least(cfg, 0, "VSR.GAN.DISC_INIT_STEPS", "VSR.LOSS.FLOW_WEIGHT")
    yield from finite(cfg, "VSR")
    yield from one_of(cfg, "VSR.LOSS.PIXEL", PIXEL_LOSSES)
    yield from one_of(cfg, "VSR.DATA.DEGRADATION", DEGRADATIONS)
    yield from one_of(cfg, "VSR.EVAL.COLOR", ("rgb", "y"))

    model, gan, aug = cfg.VSR.MODEL, cfg.VSR.GAN, cfg.VSR.AUG
    if model.FLOW_KERNEL % 2 == 0:
        yield f"VSR.MODEL.FLOW_KERNEL is {model.FLOW_KERNEL}; it must be odd."
    if not all(type(width) is int and width > 0 for width in model.FLOW_CHANNELS):
        yield f"VSR.MODEL.FLOW_CHANNELS is {model.FLOW_CHANNELS}; list whole numbers from 1."
    if gan.PERCEPTUAL_WEIGHT and not gan.VGG_FILE_PATH and cfg.TRAIN.ENABLE:
        yield (
            "The perceptual loss needs torchvision's VGG19 weights. Set VSR.GAN.VGG_FILE_PATH, "
            "or VSR.GAN.PERCEPTUAL_WEIGHT 0."
        )
    frozen = config_for_net(cfg, "generator").SOLVER.FREEZE
    if ["spynet", -1] in frozen and cfg.TRAIN.ENABLE and not flow_is_pretrained(cfg):
        yield "SOLVER.FREEZE would keep SPyNet random for ever. Set VSR.SPYNET_FILE_PATH."
    if not aug.STRIDES or not all(type(stride) is int for stride in aug.STRIDES):
        yield f"VSR.AUG.STRIDES is {aug.STRIDES}; list one or more whole numbers."
    if not aug.SHAKES or not all(type(shake) is int and shake >= 0 for shake in aug.SHAKES):
        yield f"VSR.AUG.SHAKES is {aug.SHAKES}; list one or more whole numbers from 0."
    if any(aug.SHAKES) and cfg.VSR.DATA.LOW_DIR and cfg.TRAIN.ENABLE:
        yield "VSR.AUG.SHAKES makes its own low-resolution frames. Unset it or VSR.DATA.LOW_DIR."
    for name, block in cfg.SETS.items():
        for section in block.get("VSR", {}):
            if section in _SECTIONS_OF_THE_JOB:
                yield f"SETS.{name} sets VSR.{section}, which is for the whole job. Move it out."
