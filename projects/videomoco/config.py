"""VideoMoCo's config options, with their defaults and their checks."""

from collections.abc import Iterator
from typing import Any

from slowvid.config import CfgNode, model_name
from slowvid.config.rules import at_least, finite, one_of

#: The config options that this project adds, with their defaults.
CONFIG_DEFAULTS: dict[str, Any] = {
    "VIDEOMOCO": {
        # The encoder trains alone, on clips with no frame dropped, for this many epochs.
        "ENCODER_ONLY_EPOCHS": 100.0,
        # The fraction of a query clip's frames to drop.
        "DROP_SHARE": 0.25,
        # Whether the frames with the "lowest" or the "highest" scores are dropped.
        "DROP_SCORES": "lowest",
        # "reinforce" draws the frames by their scores. "surrogate" is the released method.
        "GENERATOR_GRADIENT": "reinforce",
        # The weight of the generator's loss.
        "GENERATOR_WEIGHT": 100.0,
        # A checkpoint to initialise the generator. TRAIN.CHECKPOINT_FILE_PATH is for the encoder.
        "GENERATOR_FILE_PATH": "",
        # A negative's logit is scaled by this number to the power of its age.
        "DECAY": 0.99999,
        # The unit of that age: "step" or "key".
        "AGE_UNIT": "step",
    },
}


def frames_to_drop(cfg: CfgNode) -> int:
    """Return how many frames are dropped from each query clip."""
    return round(cfg.VIDEOMOCO.DROP_SHARE * cfg.DATA.NUM_FRAMES)


def check_config(cfg: CfgNode) -> Iterator[str]:
    """Check the options whose valid values are the same for every task.

    slowvid calls this when it loads a config that lists the project.

    Args:
        cfg: The whole config, with its `VIDEOMOCO` section.

    Yields:
        An error message for each invalid option.
    """
    yield from at_least(cfg, 0, "VIDEOMOCO.ENCODER_ONLY_EPOCHS", "VIDEOMOCO.GENERATOR_WEIGHT")
    yield from finite(cfg, "VIDEOMOCO.GENERATOR_WEIGHT")
    yield from one_of(cfg, "VIDEOMOCO.DROP_SCORES", ("lowest", "highest"))
    yield from one_of(cfg, "VIDEOMOCO.GENERATOR_GRADIENT", ("reinforce", "surrogate"))
    yield from one_of(cfg, "VIDEOMOCO.AGE_UNIT", ("step", "key"))
    if not 0 < cfg.VIDEOMOCO.DECAY <= 1:
        yield f"VIDEOMOCO.DECAY is {cfg.VIDEOMOCO.DECAY}; it must be above 0 and at most 1."


def check_pretraining_config(cfg: CfgNode) -> Iterator[str]:
    """Yield an error message for each option that the `VideoMoCo` task cannot run with."""
    options, num_frames = cfg.VIDEOMOCO, cfg.DATA.NUM_FRAMES
    yield from at_least(cfg, 5, "DATA.TRAIN_CROP_SIZE")
    micro_batch_size = cfg.TRAIN.BATCH_SIZE * cfg.NUM_SHARDS // cfg.SOLVER.ACCUM_STEPS
    if cfg.TRAIN.ENABLE and options.GENERATOR_GRADIENT == "reinforce" and micro_batch_size < 2:
        yield (
            "The generator learns by comparing clips, so it needs two at once. Raise "
            "TRAIN.BATCH_SIZE, or lower SOLVER.ACCUM_STEPS."
        )
    if not (0 < options.DROP_SHARE < 1 and 0 < frames_to_drop(cfg) < num_frames):
        yield (
            f"VIDEOMOCO.DROP_SHARE is {options.DROP_SHARE}; it must drop some of DATA.NUM_FRAMES "
            f"({num_frames}), and keep some."
        )
    if model_name(cfg) != "contrastivemodel" or cfg.CONTRASTIVE.TYPE != "moco":
        yield (
            "VideoMoCo needs MODEL.MODEL_NAME ContrastiveModel and CONTRASTIVE.TYPE moco. "
            "MODEL.ARCH names the encoder."
        )
    num_views = cfg.DATA.TRAIN_CROP_NUM_TEMPORAL * cfg.DATA.TRAIN_CROP_NUM_SPATIAL
    if num_views > 2 or cfg.CONTRASTIVE.MOCO_MULTI_VIEW_QUEUE:
        yield (
            "VideoMoCo takes one query and one key from a video. Let DATA.TRAIN_CROP_NUM_* give "
            "two views, and set CONTRASTIVE.MOCO_MULTI_VIEW_QUEUE False."
        )
