"""Keys of the loss, and of the augmentations that go beyond cropping."""

import math
import re
from collections.abc import Iterator
from typing import Any

from yacs.config import CfgNode

from slowvid.config.defaults.models import are_whole
from slowvid.config.rules import at_least, between, finite, one_of
from slowvid.config.schema import optional

CONFIG_DEFAULTS: dict[str, Any] = {
    "MODEL": {
        # The training loss: one of docs/recipes.md that fits the task, or your own.
        "LOSS_FUNC": "cross_entropy",
        "FOCAL": {
            # Each term of the focal loss is scaled by its error to this power.
            "GAMMA": 2.0,
            # With several labels: the weight of present labels. Absent ones get 1 minus it.
            "ALPHA": optional(float),
        },
        # This share of each training target is spread evenly over all classes.
        "LABEL_SMOOTHING": 0.0,
        # A factor on each class's training loss.
        "CLASS_WEIGHTS": [],
    },
    "AUG": {
        # Turns on the whole section.
        "ENABLE": False,
        # Each clip of a batch is cropped and augmented this many times.
        "NUM_SAMPLE": 1,
        # RandAugment, as in docs/recipes.md. Empty turns it off.
        "AA_TYPE": optional(str, "rand-m9-mstd0.5-inc1"),
        # For its geometric operations: "nearest", "bilinear", "bicubic" or "random".
        "INTERPOLATION": "bicubic",
        # Random erasing: its chance, its fill ("pixel", "rand" or "const") and the most boxes.
        "RE_PROB": 0.25,
        "RE_MODE": "pixel",
        "RE_COUNT": 1,
    },
    "MIXUP": {
        # Turns on the whole section.
        "ENABLE": False,
        # The Beta distributions of mixup and cutmix. 0 turns one off.
        "ALPHA": 0.8,
        "CUTMIX_ALPHA": 1.0,
        # The chance that a batch is mixed, and that it is then by cutmix.
        "PROB": 1.0,
        "SWITCH_PROB": 0.5,
        # Takes the place of MODEL.LABEL_SMOOTHING.
        "LABEL_SMOOTH_VALUE": 0.1,
    },
    # Test once with each of these values of NUM_ENSEMBLE_VIEWS.
    "TEST": {"NUM_TEMPORAL_CLIPS": []},
}

# By their letters in AUG.AA_TYPE.
_RAND_AUGMENT_OPTIONS = {"m": "magnitude", "mstd": "spread", "n": "count", "inc": "increasing"}


def rand_augment_options(text: str) -> dict[str, Any]:
    """Read the like of "rand-m7-n4-mstd0.5-inc1". Raises `ValueError`."""
    kind, *parts = text.split("-")
    matches = [re.fullmatch(r"(m|mstd)(\d+\.?\d*)|(n)(\d+)|(inc)([01])", part) for part in parts]
    if kind != "rand" or not all(matches):
        raise ValueError("write rand, then any of -m7, -mstd0.5, -n4 and -inc1")
    pairs = [filter(None, match.groups()) for match in matches if match]
    options = {
        _RAND_AUGMENT_OPTIONS[letters]: float(number) if "." in number else int(number)
        for letters, number in pairs
    }
    if options.get("magnitude", 0) > 10:
        raise ValueError("its magnitude m goes up to 10")
    return options


def check_config(cfg: CfgNode) -> Iterator[str]:
    yield from between(cfg, 0, 1, "MODEL.LABEL_SMOOTHING", "AUG.RE_PROB")
    yield from between(cfg, 0, 1, "MIXUP.PROB", "MIXUP.SWITCH_PROB", "MIXUP.LABEL_SMOOTH_VALUE")
    yield from at_least(cfg, 0, "MIXUP.ALPHA", "MIXUP.CUTMIX_ALPHA")
    yield from at_least(cfg, 1, "AUG.NUM_SAMPLE", "AUG.RE_COUNT")
    yield from one_of(cfg, "AUG.RE_MODE", ("pixel", "rand", "const"))
    yield from one_of(cfg, "AUG.INTERPOLATION", ("nearest", "bilinear", "bicubic", "random"))
    if cfg.AUG.ENABLE and cfg.AUG.AA_TYPE:
        try:
            rand_augment_options(cfg.AUG.AA_TYPE)
        except ValueError as error:
            yield f"AUG.AA_TYPE is {cfg.AUG.AA_TYPE!r}; {error}."
    yield from _check_focal(cfg)
    weights = cfg.MODEL.CLASS_WEIGHTS
    if not all(type(weight) in (int, float) and 0 <= weight < math.inf for weight in weights):
        yield f"MODEL.CLASS_WEIGHTS is {weights}; give a number from 0 for each class."
    if cfg.MIXUP.ENABLE and cfg.MODEL.LABEL_SMOOTHING not in (0, cfg.MIXUP.LABEL_SMOOTH_VALUE):
        yield "With MIXUP.ENABLE, set MIXUP.LABEL_SMOOTH_VALUE instead of MODEL.LABEL_SMOOTHING."
    if not are_whole(cfg.TEST.NUM_TEMPORAL_CLIPS):
        yield f"TEST.NUM_TEMPORAL_CLIPS is {cfg.TEST.NUM_TEMPORAL_CLIPS}; list counts from 1."


def _check_focal(cfg: CfgNode) -> Iterator[str]:
    yield from at_least(cfg, 0, "MODEL.FOCAL.GAMMA")
    yield from finite(cfg, "MODEL.FOCAL.GAMMA")
    yield from between(cfg, 0, 1, "MODEL.FOCAL.ALPHA")
