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
            # The number of channels in each propagation branch.
            "CHANNELS": 64,
            # The number of residual blocks in each propagation branch.
            "BLOCKS": 30,
            # The number of channels in the layers at high resolution.
            "HIGH_CHANNELS": 64,
            # The number of pyramid levels in SPyNet, the optical flow network.
            "FLOW_LEVELS": 6,
            # The number of channels in each hidden layer of a SPyNet level.
            "FLOW_CHANNELS": [32, 64, 32, 16],
            # The kernel size of SPyNet's convolutions.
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
            # Train only on the clips that match one of these names or shell wildcards. [] keeps
            # all.
            "TRAIN_CLIPS": [],
            # The same filter for validation.
            "VAL_CLIPS": [],
            # The same filter for the test.
            "TEST_CLIPS": [],
            # The number of frames in a training sample.
            "NUM_FRAMES": 15,
            # The side of a training sample's low-resolution crop.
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
            # The generator is updated once in this many steps.
            "DISC_STEPS": 1,
            # The number of steps at the start in which only the discriminator is updated.
            "DISC_INIT_STEPS": 0,
            # The weight of the adversarial loss. The pixel loss has weight 1.
            "ADVERSARIAL_WEIGHT": 0.05,
            # The weight of the perceptual loss. Above 0, it needs VGG_FILE_PATH.
            "PERCEPTUAL_WEIGHT": 0.0,
            # A file of torchvision's VGG19 weights, for the perceptual loss.
            "VGG_FILE_PATH": "",
        },
        "SYNTHETIC": {
            # The number of training clips that the `vsr_synthetic` data set generates.
            "TRAIN_CLIPS": 32,
            # The number of generated clips for evaluation.
            "EVAL_CLIPS": 4,
            # The number of frames in each generated clip.
            "NUM_FRAMES": 7,
            # The side of each generated frame, at high resolution.
            "SIZE": 96,
        },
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
