"""Debugging options. docs/debugging.md explains them."""

from collections.abc import Iterator, Mapping
from typing import Any

from yacs.config import CfgNode

from slowvid.config.rules import at_least
from slowvid.config.schema import flatten

CONFIG_DEFAULTS: dict[str, Any] = {
    "DEBUG_RUN": {
        # Take two training steps, then save, validate and test on a few videos. Like the next two
        # options, this makes a debugging run, which writes to a new folder under OUTPUT_DIR/debug.
        "QUICK": False,
        # If above 0, train for this many steps on one fixed batch, whose loss should approach 0.
        "OVERFIT_STEPS": 0,
        # If above 0, record this many training steps with torch.profiler, after a few warm-up
        # steps.
        "PROFILE_STEPS": 0,
    },
    # Check every layer in the forward and backward passes, so that the error about a NaN or
    # infinite loss or gradient names the layer. Training is slower, and its results are the same.
    "TRAIN": {"DETECT_ANOMALY": False},
}

# The option that asks for each kind of debugging run.
_OPTION_OF_MODE = {
    "quick": "DEBUG_RUN.QUICK",
    "overfit": "DEBUG_RUN.OVERFIT_STEPS",
    "profile": "DEBUG_RUN.PROFILE_STEPS",
}


def debugging_mode(cfg: CfgNode) -> str:
    """Return "quick", "overfit" or "profile" for a debugging run, and "" for a real run."""
    return stored_debugging_mode(dict(flatten(cfg.DEBUG_RUN, "DEBUG_RUN.")))


def stored_debugging_mode(values: Mapping[str, Any]) -> str:
    """Like `debugging_mode`, for the options of a run or a checkpoint by dotted key."""
    return next((mode for mode, key in _OPTION_OF_MODE.items() if values.get(key)), "")


def check_config(cfg: CfgNode) -> Iterator[str]:
    """Yield an error message for each invalid debugging option."""
    yield from at_least(cfg, 0, "DEBUG_RUN.OVERFIT_STEPS", "DEBUG_RUN.PROFILE_STEPS")
    chosen = [key for key, value in flatten(cfg.DEBUG_RUN, "DEBUG_RUN.") if value]
    if len(chosen) > 1:
        yield f"{' and '.join(chosen)} are different debugging runs. Set one at a time."
    for name, block in cfg.SETS.items():
        if "DEBUG_RUN" in block:
            yield f"SETS.{name} sets DEBUG_RUN, which belongs to the whole job. Move it out."
    if cfg.TRAIN.DETECT_ANOMALY and cfg.COMPILE and cfg.TRAIN.ENABLE:
        yield "TRAIN.DETECT_ANOMALY cannot see into compiled networks. Add COMPILE False."
