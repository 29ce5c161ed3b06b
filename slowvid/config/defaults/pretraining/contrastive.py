"""Contrastive pre-training options. docs/contrastive.md describes the methods."""

from collections.abc import Iterator
from typing import Any

from yacs.config import CfgNode

from slowvid.config.defaults import models, mvit
from slowvid.config.rules import at_least, between, one_of

CONFIG_DEFAULTS: dict[str, Any] = {
    "CONTRASTIVE": {
        # The method: "moco", "simclr", "byol" or "swav". You must set it, because slowvid lacks
        # PySlowFast's default, "mem".
        "TYPE": "mem",
        # The temperature of the loss, and of the kNN monitor's votes.
        "T": 0.07,
        # The output dimension of the projection head.
        "DIM": 128,
        # The number of layers in the projection head.
        "NUM_MLP_LAYERS": 1,
        # The hidden dimension of the projection head.
        "MLP_DIM": 2048,
        # Add batch norm to the projection head's hidden layers.
        "BN_MLP": False,
        # Synchronise the projection head's batch norm across the ranks that BN.NUM_SYNC_DEVICES or
        # BN.GLOBAL_SYNC selects.
        "BN_SYNC_MLP": False,
        # Back-propagate one view, or one pair of views, at a time, to save memory.
        "SEQUENTIAL": False,
        # For MoCo and BYOL, the momentum of the key (target) encoder.
        "MOMENTUM": 0.5,
        # Raise that momentum to 1 on a cosine schedule.
        "MOMENTUM_ANNEALING": False,
        # For MoCo, the number of negatives in the queue.
        "QUEUE_LEN": 65536,
        # For MoCo, enqueue every view, and not only the first.
        "MOCO_MULTI_VIEW_QUEUE": False,
        # For MoCo's shuffled batch norm, shuffle the key clips within each machine, not across all
        # machines.
        "LOCAL_SHUFFLE_BN": True,
        # For BYOL, a list with the number of layers in the predictor, such as [2].
        "PREDICTOR_DEPTHS": [],
        # For SimCLR, gather negatives from the other ranks.
        "SIMCLR_DIST_ON": True,
        # For SimCLR, gather negatives only from the ranks of the same machine.
        "SIMCLR_LOCAL": False,
        # For SwAV, the number of prototypes.
        "SWAV_PROTOTYPES": 1000,
        # For SwAV, the number of epochs for which the prototypes are frozen at the start.
        "SWAV_FREEZE_EPOCHS": 1.0,
        # For SwAV, the number of earlier embeddings (over all ranks) that join the batch in the
        # Sinkhorn step. "QEUE" is PySlowFast's spelling.
        "SWAV_QEUE_LEN": 0,
        # For SwAV, the epoch from which those earlier embeddings are used.
        "SWAV_QUEUE_START_EPOCH": 15.0,
        # Evaluate with a k-nearest-neighbour classifier (the kNN monitor).
        "KNN_ON": True,
        # The number of neighbours that vote in the kNN monitor.
        "KNN_K": 200,
        # The largest number of training videos among which the kNN monitor looks for neighbours.
        "LENGTH": 239975,
    },
    "DATA": {
        # The number of random clips that are taken as views of each training video.
        "TRAIN_CROP_NUM_TEMPORAL": 1,
        # The number of random crops of each of those clips.
        "TRAIN_CROP_NUM_SPATIAL": 1,
        # Apply colour jitter to each training clip.
        "SSL_COLOR_JITTER": False,
        # The largest changes of [brightness, contrast, saturation] in the colour jitter.
        "SSL_COLOR_BRI_CON_SAT": [0.4, 0.4, 0.4],
        # The largest change of hue in the colour jitter.
        "SSL_COLOR_HUE": 0.1,
        # The probability that a training clip is converted to greyscale.
        "COLOR_RND_GRAYSCALE": 0.0,
        # Use MoCo v2's augmentation: colour jitter with probability 0.8, and Gaussian blur with
        # probability 0.5.
        "SSL_MOCOV2_AUG": False,
        # The smallest standard deviation of the blur, as [in frames, in pixels].
        "SSL_BLUR_SIGMA_MIN": [0.0, 0.1],
        # The largest standard deviation of the blur, in the same form.
        "SSL_BLUR_SIGMA_MAX": [0.0, 2.0],
        # The size, an odd number, at which the blur kernel is truncated. 0 does not truncate it.
        "SSL_BLUR_TAPS": 0,
    },
    "DRIFTING_PATTERNS": {
        # The number of training videos that the pre-training demos, or the verb and noun demo,
        # generate.
        "NUM_TRAIN": 384,
        # The number of their validation videos.
        "NUM_VAL": 120,
        # The number of their test videos.
        "NUM_TEST": 240,
    },
}

TYPES = ("moco", "simclr", "byol", "swav")
_RESNET_ARCHS = ("slow", "c2d", "i3d", "slow_c2d", "slow_i3d", "2d")


def num_views(cfg: CfgNode) -> int:
    """Return the number of augmented views of each training video."""
    return cfg.DATA.TRAIN_CROP_NUM_TEMPORAL * cfg.DATA.TRAIN_CROP_NUM_SPATIAL


def encoder_config(cfg: CfgNode) -> CfgNode:
    """Return a config for the encoder that `MODEL.ARCH` names. Its outputs are the embedding."""
    encoder = cfg.clone()
    encoder.MODEL.MODEL_NAME = "ResNet" if cfg.MODEL.ARCH in _RESNET_ARCHS else cfg.MODEL.ARCH
    encoder.MODEL.NUM_CLASSES, encoder.MODEL.CLASS_NAMES = cfg.CONTRASTIVE.DIM, []
    return encoder


