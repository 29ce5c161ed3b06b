"""Keys of self-supervised pre-training. docs/contrastive.md describes the methods."""

from collections.abc import Iterator
from typing import Any

from yacs.config import CfgNode

from slowvid.config.defaults import models, mvit
from slowvid.config.rules import at_least, between, one_of

CONFIG_DEFAULTS: dict[str, Any] = {
    "CONTRASTIVE": {
        # "moco", "simclr", "byol" or "swav". PySlowFast's default is not among them: choose one.
        "TYPE": "mem",
        # The temperature of the loss, and of the kNN monitor's votes.
        "T": 0.07,
        # The projection head: its output width, layers, hidden width and hidden batch norm.
        "DIM": 128,
        "NUM_MLP_LAYERS": 1,
        "MLP_DIM": 2048,
        "BN_MLP": False,
        # Join that batch norm over the ranks of BN.NUM_SYNC_DEVICES or BN.GLOBAL_SYNC.
        "BN_SYNC_MLP": False,
        # Back-propagate one view, or one pair of views, at a time, to save memory.
        "SEQUENTIAL": False,
        # MoCo and BYOL: the key encoder's momentum, and whether it rises to 1 along a cosine.
        "MOMENTUM": 0.5,
        "MOMENTUM_ANNEALING": False,
        # MoCo: the number of negatives, and whether they come from every view or from the first.
        "QUEUE_LEN": 65536,
        "MOCO_MULTI_VIEW_QUEUE": False,
        # MoCo: shuffle key clips within a machine, not across all of them.
        "LOCAL_SHUFFLE_BN": True,
        # BYOL: the layers of its one predictor, such as [2].
        "PREDICTOR_DEPTHS": [],
        # SimCLR: take negatives from other ranks, and if so from this machine's alone.
        "SIMCLR_DIST_ON": True,
        "SIMCLR_LOCAL": False,
        # SwAV: the number of prototypes, and how long they stay fixed at the start.
        "SWAV_PROTOTYPES": 1000,
        "SWAV_FREEZE_EPOCHS": 1.0,
        # SwAV: earlier embeddings, of all ranks together, that join Sinkhorn's batch. (Sic.)
        "SWAV_QEUE_LEN": 0,
        "SWAV_QUEUE_START_EPOCH": 15.0,
        # The kNN monitor: its neighbours, and the most training videos that it remembers.
        "KNN_ON": True,
        "KNN_K": 200,
        "LENGTH": 239975,
    },
    "DATA": {
        # A training video's views: this many random clips, and this many random crops of each.
        "TRAIN_CROP_NUM_TEMPORAL": 1,
        "TRAIN_CROP_NUM_SPATIAL": 1,
        # Change each training clip's brightness, contrast, saturation and hue by up to this much.
        "SSL_COLOR_JITTER": False,
        "SSL_COLOR_BRI_CON_SAT": [0.4, 0.4, 0.4],
        "SSL_COLOR_HUE": 0.1,
        # The share of training clips that turn grey.
        "COLOR_RND_GRAYSCALE": 0.0,
        # Jitter four clips in five, and blur one in two.
        "SSL_MOCOV2_AUG": False,
        # The blur's deviation: [in frames, in pixels].
        "SSL_BLUR_SIGMA_MIN": [0.0, 0.1],
        "SSL_BLUR_SIGMA_MAX": [0.0, 2.0],
        # The odd width at which its kernel is cut off. 0 leaves it whole.
        "SSL_BLUR_TAPS": 0,
    },
    # The generated videos of the demos.
    "DRIFTING_PATTERNS": {"NUM_TRAIN": 384, "NUM_VAL": 120, "NUM_TEST": 240},
}

TYPES = ("moco", "simclr", "byol", "swav")
_RESNET_ARCHS = ("slow", "c2d", "i3d", "slow_c2d", "slow_i3d", "2d")


def num_views(cfg: CfgNode) -> int:
    return cfg.DATA.TRAIN_CROP_NUM_TEMPORAL * cfg.DATA.TRAIN_CROP_NUM_SPATIAL


def encoder_config(cfg: CfgNode) -> CfgNode:
    """Return the config of the model that `MODEL.ARCH` names, with an embedding for its scores."""
    encoder = cfg.clone()
    encoder.MODEL.MODEL_NAME = "ResNet" if cfg.MODEL.ARCH in _RESNET_ARCHS else cfg.MODEL.ARCH
    encoder.MODEL.NUM_CLASSES, encoder.MODEL.CLASS_NAMES = cfg.CONTRASTIVE.DIM, []
    return encoder


