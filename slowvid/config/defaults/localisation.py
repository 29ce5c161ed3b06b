"""Temporal localisation options. docs/localisation.md describes the task."""

import os
from collections.abc import Iterator
from typing import Any

from yacs.config import CfgNode

from slowvid.config.defaults.models import are_whole, model_name
from slowvid.config.origins import origin_of
from slowvid.config.rules import at_least, between, finite, inside_output_dir
from slowvid.config.tasks import task_traits

CONFIG_DEFAULTS: dict[str, Any] = {
    "LOCALISATION": {
        # The length in seconds of the window that each feature vector covers.
        "WINDOW": 1.0,
        # The time in seconds from one window to the next. Each window is one time step of the head.
        "STRIDE": 0.5,
        # A folder of precomputed features, to use in place of videos and a backbone. It has a .npy,
        # .npz or .pt file of shape (time steps, FEATURE_WIDTH) for each video.
        "FEATURE_DIR": "",
        # The length of each precomputed feature vector.
        "FEATURE_WIDTH": 0,
        # The [window, stride] of precomputed features in frames, in place of WINDOW and STRIDE.
        # Each video's `fps` in the annotations converts frames to seconds.
        "FEATURE_FRAMES": [],
        # The number of time steps in a training crop.
        "LENGTH": 256,
        # The number of channels in the head.
        "WIDTH": 128,
        # The number of levels in the head's feature pyramid.
        "LEVELS": 6,
        # The number of time steps in the head's local attention window.
        "ATTENTION_WINDOW": 9,
        # The stochastic depth rate in the head.
        "DROP_PATH": 0.1,
        # Soft-NMS multiplies the score of an overlapping event by exp(-tIoU^2 / NMS_SPREAD).
        "NMS_SPREAD": 0.5,
        # The number of events that Soft-NMS keeps for every LENGTH time steps of a video.
        "MAX_EVENTS": 100,
        # The temporal IoU thresholds over which mAP is averaged.
        "TIOU_THRESHOLDS": [0.3, 0.4, 0.5, 0.6, 0.7],
        # The lowest score at which `predict` and the report show an event. mAP does not depend on
        # it.
        "THRESHOLD": 0.3,
        # The file under OUTPUT_DIR to which the test writes its ranked events: a .csv table, or a
        # .json file in ActivityNet's format.
        "DETECTIONS_FILE": "detections.csv",
    },
    "SLIDING_DIGITS": {
        # The number of videos that the localisation demo generates.
        "NUM_VIDEOS": 50,
        # The length of each of those videos.
        "SECONDS": 60,
    },
}

ATTENTION_HEADS = 4


def check_config(cfg: CfgNode) -> Iterator[str]:
    """Yield an error message for each invalid localisation option."""
    yield from at_least(cfg, 1, "SLIDING_DIGITS.NUM_VIDEOS", "SLIDING_DIGITS.SECONDS")
    if task_traits(cfg).predicts != "segments":
        return
    # Flipping is on by default, so it is an error only where the user asked for it.
    if (
        cfg.TRAIN.ENABLE
        and cfg.DATA.RANDOM_FLIP
        and origin_of(cfg, "DATA.RANDOM_FLIP") != "default"
    ):
        yield "Localisation computes its features once. Set DATA.RANDOM_FLIP False."
    yield from finite(cfg, "LOCALISATION")
    yield from _check_features(cfg)
    yield from _check_head(cfg)
    yield from _check_results(cfg)


