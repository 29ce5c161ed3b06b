"""Which config options exist, and how a value that a user wrote is converted to an option's type.

An option's "key" is its dotted name, such as "SOLVER.BASE_LR".
"""

import ast
import contextlib
import copy
import math
import numbers
import os
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from yacs.config import CfgNode

from slowvid.config.sources import Setting, parse_value
from slowvid.utils.errors import UserError, did_you_mean

#: Sections in which the user names blocks of overrides, each with the prefix of the options that
#: its blocks override: "SOLVER.NETS.critic.BASE_LR" overrides "SOLVER.BASE_LR" for one network.
NAMED_BLOCKS = {"SETS": "", "SOLVER.NETS": "SOLVER."}
#: The section that holds an optimizer's keyword arguments, which may have any names and values.
OPTIMIZER_ARGS = "SOLVER.OPTIMIZER_ARGS"
_TYPE_NAMES = {
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "text",
    list: "a list such as [1, 2]",
}
_BOOL_WORDS = dict.fromkeys(("true", "yes", "on", "1"), True)
_BOOL_WORDS |= dict.fromkeys(("false", "no", "off", "0"), False)


@dataclass(frozen=True)
class optional:
    """Declares, in `CONFIG_DEFAULTS`, an option that may also be None.

    For example, `optional(int)` is None by default, and `optional(int, 8)` is 8 by default.

    Args:
        kind: The type of the option's other values: bool, int, float, str or list.
        default: The option's default value.
    """

    kind: type
    default: Any = None


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Walk through a config, or any nested mapping.

    Args:
        tree: A mapping whose values may be mappings too.
        prefix: Text to put before every key, such as "SOLVER.".

    Yields:
        A (dotted key, value) pair for each leaf. An empty mapping counts as a leaf.
    """
    for name, value in tree.items():
        if isinstance(value, Mapping) and value:
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def get_key(cfg: CfgNode, key: str) -> Any:
    """Look up an option or a section by its dotted key.

    Args:
        cfg: The config to read.
        key: A dotted key, such as "SOLVER.BASE_LR".

    Returns:
        The option's value or the section's node, not copied.

    Raises:
        KeyError: The config has no such option.
    """
    for name in key.split("."):
        cfg = cfg[name]
    return cfg


def set_key(cfg: CfgNode, key: str, value: Any) -> None:
    """Set an option by its dotted key, in place, and create any missing section on the way."""
    *sections, leaf = key.split(".")
    for name in sections:
        if name not in cfg:
            cfg[name] = CfgNode()
        cfg = cfg[name]
    cfg[leaf] = value


def named_block(key: str) -> tuple[str, str]:
    """Split a key into its named block and the option that it overrides.

    "SETS.night.DATA.MEAN" gives ("SETS.night", "DATA.MEAN"), and a key outside any block gives
    ("", key). The key of a block itself, "SETS.night", gives ("SETS.night", "SETS").
    """
    for section, prefix in NAMED_BLOCKS.items():
        if key.startswith(f"{section}."):
            name, _, inner = key.removeprefix(f"{section}.").partition(".")
            option = prefix + inner if inner else section
            return f"{section}.{name}", option
    return "", key


class Schema:
    """The known options, by dotted key. Each option's default also gives its type."""

    def __init__(self) -> None:
        self.defaults: dict[str, Any] = {}

    def add(self, defaults: Mapping[str, Any]) -> None:
        """Declare the options of one module's nested `CONFIG_DEFAULTS`."""
        for name, default in defaults.items():
            if not isinstance(default, Mapping) and self.is_section(name):
                raise UserError(
                    f"A module in PROJECTS declares the option {name}, but that is already the "
                    "name of a section. Rename the option."
                )
        self.defaults.update(flatten(plain(defaults)))

    def default_config(self) -> CfgNode:
        """Return a new config with every option at its default."""
        cfg = CfgNode()
        for key, default in self.defaults.items():
            value = default.default if isinstance(default, optional) else default
            set_key(cfg, key, CfgNode() if value == {} else copy.deepcopy(value))
        return cfg

    def convert(self, key: str, setting: Setting) -> Any:
        """Return the setting's value as the type of the option `key`, or raise a `UserError`."""
        if key.rpartition(".")[0] == OPTIMIZER_ARGS:
            return _evaluate(setting.value)
        if key not in self.defaults:
            raise UserError(f"{setting.origin}: {self._explain_unknown(key)}")
        if key == "NUM_GPUS" and setting.text == "auto":
            return "auto"  # A job replaces it by a number when it starts.
        default = self.defaults[key]
        is_one_name = isinstance(setting.value, str) and not setting.text.startswith("[")
        if key == "DATA.EXTRA_TRAIN_LIST" and is_one_name:  # A single file needs no brackets.
            return [setting.text] if setting.text else []
        try:
            return _convert(setting, default)
        except ValueError as error:
            raise UserError(
                f"{setting.origin}: {setting.key} must be {error}, not {setting.text!r}."
            ) from None

    def is_section(self, key: str) -> bool:
        """Tell whether `key` names a group of options, such as "SOLVER", and not an option."""
        if self.defaults.get(key) == {}:
            return True
        return any(known.startswith(f"{key}.") for known in self.defaults)

    def _explain_unknown(self, key: str) -> str:
        """Return the error message for a key that is no option, with the likely mistake."""
        if self.is_section(key):
            return f"{key} is a section. Set the options inside it."
        parent, _, leaf = key.rpartition(".")
        if parent in self.defaults and not self.is_section(parent):
            return f"{parent} takes a value, but {leaf} is indented under it."
        same_leaf = [known for known in self.defaults if known.rpartition(".")[2] == leaf]
        if len(same_leaf) == 1:
            # An option that exists in one other section is more likely misplaced than misspelt.
            hint = f" Did you mean {same_leaf[0]}?"
        else:
            hint = did_you_mean(key, same_leaf) or did_you_mean(key, self.defaults)
        return f"unknown option {key}.{hint}"


