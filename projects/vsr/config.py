"""The config options of video super-resolution, with their defaults and their checks."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from slowvid.config import CfgNode, config_for_net
from slowvid.config.rules import at_least, between, finite, one_of

from .modeling.losses import PIXEL_LOSSES
from .resize import DEGRADATIONS

#: The config options that this project adds, with their defaults.
CONFIG_DEFAULTS: dict[str, Any] = {
    "VSR": {
        "MODEL": {
            # The channels and residual blocks of each propagation branch, and the channels of the
            # layers at high resolution.
            "CHANNELS": 64,
            "BLOCKS": 30,
            "HIGH_CHANNELS": 64,
            # SPyNet, the flow network: its pyramid levels, and each level's widths and kernel size.
            "FLOW_LEVELS": 6,
            "FLOW_CHANNELS": [32, 64, 32, 16],
            "FLOW_KERNEL": 7,
        },
        # Pretrained weights for SPyNet alone.
        "SPYNET_FILE_PATH": "",
        "LOSS": {
            # "charbonnier", "l1" or "mse".
            "PIXEL": "charbonnier",
            # The weight of the L1 loss between input frames and their warped neighbours. This loss
            # helps a SPyNet that starts without pretrained weights.
            "FLOW_WEIGHT": 0.0,
        },
        "DATA": {
            # "BI", MATLAB's bicubic, or "BD", blur and decimate.
            "DEGRADATION": "BI",
            # A folder of low-resolution clips with the same names, in place of the data set's.
            "LOW_DIR": "",
            # Keep only the clips that match one of these names or shell wildcards. [] keeps all.
            "TRAIN_CLIPS": [],
            "VAL_CLIPS": [],
            "TEST_CLIPS": [],
            # The number of frames in a training sample, and the side of its low-resolution crop.
            "NUM_FRAMES": 15,
            "CROP_SIZE": 64,
            # Training samples from each clip in an epoch.
            "REPEATS": 100,
            # Evaluate only this many frames at the start of each clip. 0 evaluates all.
            "MAX_EVAL_FRAMES": 0,
            # Keep every decoded clip in the memory of each loader process. For small sets.
            "CACHE": False,
        },
        # Flips and transposition are always on. The augmentations below help with few clips.
        "AUG": {
            # Each sample draws its temporal stride from this list: 0 is still, -1 is backwards.
            "STRIDES": [1],
            # Shuffle the colour channels, and invert half the samples.
            "RECOLOR": False,
            # Camera shake. Each sample draws a value from this list, and each frame's crop moves by
            # up to that many high-resolution pixels. With any value above 0, the low-resolution
            # frames are made on the fly.
            "SHAKES": [0],
        },
        "EVAL": {
            # Score "rgb", or the luma "y".
            "COLOR": "rgb",
            # High-resolution pixels to leave out of the scores on each side.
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
            # The weight of the adversarial loss. The pixel loss has weight 1.
            "ADVERSARIAL_WEIGHT": 0.05,
            # The weight of the perceptual loss. Above 0, it needs torchvision's VGG19 weights in
            # VGG_FILE_PATH.
            "PERCEPTUAL_WEIGHT": 0.0,
            "VGG_FILE_PATH": "",
        },
        # The generated clips of the `vsr_synthetic` data set. SIZE is at full resolution.
        "SYNTHETIC": {"TRAIN_CLIPS": 32, "EVAL_CLIPS": 4, "NUM_FRAMES": 7, "SIZE": 96},
    },
}

# These sections of VSR cannot differ between the named data sets under SETS.
_JOB_WIDE_SECTIONS = ("MODEL", "SPYNET_FILE_PATH", "LOSS", "GAN")


def flow_is_pretrained(cfg: CfgNode) -> bool:
    """Tell whether SPyNet starts from trained weights, alone or as part of a whole BasicVSR."""
    return bool(cfg.VSR.SPYNET_FILE_PATH or cfg.TRAIN.CHECKPOINT_FILE_PATH)


def freezes_flow(cfg: CfgNode) -> bool:
    """Tell whether `SOLVER.FREEZE` freezes any of SPyNet's layers for at least one step."""
    for pattern, num_steps in config_for_net(cfg, "generator").SOLVER.FREEZE:
        top_module_pattern = pattern.split(".")[0]
        if num_steps and fnmatchcase("spynet", top_module_pattern):
            return True
    return False


def check_config(cfg: CfgNode) -> Iterator[str]:
    """Check the project's options. slowvid calls this when it loads a config.

    Args:
        cfg: The whole config, with its `VSR` section.

    Yields:
        An error message for each invalid option.
    """

    def full_names(section: str, *names: str) -> list[str]:
        return [f"VSR.{section}.{name}" for name in names]

    yield from at_least(cfg, 1, *full_names("MODEL", "CHANNELS", "BLOCKS", "HIGH_CHANNELS"))
    # Each level doubles the smallest size at which SPyNet runs.
    yield from between(cfg, 1, 10, "VSR.MODEL.FLOW_LEVELS")
    yield from at_least(cfg, 3, "VSR.MODEL.FLOW_KERNEL")
    yield from at_least(
        cfg, 1, *full_names("GAN", "DISC_CHANNELS", "DISC_STEPS"), "VSR.DATA.REPEATS"
    )
    yield from at_least(cfg, 1, *full_names("SYNTHETIC", *cfg.VSR.SYNTHETIC))
    yield from at_least(cfg, 2, "VSR.DATA.NUM_FRAMES")
    yield from at_least(cfg, 4, "VSR.DATA.CROP_SIZE")
    yield from at_least(cfg, 0, "VSR.DATA.MAX_EVAL_FRAMES", "VSR.EVAL.CROP_BORDER")
    yield from at_least(cfg, 0, *full_names("GAN", "ADVERSARIAL_WEIGHT", "PERCEPTUAL_WEIGHT"))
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
    for name, overrides in cfg.SETS.items():
        for section in overrides.get("VSR", {}):
            if section in _JOB_WIDE_SECTIONS:
                yield f"SETS.{name} sets VSR.{section}, which is for the whole job. Move it out."