def _check_features(cfg: CfgNode) -> Iterator[str]:
    """Check that the features come from one source, with a valid window and stride."""
    options = cfg.LOCALISATION
    has_backbone = cfg.MODEL.BACKBONE or model_name(cfg) == "motionenergy"
    if bool(options.FEATURE_DIR) == bool(has_backbone):
        yield "Localisation needs either MODEL.BACKBONE or LOCALISATION.FEATURE_DIR."
    if cfg.MODEL.BACKBONE and cfg.MODEL.TUNING != "frozen":
        yield "Localisation computes its features once. Set MODEL.TUNING frozen."
    if not 0 < options.STRIDE <= options.WINDOW:
        yield "LOCALISATION.STRIDE must be above 0, and no more than LOCALISATION.WINDOW."
    if options.FEATURE_FRAMES and not are_whole(options.FEATURE_FRAMES, length=2):
        yield f"LOCALISATION.FEATURE_FRAMES is {options.FEATURE_FRAMES}; write it as [16, 4]."
    if options.FEATURE_DIR:
        yield from at_least(cfg, 1, "LOCALISATION.FEATURE_WIDTH")
        defaults = CONFIG_DEFAULTS["LOCALISATION"]
        in_seconds = any(options[name] != defaults[name] for name in ("WINDOW", "STRIDE"))
        if options.FEATURE_FRAMES and in_seconds:
            yield "Set LOCALISATION.FEATURE_FRAMES, or LOCALISATION.WINDOW and STRIDE, not both."
    elif options.FEATURE_WIDTH or options.FEATURE_FRAMES:
        yield "LOCALISATION.FEATURE_WIDTH and LOCALISATION.FEATURE_FRAMES need a FEATURE_DIR."
    elif options.STRIDE * cfg.DATA.TARGET_FPS < 1.5:
        # Videos are read at 3/4 of TARGET_FPS or more, so such a stride spans at least a frame.
        yield "LOCALISATION.STRIDE must last 1.5 frames or more at DATA.TARGET_FPS."


def _check_head(cfg: CfgNode) -> Iterator[str]:
    options = cfg.LOCALISATION
    yield from at_least(cfg, 2, "LOCALISATION.LENGTH")
    yield from between(cfg, 1, 12, "LOCALISATION.LEVELS")
    yield from between(cfg, 0, 0.99, "LOCALISATION.DROP_PATH")
    if options.WIDTH < 1 or options.WIDTH % ATTENTION_HEADS:
        yield f"LOCALISATION.WIDTH is {options.WIDTH}; it must be a multiple of {ATTENTION_HEADS}."
    window = options.ATTENTION_WINDOW
    if window < 3 or window % 2 == 0:
        yield f"LOCALISATION.ATTENTION_WINDOW is {window}; it must be odd, from 3."


def _check_results(cfg: CfgNode) -> Iterator[str]:
    """Check the options of soft-NMS, mAP and the file of detections."""
    options = cfg.LOCALISATION
    thresholds = options.TIOU_THRESHOLDS
    yield from at_least(cfg, 1, "LOCALISATION.MAX_EVENTS")
    yield from at_least(cfg, 0.001, "LOCALISATION.NMS_SPREAD")
    yield from between(cfg, 0, 1, "LOCALISATION.THRESHOLD")
    are_fractions = all(type(tiou) in (int, float) and 0 < tiou <= 1 for tiou in thresholds)
    if not (thresholds and are_fractions and len(set(thresholds)) == len(thresholds)):
        yield (
            f"LOCALISATION.TIOU_THRESHOLDS is {thresholds}; list distinct numbers above 0, up to 1."
        )
    yield from inside_output_dir(cfg, "LOCALISATION.DETECTIONS_FILE")
    # Files of this name are moved aside with the rest of an earlier test.
    stem, suffix = os.path.splitext(options.DETECTIONS_FILE)
    if options.DETECTIONS_FILE and not (
        stem.startswith("detections") and suffix in (".csv", ".json")
    ):
        yield "LOCALISATION.DETECTIONS_FILE must be detections*.csv, detections*.json or empty."
    sets = [cfg.SETS[name] for name in cfg.TEST.SETS if name in cfg.SETS]
    files = [block.get("LOCALISATION", {}).get("DETECTIONS_FILE") for block in sets]
    if len(set(files)) < len(files) and options.DETECTIONS_FILE:
        yield "Give each set in TEST.SETS its own LOCALISATION.DETECTIONS_FILE."
