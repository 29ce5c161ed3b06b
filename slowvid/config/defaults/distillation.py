"""Distillation options: training a model to imitate a teacher."""

from collections.abc import Iterator
from typing import Any

from yacs.config import CfgNode

from slowvid.config.rules import at_least, finite, one_of

CONFIG_DEFAULTS: dict[str, Any] = {
    "DISTILL": {
        # The model that teaches: a slowvid run or checkpoint, a pretrained model as in
        # MODEL.BACKBONE, or a registered model that is built with its weights. Setting it turns
        # distillation on.
        "TEACHER": "",
        # slowvid fills this in with a hash of the teacher. A run resumes only with the same hash.
        "TEACHER_REVISION": "",
        # What the teacher sees. With "clip" it runs at every step, on the student's random clip and
        # crop. With "video" it runs once for each video, as in its test, and the result is cached.
        "TEACHER_INPUT": "clip",
        # The weight of the loss against the teacher's logits.
        "LOGIT_WEIGHT": 1.0,
        # The weight of the loss against the teacher's features.
        "FEATURE_WEIGHT": 0.0,
        # The weight of the loss against the videos' labels.
        "LABEL_WEIGHT": 1.0,
        # Both models' logits are divided by this before they are compared.
        "TEMPERATURE": 2.0,
        # The splits whose videos have no labels: any of train, val and test. Validation or a test
        # without labels measures how well the student agrees with the teacher.
        "UNLABELLED": [],
    }
}

_SPLITS = ("train", "val", "test")


def trains_no_classifier(cfg: CfgNode) -> bool:
    """Tell whether the student learns from the teacher's features alone."""
    options = cfg.DISTILL
    # A job has one task, so the answer must be the same for the config of each of its sets.
    sets_differ = any("UNLABELLED" in block.get("DISTILL", {}) for block in cfg.SETS.values())
    may_have_labels = sets_differ or "train" not in options.UNLABELLED
    return not (options.LOGIT_WEIGHT or (options.LABEL_WEIGHT and may_have_labels))


def check_config(cfg: CfgNode) -> Iterator[str]:
    """Yield an error message for each invalid distillation option."""
    options = cfg.DISTILL
    weights = ("DISTILL.LOGIT_WEIGHT", "DISTILL.FEATURE_WEIGHT", "DISTILL.LABEL_WEIGHT")
    yield from at_least(cfg, 0, *weights)
    yield from at_least(cfg, 0.01, "DISTILL.TEMPERATURE")
    yield from finite(cfg, *weights, "DISTILL.TEMPERATURE")
    yield from one_of(cfg, "DISTILL.TEACHER_INPUT", ("clip", "video"))
    if not all(split in _SPLITS for split in options.UNLABELLED):
        yield f"DISTILL.UNLABELLED is {options.UNLABELLED}; list any of {', '.join(_SPLITS)}."
    if not (options.TEACHER and cfg.TRAIN.ENABLE):
        return
    if not (options.LOGIT_WEIGHT or options.FEATURE_WEIGHT):
        yield (
            "DISTILL.LOGIT_WEIGHT and DISTILL.FEATURE_WEIGHT are both 0, so the teacher teaches "
            "nothing. Raise one of them, or set DISTILL.TEACHER ''."
        )
    if options.FEATURE_WEIGHT and cfg.MODEL.DETACH_FINAL_FC:
        yield "MODEL.DETACH_FINAL_FC would keep DISTILL.FEATURE_WEIGHT from training the backbone."
    if cfg.TRAIN.THRESHOLD_BY and "val" in options.UNLABELLED:
        yield "TRAIN.THRESHOLD_BY needs validation labels, but DISTILL.UNLABELLED lists val."
    if options.TEACHER_INPUT == "clip" and cfg.DATA.TRAIN_JITTER_MOTION_SHIFT:
        yield (
            "The teacher cannot follow the moving crop of DATA.TRAIN_JITTER_MOTION_SHIFT. Turn "
            "that off, or set DISTILL.TEACHER_INPUT video."
        )
