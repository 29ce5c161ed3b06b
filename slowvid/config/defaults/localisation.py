"""Keys of temporal localisation. docs/localisation.md describes the task."""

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
        # In seconds: the window that a feature covers, and the step from one window to the next.
        "WINDOW": 1.0,
        "STRIDE": 0.5,
        # In place of videos and a backbone: a folder with a .npy file, steps x FEATURE_WIDTH,
        # for each video.
        "FEATURE_DIR": "",
        "FEATURE_WIDTH": 0,
        # For such features, [window, stride] in frames, in place of seconds. Frames count at
        # each video's `fps` in the annotations.
        "FEATURE_FRAMES": [],
        # The steps of a training crop.
        "LENGTH": 256,
        # The head's channels, the levels of its pyramid, and how many steps attend to each other.
        "WIDTH": 128,
        "LEVELS": 6,
        "ATTENTION_WINDOW": 9,
        # Stochastic depth in the head.
        "DROP_PATH": 0.1,
        # Soft-NMS multiplies a score by exp(-tIoU^2 / NMS_SPREAD), and keeps MAX_EVENTS for each
        # LENGTH steps of a video.
        "NMS_SPREAD": 0.5,
        "MAX_EVENTS": 100,
        # mAP is the mean over these.
        "TIOU_THRESHOLDS": [0.3, 0.4, 0.5, 0.6, 0.7],
        # The score from which `predict` and the report show an event. mAP does not depend on it.
        "THRESHOLD": 0.3,
        # A test's ranked events, under OUTPUT_DIR: a .csv table, or ActivityNet's .json.
        "DETECTIONS_FILE": "detections.csv",
    },
    # The videos that the localisation demo makes.
    "SLIDING_DIGITS": {"NUM_VIDEOS": 50, "SECONDS": 60},
}

ATTENTION_HEADS = 4


def check_config(cfg: CfgNode) -> Iterator[str]:
    yield from at_least(cfg, 1, "SLIDING_DIGITS.NUM_VIDEOS", "SLIDING_DIGITS.SECONDS")
    if task_traits(cfg).predicts != "segments":
        return
    # It is on by default, and so in a config that a run has stored.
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
    keys, has_backbone = cfg.LOCALISATION, cfg.MODEL.BACKBONE or model_name(cfg) == "motionenergy"
    if bool(keys.FEATURE_DIR) == bool(has_backbone):
        yield "Localisation needs either MODEL.BACKBONE or LOCALISATION.FEATURE_DIR."
    if cfg.MODEL.BACKBONE and cfg.MODEL.TUNING != "frozen":
        yield "Localisation computes its features once. Set MODEL.TUNING frozen."
    if not 0 < keys.STRIDE <= keys.WINDOW:
        yield "LOCALISATION.STRIDE must be above 0, and no more than LOCALISATION.WINDOW."
    if keys.FEATURE_FRAMES and not are_whole(keys.FEATURE_FRAMES, length=2):
        yield f"LOCALISATION.FEATURE_FRAMES is {keys.FEATURE_FRAMES}; write it as [16, 4]."
    if keys.FEATURE_DIR:
        yield from at_least(cfg, 1, "LOCALISATION.FEATURE_WIDTH")
        in_seconds = any(
            keys[k] != CONFIG_DEFAULTS["LOCALISATION"][k] for k in ("WINDOW", "STRIDE")
        )
        if keys.FEATURE_FRAMES and in_seconds:
            yield "Set LOCALISATION.FEATURE_FRAMES, or LOCALISATION.WINDOW and STRIDE, not both."
    elif keys.FEATURE_WIDTH or keys.FEATURE_FRAMES:
        yield "LOCALISATION.FEATURE_WIDTH and LOCALISATION.FEATURE_FRAMES need a FEATURE_DIR."
    elif keys.STRIDE * cfg.DATA.TARGET_FPS < 1.5:  # Videos play at 3/4 of that rate, or faster.
        yield "LOCALISATION.STRIDE must last 1.5 frames or more at DATA.TARGET_FPS."


def _check_head(cfg: CfgNode) -> Iterator[str]:
    keys = cfg.LOCALISATION
    yield from at_least(cfg, 2, "LOCALISATION.LENGTH")
    yield from between(cfg, 1, 12, "LOCALISATION.LEVELS")
    yield from between(cfg, 0, 0.99, "LOCALISATION.DROP_PATH")
    if keys.WIDTH < 1 or keys.WIDTH % ATTENTION_HEADS:
        yield f"LOCALISATION.WIDTH is {keys.WIDTH}; it must be a multiple of {ATTENTION_HEADS}."
    if keys.ATTENTION_WINDOW < 3 or keys.ATTENTION_WINDOW % 2 == 0:
        yield f"LOCALISATION.ATTENTION_WINDOW is {keys.ATTENTION_WINDOW}; it must be odd, from 3."


def _check_results(cfg: CfgNode) -> Iterator[str]:
    keys, levels = cfg.LOCALISATION, cfg.LOCALISATION.TIOU_THRESHOLDS
    yield from at_least(cfg, 1, "LOCALISATION.MAX_EVENTS")
    yield from at_least(cfg, 0.001, "LOCALISATION.NMS_SPREAD")
    yield from between(cfg, 0, 1, "LOCALISATION.THRESHOLD")
    are_shares = all(type(it) in (int, float) and 0 < it <= 1 for it in levels)
    if not (levels and are_shares and len(set(levels)) == len(levels)):
        yield f"LOCALISATION.TIOU_THRESHOLDS is {levels}; list distinct numbers above 0, up to 1."
    yield from inside_output_dir(cfg, "LOCALISATION.DETECTIONS_FILE")
    # Files of this name are moved aside with the rest of an earlier test.
    stem, kind = os.path.splitext(keys.DETECTIONS_FILE)
    if keys.DETECTIONS_FILE and not (stem.startswith("detections") and kind in (".csv", ".json")):
        yield "LOCALISATION.DETECTIONS_FILE must be detections*.csv, detections*.json or empty."
    sets = [cfg.SETS[name] for name in cfg.TEST.SETS if name in cfg.SETS]
    files = [block.get("LOCALISATION", {}).get("DETECTIONS_FILE") for block in sets]
    if len(set(files)) < len(files) and keys.DETECTIONS_FILE:
        yield "Give each set in TEST.SETS its own LOCALISATION.DETECTIONS_FILE."
