"""Common checks for `check_config` functions. Each yields a message for every invalid option.

Example:
    def check_config(cfg):
        yield from at_least(cfg, 1, "MY_NET.WIDTH", "MY_NET.HEADS")
"""

import math
import os
from collections.abc import Collection, Iterator

from yacs.config import CfgNode

from slowvid.config.schema import flatten, get_key

__all__ = ["at_least", "between", "finite", "inside_output_dir", "one_of"]


def one_of(cfg: CfgNode, key: str, choices: Collection[object]) -> Iterator[str]:
    """Check that an option has one of the allowed values.

    Args:
        cfg: The config to check.
        key: The option's dotted key, such as "MY_NET.NORM".
        choices: The allowed values.

    Yields:
        An error message that lists the choices, if the option has another value.
    """
    if get_key(cfg, key) not in choices:
        yield f"{key} is {get_key(cfg, key)!r}; use one of {', '.join(map(repr, choices))}."


def at_least(cfg: CfgNode, least: float, *keys: str) -> Iterator[str]:
    """Check that numeric options are not below a minimum. An option that is None passes.

    Args:
        cfg: The config to check.
        least: The smallest value allowed.
        *keys: The options' dotted keys.

    Yields:
        An error message for each option that is too small.
    """
    for key in keys:
        value = get_key(cfg, key)
        if value is not None and value < least:
            yield f"{key} is {value}; it must be at least {least}."


def between(cfg: CfgNode, least: float, most: float, *keys: str) -> Iterator[str]:
    """Check that numeric options lie in a closed range. An option that is None passes.

    Args:
        cfg: The config to check.
        least: The smallest value allowed.
        most: The largest value allowed.
        *keys: The options' dotted keys.

    Yields:
        An error message for each option outside the range.
    """
    for key in keys:
        value = get_key(cfg, key)
        if value is not None and not least <= value <= most:
            yield f"{key} is {value}; it must be from {least} to {most}."


def finite(cfg: CfgNode, *keys: str) -> Iterator[str]:
    """Check that options hold no infinity or NaN, even inside lists.

    Args:
        cfg: The config to check.
        *keys: The dotted keys of options, or of whole sections.

    Yields:
        An error message for each option with a number that is not finite.
    """

    def is_infinite(value: object) -> bool:
        if isinstance(value, list):
            return any(is_infinite(item) for item in value)
        return isinstance(value, float) and not math.isfinite(value)

    for key, value in flatten({key: get_key(cfg, key) for key in keys}):
        if is_infinite(value):
            yield f"{key} is {value}; it must be finite."


def inside_output_dir(cfg: CfgNode, key: str) -> Iterator[str]:
    """Check that an option names a path inside `OUTPUT_DIR`.

    Use this for a file that a run writes, which could otherwise overwrite any of the user's files.

    Args:
        cfg: The config to check.
        key: The dotted key of an option that holds a path relative to `OUTPUT_DIR`.

    Yields:
        An error message if the path is absolute, or leads out of the folder.
    """
    name = get_key(cfg, key)
    if os.path.isabs(name) or os.path.normpath(name).split(os.sep)[0] == os.pardir:
        yield f"{key} is {name!r}; give a name under OUTPUT_DIR."
