"""Which keys exist, and how a value that a user wrote becomes a value of a key's type."""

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

#: Under these keys a user names blocks that each override other keys, which start with the prefix.
NAMED_BLOCKS = {"SETS": "", "SOLVER.NETS": "SOLVER."}
_TYPE_NAMES = {
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "text",
    list: "a list such as [1, 2]",
}
_TRUTHS = dict.fromkeys(("true", "yes", "on", "1"), True)
_TRUTHS |= dict.fromkeys(("false", "no", "off", "0"), False)


@dataclass(frozen=True)
class optional:
    """The default of a key that holds a `kind` or None: `optional(int)`, `optional(int, 8)`."""

    kind: type
    default: Any = None


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield (dotted key, value) for each leaf. An empty mapping is a leaf."""
    for name, value in tree.items():
        if isinstance(value, Mapping) and value:
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def get_key(cfg: CfgNode, key: str) -> Any:
    for name in key.split("."):
        cfg = cfg[name]
    return cfg


def set_key(cfg: CfgNode, key: str, value: Any) -> None:
    *sections, leaf = key.split(".")
    for name in sections:
        cfg = cfg.setdefault(name, CfgNode())
    cfg[leaf] = value


def named_block(key: str) -> tuple[str, str]:
    """Return the block that a key lies in, such as "SETS.night", and the key that it overrides.

    Outside any block, that is "" and the key itself. A block itself counts as its section.
    """
    for section, prefix in NAMED_BLOCKS.items():
        if key.startswith(f"{section}."):
            name, _, inner = key.removeprefix(f"{section}.").partition(".")
            return f"{section}.{name}", prefix + inner if inner else section
    return "", key


class Schema:
    """The known keys with their defaults."""

    def __init__(self) -> None:
        self.defaults: dict[str, Any] = {}

    def add(self, defaults: Mapping[str, Any]) -> None:
        self.defaults.update(flatten(plain(defaults)))

    def default_config(self) -> CfgNode:
        cfg = CfgNode()
        for key, default in self.defaults.items():
            value = default.default if isinstance(default, optional) else default
            set_key(cfg, key, CfgNode() if value == {} else copy.deepcopy(value))
        return cfg

    def convert(self, key: str, setting: Setting) -> Any:
        """Return the setting's value as the type of `key`."""
        if key not in self.defaults:
            raise UserError(f"{setting.origin}: {self._explain_unknown(key)}")
        if key == "NUM_GPUS" and setting.text == "auto":
            return "auto"  # A job replaces it by a number when it starts.
        default = self.defaults[key]
        try:
            return _convert(setting, default)
        except ValueError as error:
            raise UserError(
                f"{setting.origin}: {setting.key} must be {error}, not {setting.text!r}."
            ) from None

    def is_section(self, key: str) -> bool:
        return self.defaults.get(key) == {} or any(k.startswith(f"{key}.") for k in self.defaults)

    def _explain_unknown(self, key: str) -> str:
        if self.is_section(key):
            return f"{key} is a section. Set the options inside it."
        leaf = key.rpartition(".")[2]
        if (parent := key.rpartition(".")[0]) in self.defaults and not self.is_section(parent):
            return f"{parent} takes a value, but {leaf} is indented under it."
        same_leaf = [known for known in self.defaults if known.rpartition(".")[2] == leaf]
        # A key that exists in one other section is more likely misplaced than misspelt.
        hint = f" Did you mean {same_leaf[0]}?" if len(same_leaf) == 1 else ""
        hint = hint or did_you_mean(key, same_leaf) or did_you_mean(key, self.defaults)
        return f"unknown option {key}.{hint}"


def _convert(setting: Setting, default: Any) -> Any:
    """Raises ValueError with a description of what was expected."""
    if default is None:  # A project's key that names no type takes any value.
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
        if isinstance(default, list) and _all_numbers(default) and not _all_numbers(value, True):
            raise ValueError(f"a list of numbers such as {default}")
        return value
    if kind is bool and (word := str(value).lower()) in _TRUTHS:
        return _TRUTHS[word]
    if kind in (int, float) and type(value) in (int, float):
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
    """Return a copy in the types that YAML has, for tuples, paths, nodes and NumPy's numbers."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _all_numbers(value: Any, allow_empty: bool = False) -> bool:
    if isinstance(value, list):
        return (allow_empty or bool(value)) and all(_all_numbers(v, allow_empty) for v in value)
    return type(value) in (int, float)
