"""Common checks for `check_config` functions. Each yields a message for every broken key."""

import math
import os
from collections.abc import Collection, Iterator

from yacs.config import CfgNode

from slowvid.config.schema import flatten, get_key

__all__ = ["at_least", "between", "finite", "inside_output_dir", "one_of"]


def one_of(cfg: CfgNode, key: str, choices: Collection[object]) -> Iterator[str]:
    if get_key(cfg, key) not in choices:
        yield f"{key} is {get_key(cfg, key)!r}; use one of {', '.join(map(repr, choices))}."


def at_least(cfg: CfgNode, least: float, *keys: str) -> Iterator[str]:
    """An optional key that is not set passes."""
    for key in keys:
        if (value := get_key(cfg, key)) is not None and value < least:
            yield f"{key} is {value}; it must be at least {least}."


def between(cfg: CfgNode, least: float, most: float, *keys: str) -> Iterator[str]:
    for key in keys:
        if (value := get_key(cfg, key)) is not None and not least <= value <= most:
            yield f"{key} is {value}; it must be from {least} to {most}."


def finite(cfg: CfgNode, *keys: str) -> Iterator[str]:
    """Each is a key or a whole section, and may hold lists."""

    def is_infinite(value: object) -> bool:
        if isinstance(value, list):
            return any(map(is_infinite, value))
        return isinstance(value, float) and not math.isfinite(value)

    for key, value in flatten({key: get_key(cfg, key) for key in keys}):
        if is_infinite(value):
            yield f"{key} is {value}; it must be finite."


def inside_output_dir(cfg: CfgNode, key: str) -> Iterator[str]:
    """What a run writes replaces what is there, so it must stay among the run's own files."""
    name = get_key(cfg, key)
    if os.path.isabs(name) or os.path.normpath(name).split(os.sep)[0] == os.pardir:
        yield f"{key} is {name!r}; give a name under OUTPUT_DIR."
