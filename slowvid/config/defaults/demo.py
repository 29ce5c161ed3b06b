"""Demo data options."""

from collections.abc import Iterator
from typing import Any

from yacs.config import CfgNode

from slowvid.config.rules import at_least, between

CONFIG_DEFAULTS: dict[str, Any] = {
    "MOVING_DIGITS": {
        # The number of classes that the classification demos generate, from 2 to 4.
        "NUM_CLASSES": 4,
        # The number of training videos that the classification demos generate.
        "NUM_TRAIN": 320,
        # The number of their validation videos.
        "NUM_VAL": 48,
        # The number of their test videos.
        "NUM_TEST": 100,
    },
    "SOUNDING_DIGITS": {
        # The number of training videos that the audio demo generates.
        "NUM_TRAIN": 192,
        # The number of its validation videos.
        "NUM_VAL": 24,
        # The number of its test videos.
        "NUM_TEST": 100,
    },
}


def check_config(cfg: CfgNode) -> Iterator[str]:
    """Yield an error message for each invalid option of the demo data."""
    yield from between(cfg, 2, 4, "MOVING_DIGITS.NUM_CLASSES")
    for section in ("MOVING_DIGITS", "SOUNDING_DIGITS"):
        yield from at_least(cfg, 1, *(f"{section}.NUM_{name}" for name in ("TRAIN", "VAL", "TEST")))