def _convert(setting: Setting, default: Any) -> Any:
    """Return the setting's value as the type of `default`.

    Raises:
        ValueError: The value does not fit. The message describes what was expected.
    """
    if default is None:  # An option that a project declares without a type takes any value.
        return _evaluate(setting.value)
    kind = default.kind if isinstance(default, optional) else type(default)
    if isinstance(default, optional) and setting.text in ("None", "null", "~"):
        return None
    if kind is str and not isinstance(setting.value, list | tuple | dict):
        # The text as written: YAML would turn a folder named 010 or 1.10 into something else.
        if setting.value is None:
            return None if isinstance(default, optional) else ""
        return setting.text
    value = _evaluate(setting.value)
    if value is None and isinstance(default, optional):
        return None
    if kind is list and isinstance(value, list):
        needs_numbers = isinstance(default, list) and _all_numbers(default)
        if needs_numbers and not _all_numbers(value, allow_empty=True):
            raise ValueError(f"a list of numbers such as {default}")
        return value
    if kind is bool and str(value).lower() in _BOOL_WORDS:
        return _BOOL_WORDS[str(value).lower()]
    if kind in (int, float) and type(value) in (int, float):
        # An int option accepts 3.0 but not 3.5. Converting infinity to an int raises an error.
        with contextlib.suppress(OverflowError, ValueError):
            if not math.isnan(value) and (kind is float or int(value) == value):
                return kind(value)
    raise ValueError(_TYPE_NAMES.get(kind, "a section with options"))


def _evaluate(value: Any) -> Any:
    """Read text as a Python literal, as yacs does: PySlowFast's files hold `(2, 16, 16)`."""
    if isinstance(value, str):
        if value.strip() in ("inf", "-inf"):
            return float(value)
        try:
            with warnings.catch_warnings(action="ignore"):
                value = ast.literal_eval(value.strip())
        except (ValueError, SyntaxError, TypeError):
            return parse_value(value)
    return plain(value)


def plain(value: Any) -> Any:
    """Return a copy with tuples, paths, config nodes and NumPy numbers turned into YAML's types."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _all_numbers(value: Any, allow_empty: bool = False) -> bool:
    """Tell whether `value` is a number, or a list that holds only numbers and such lists."""
    if not isinstance(value, list):
        return type(value) in (int, float)
    if not value:
        return allow_empty
    return all(_all_numbers(item, allow_empty) for item in value)
