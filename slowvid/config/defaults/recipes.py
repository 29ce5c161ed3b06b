"""Loss and augmentation options. The options of the random crop are in clips.py."""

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
        # The name of the training loss: a loss from docs/recipes.md that fits the task, or one that
        # you registered.
        "LOSS_FUNC": "cross_entropy",
        "FOCAL": {
            # The focal loss scales each term by (1 - p) to this power, where p is the probability
            # given to the right answer.
            "GAMMA": 2.0,
            # In multi-label classification, the focal loss's weight for positive labels. Negative
            # labels get 1 - ALPHA.
            "ALPHA": optional(float),
        },
        # Label smoothing: this fraction of each training target is spread evenly over all classes.
        "LABEL_SMOOTHING": 0.0,
        # A weight for each class in the training loss. If empty, all classes count equally.
        "CLASS_WEIGHTS": [],
    },
    "AUG": {
        # The names of augmentations that you registered. They are applied in this order to each
        # cropped training clip, with or without ENABLE.
        "TRANSFORMS": [],
        # Turn on repeated augmentation, RandAugment and random erasing, as the options below
        # describe them.
        "ENABLE": False,
        # Repeated augmentation: each clip of a batch is cropped and augmented this many times.
        "NUM_SAMPLE": 1,
        # The RandAugment policy, in the notation of docs/recipes.md. An empty string turns
        # RandAugment off.
        "AA_TYPE": optional(str, "rand-m9-mstd0.5-inc1"),
        # The interpolation of RandAugment's geometric operations: "nearest", "bilinear", "bicubic"
        # or "random".
        "INTERPOLATION": "bicubic",
        # The probability of random erasing.
        "RE_PROB": 0.25,
        # What random erasing fills a box with: "pixel", "rand" or "const".
        "RE_MODE": "pixel",
        # The largest number of boxes that random erasing draws.
        "RE_COUNT": 1,
    },
    "MIXUP": {
        # Turn on mixup and CutMix.
        "ENABLE": False,
        # The parameter of the Beta distribution from which mixup draws its mixing ratio. 0 turns
        # mixup off.
        "ALPHA": 0.8,
        # The same parameter for CutMix. 0 turns CutMix off.
        "CUTMIX_ALPHA": 1.0,
        # The probability that a batch is mixed.
        "PROB": 1.0,
        # The probability that a mixed batch uses CutMix and not mixup.
        "SWITCH_PROB": 0.5,
        # The label smoothing with MIXUP.ENABLE. It replaces MODEL.LABEL_SMOOTHING.
        "LABEL_SMOOTH_VALUE": 0.1,
    },
    # Run one test for each of these numbers of clips, in place of TEST.NUM_ENSEMBLE_VIEWS.
    "TEST": {"NUM_TEMPORAL_CLIPS": []},
}

# RandAugment's arguments, by their abbreviations in AUG.AA_TYPE.
_RAND_AUGMENT_OPTIONS = {"m": "magnitude", "mstd": "spread", "n": "count", "inc": "increasing"}


def rand_augment_options(text: str) -> dict[str, Any]:
    """Return RandAugment's keyword arguments for a policy such as "rand-m7-n4-mstd0.5-inc1".

    Raises:
        ValueError: The policy is malformed. The message says how to write one.
    """
    advice = "write rand, then any of -m7, -mstd0.5, -n4 and -inc1"
    kind, *parts = text.split("-")
    if kind != "rand":
        raise ValueError(advice)
    options: dict[str, Any] = {}
    for part in parts:
        match = re.fullmatch(r"(m|mstd)(\d+\.?\d*)|(n)(\d+)|(inc)([01])", part)
        if match is None:
            raise ValueError(advice)
        letters, number = (group for group in match.groups() if group is not None)
        options[_RAND_AUGMENT_OPTIONS[letters]] = float(number) if "." in number else int(number)
    if options.get("magnitude", 0) > 10:
        raise ValueError("its magnitude m goes up to 10")
    return options


def check_config(cfg: CfgNode) -> Iterator[str]:
    """Yield an error message for each invalid loss or augmentation option."""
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