def check_config(cfg: CfgNode) -> Iterator[str]:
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
        if len(values) != length or not all(type(v) in (int, float) and v >= 0 for v in values):
            yield f"DATA.SSL_{key} is {values}; it must be {length} numbers from 0."
            return
    if any(a > b for a, b in zip(data.SSL_BLUR_SIGMA_MIN, data.SSL_BLUR_SIGMA_MAX, strict=True)):
        yield "DATA.SSL_BLUR_SIGMA_MIN must not be above DATA.SSL_BLUR_SIGMA_MAX."
    if data.SSL_BLUR_TAPS and (data.SSL_BLUR_TAPS < 0 or data.SSL_BLUR_TAPS % 2 == 0):
        yield f"DATA.SSL_BLUR_TAPS is {data.SSL_BLUR_TAPS}; it must be odd, or 0."
    if data.SSL_MOCOV2_AUG and not data.SSL_COLOR_JITTER:
        yield "DATA.SSL_MOCOV2_AUG needs DATA.SSL_COLOR_JITTER True."


def _check_encoder(cfg: CfgNode) -> Iterator[str]:
    encoder = encoder_config(cfg)
    if models.model_name(encoder) in ("contrastivemodel", "maskmvit"):
        yield "MODEL.ARCH names the encoder, such as slow, slowfast, x3d or r3d_18."
    for module in (models, mvit):
        reported = set(module.check_config(cfg))
        yield from (problem for problem in module.check_config(encoder) if problem not in reported)
    if cfg.DETECTION.ENABLE or cfg.MODEL.DETACH_FINAL_FC:
        yield "ContrastiveModel needs DETECTION.ENABLE and MODEL.DETACH_FINAL_FC to be False."


def _check_objective(cfg: CfgNode) -> Iterator[str]:
    keys = cfg.CONTRASTIVE
    yield from one_of(cfg, "CONTRASTIVE.TYPE", TYPES)
    counts = ("DIM", "NUM_MLP_LAYERS", "MLP_DIM", "SWAV_PROTOTYPES", "KNN_K", "LENGTH")
    yield from at_least(cfg, 1, *(f"CONTRASTIVE.{key}" for key in counts))
    amounts = ("SWAV_QEUE_LEN", "SWAV_FREEZE_EPOCHS", "SWAV_QUEUE_START_EPOCH")
    yield from at_least(cfg, 0, *(f"CONTRASTIVE.{key}" for key in amounts))
    yield from at_least(cfg, int(keys.TYPE == "moco"), "CONTRASTIVE.QUEUE_LEN")
    yield from between(cfg, 0, 1, "CONTRASTIVE.MOMENTUM")
    if not keys.T > 0:
        yield f"CONTRASTIVE.T is {keys.T}; it must be above 0."
    if keys.TYPE == "byol" and not models.are_whole(keys.PREDICTOR_DEPTHS, length=1):
        yield "BYOL needs one predictor: set CONTRASTIVE.PREDICTOR_DEPTHS to [2]."
    if keys.TYPE != "byol" and keys.PREDICTOR_DEPTHS:
        yield "Only BYOL has a predictor: set CONTRASTIVE.PREDICTOR_DEPTHS to []."
    if keys.SIMCLR_LOCAL and not keys.SIMCLR_DIST_ON:
        yield "CONTRASTIVE.SIMCLR_LOCAL needs CONTRASTIVE.SIMCLR_DIST_ON True."
    if cfg.TRAIN.ENABLE and num_views(cfg) == 1:
        yield "Pre-training compares views of a video: set DATA.TRAIN_CROP_NUM_TEMPORAL 2."
    if cfg.TEST.SAVE_RESULTS_PATH or cfg.DATA.ENSEMBLE_METHOD != "sum":
        yield "TEST.SAVE_RESULTS_PATH and DATA.ENSEMBLE_METHOD are for classifiers. Unset them."
    if keys.KNN_ON and len(cfg.TRAIN.WORKFLOW) > 1:
        yield "The kNN monitor remembers one training set. Set CONTRASTIVE.KNN_ON False."