def check_config(cfg: CfgNode) -> Iterator[str]:
    """Yield an error message for each invalid option of contrastive pre-training."""
    yield from at_least(cfg, 1, "DATA.TRAIN_CROP_NUM_TEMPORAL", "DATA.TRAIN_CROP_NUM_SPATIAL")
    yield from at_least(cfg, 1, *(f"DRIFTING_PATTERNS.{key}" for key in cfg.DRIFTING_PATTERNS))
    yield from _check_colours(cfg)
    if models.model_name(cfg) == "contrastivemodel":
        yield from _check_encoder(cfg)
        yield from _check_objective(cfg)
    elif num_views(cfg) > 1 and not cfg.MASK.ENABLE:
        yield (
            "DATA.TRAIN_CROP_NUM_TEMPORAL and DATA.TRAIN_CROP_NUM_SPATIAL are for pre-training. "
            "Remove them, or set MODEL.MODEL_NAME ContrastiveModel."
        )


def _check_colours(cfg: CfgNode) -> Iterator[str]:
    data = cfg.DATA
    yield from between(cfg, 0, 1, "DATA.COLOR_RND_GRAYSCALE")
    yield from between(cfg, 0, 0.5, "DATA.SSL_COLOR_HUE")
    for key, length in (("COLOR_BRI_CON_SAT", 3), ("BLUR_SIGMA_MIN", 2), ("BLUR_SIGMA_MAX", 2)):
        values = data[f"SSL_{key}"]
        are_valid = all(type(value) in (int, float) and value >= 0 for value in values)
        if len(values) != length or not are_valid:
            yield f"DATA.SSL_{key} is {values}; it must be {length} numbers from 0."
            return
    sigma_ranges = zip(data.SSL_BLUR_SIGMA_MIN, data.SSL_BLUR_SIGMA_MAX, strict=True)
    if any(low > high for low, high in sigma_ranges):
        yield "DATA.SSL_BLUR_SIGMA_MIN must not be above DATA.SSL_BLUR_SIGMA_MAX."
    if data.SSL_BLUR_TAPS and (data.SSL_BLUR_TAPS < 0 or data.SSL_BLUR_TAPS % 2 == 0):
        yield f"DATA.SSL_BLUR_TAPS is {data.SSL_BLUR_TAPS}; it must be odd, or 0."
    if data.SSL_MOCOV2_AUG and not data.SSL_COLOR_JITTER:
        yield "DATA.SSL_MOCOV2_AUG needs DATA.SSL_COLOR_JITTER True."


def _check_encoder(cfg: CfgNode) -> Iterator[str]:
    """Run the model checks on the encoder, without repeating what they report for `cfg` itself."""
    encoder = encoder_config(cfg)
    if models.model_name(encoder) in ("contrastivemodel", "maskmvit"):
        yield "MODEL.ARCH names the encoder, such as slow, slowfast, x3d or r3d_18."
    for module in (models, mvit):
        reported = set(module.check_config(cfg))
        yield from (problem for problem in module.check_config(encoder) if problem not in reported)
    if cfg.DETECTION.ENABLE or cfg.MODEL.DETACH_FINAL_FC:
        yield "ContrastiveModel needs DETECTION.ENABLE and MODEL.DETACH_FINAL_FC to be False."


def _check_objective(cfg: CfgNode) -> Iterator[str]:
    contrastive = cfg.CONTRASTIVE
    yield from one_of(cfg, "CONTRASTIVE.TYPE", TYPES)
    counts = ("DIM", "NUM_MLP_LAYERS", "MLP_DIM", "SWAV_PROTOTYPES", "KNN_K", "LENGTH")
    yield from at_least(cfg, 1, *(f"CONTRASTIVE.{key}" for key in counts))
    amounts = ("SWAV_QEUE_LEN", "SWAV_FREEZE_EPOCHS", "SWAV_QUEUE_START_EPOCH")
    yield from at_least(cfg, 0, *(f"CONTRASTIVE.{key}" for key in amounts))
    min_queue_length = 1 if contrastive.TYPE == "moco" else 0
    yield from at_least(cfg, min_queue_length, "CONTRASTIVE.QUEUE_LEN")
    yield from between(cfg, 0, 1, "CONTRASTIVE.MOMENTUM")
    if not contrastive.T > 0:
        yield f"CONTRASTIVE.T is {contrastive.T}; it must be above 0."
    if contrastive.TYPE == "byol" and not models.are_whole(contrastive.PREDICTOR_DEPTHS, length=1):
        yield "BYOL needs one predictor: set CONTRASTIVE.PREDICTOR_DEPTHS to [2]."
    if contrastive.TYPE != "byol" and contrastive.PREDICTOR_DEPTHS:
        yield "Only BYOL has a predictor: set CONTRASTIVE.PREDICTOR_DEPTHS to []."
    if contrastive.SIMCLR_LOCAL and not contrastive.SIMCLR_DIST_ON:
        yield "CONTRASTIVE.SIMCLR_LOCAL needs CONTRASTIVE.SIMCLR_DIST_ON True."
    if cfg.TRAIN.ENABLE and num_views(cfg) == 1:
        yield "Pre-training compares views of a video: set DATA.TRAIN_CROP_NUM_TEMPORAL 2."
    if cfg.TEST.SAVE_RESULTS_PATH or cfg.DATA.ENSEMBLE_METHOD != "sum":
        yield "TEST.SAVE_RESULTS_PATH and DATA.ENSEMBLE_METHOD are for classifiers. Unset them."
    if contrastive.KNN_ON and len(cfg.TRAIN.WORKFLOW) > 1:
        yield "The kNN monitor remembers one training set. Set CONTRASTIVE.KNN_ON False."
