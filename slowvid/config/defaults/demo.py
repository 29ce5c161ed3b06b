"""Demo data options."""

from collections.abc import Iterator
from typing import Any

from yacs.config import CfgNode

from slowvid.config.rules import at_least, between

CONFIG_DEFAULTS: dict[str, Any] = {
    # The number of classes, and of videos in each split, that the classification demos generate.
    "MOVING_DIGITS": {"NUM_CLASSES": 4, "NUM_TRAIN": 320, "NUM_VAL": 48, "NUM_TEST": 100},
    # The number of videos in each split that the audio demo generates.
    "SOUNDING_DIGITS": {"NUM_TRAIN": 192, "NUM_VAL": 24, "NUM_TEST": 100},
}


def check_config(cfg: CfgNode) -> Iterator[str]:
    """Yield an error message for each invalid option of the demo data."""
    yield from between(cfg, 2, 4, "MOVING_DIGITS.NUM_CLASSES")
    for section in ("MOVING_DIGITS", "SOUNDING_DIGITS"):
        yield from at_least(cfg, 1, *(f"{section}.NUM_{name}" for name in ("TRAIN", "VAL", "TEST")))
