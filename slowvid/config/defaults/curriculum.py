"""Curriculum options: how a data set's samples change as training goes on."""

from collections.abc import Iterator
from typing import Any

from yacs.config import CfgNode

CONFIG_DEFAULTS: dict[str, Any] = {
    # A list of stages, each [fraction of the run at which it starts, {sample option: integer}]. The
    # data set receives the current stage's options. See docs/training.md.
    "TRAIN": {"CURRICULUM": []},
}


def check_config(cfg: CfgNode) -> Iterator[str]:
    """Yield an error message for each malformed stage, and for stages that are out of order."""
    starts = []
    for stage in cfg.TRAIN.CURRICULUM:
        match stage:
            case [int() | float() as start, dict(options)] if _are_sample_options(options):
                starts.append(start)
            case _:
                yield (
                    f"TRAIN.CURRICULUM holds {stage!r}; each stage is a fraction of the run and "
                    "options with whole numbers, such as [0.1, {max_gap: 10}]."
                )
    if starts != sorted(set(starts)) or not all(0 <= start < 1 for start in starts):
        yield f"TRAIN.CURRICULUM has stages at {starts}; they must rise, from 0 to below 1."


def _are_sample_options(options: dict[Any, Any]) -> bool:
    """Tell whether `options` maps at least one name to an integer, and holds nothing else."""
    if not options:
        return False
    return all(type(name) is str and type(value) is int for name, value in options.items())
