#!/usr/bin/env python3
"""Write docs/config_keys.md from the `CONFIG_DEFAULTS` of slowvid and of its projects.

A comment there describes the options below it, up to the next comment or the end of its section.
"""

import ast
import importlib
import inspect
import json
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from slowvid.config import optional
from slowvid.config.defaults import MODULES
from slowvid.config.schema import flatten

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/config_keys.md"
_HEAD = """# Config keys

This page lists every config option with its default. [Configs](config.md) says how to set them, and
[Moving from PySlowFast](pyslowfast.md#its-keys) lists the PySlowFast options that are ignored or
unsupported.
`make docs` writes this page from the comments in the code.
"""

# Stands for the default in a row that describes a whole section.
_NO_DEFAULT = object()

#: A row of a table: (dotted key, default) pairs, and the comment that describes those options.
Row = tuple[list[tuple[str, Any]], str]


def page() -> str:
    """Return the Markdown text of the whole page."""
    modules = [module for module in MODULES if module.CONFIG_DEFAULTS]
    parts = [_HEAD, *(_section(_title(module), module) for module in modules)]
    for path in sorted(ROOT.glob("projects/*/config.py")):
        name = f"slowvid.projects.{path.parent.name}"
        parts.append(
            _section(f"With `PROJECTS [{name}]`", importlib.import_module(f"{name}.config"))
        )
    return "\n".join(parts)


def _title(module: ModuleType) -> str:
    """Return a section's heading: the module's docstring up to its first full stop or colon."""
    return (module.__doc__ or "").partition(".")[0].partition(":")[0]


def _section(title: str, module: ModuleType) -> str:
    """Return a heading and the table of one module's options."""
    source = inspect.getsource(module)
    [tree] = (
        node.value
        for node in ast.parse(source).body
        if isinstance(node, ast.AnnAssign) and ast.unparse(node.target) == "CONFIG_DEFAULTS"
    )
    assert isinstance(tree, ast.Dict)
    lines = [f"## {title}", "", "| Option | Default | Meaning |", "|---|---|---|"]
    for keys, text in _rows(tree, module.CONFIG_DEFAULTS, "", source.splitlines()):
        names = "<br>".join(f"`{key}`" for key, _ in keys)
        values = "<br>".join(_format_default(value) for _, value in keys)
        lines.append(f"| {names} | {values} | {text.replace('<', '&lt;')} |")
    return "\n".join(lines) + "\n"


def _rows(tree: ast.Dict, values: Mapping[str, Any], prefix: str, lines: list[str]) -> list[Row]:
    """Return the rows for a dict literal. `values` is its value, and `lines` its file's source."""
    rows: list[Row] = []
    can_extend_last_row = False
    for key, node in zip(tree.keys, tree.values, strict=True):
        assert isinstance(key, ast.Constant), f"Write the keys of {prefix} out, one by one."
        name = str(key.value)
        comment = _comment_above(key.lineno, lines)
        # A section that fits on one line, or that unpacks another dict (a key of None), is one row.
        if isinstance(node, ast.Dict) and node.end_lineno != node.lineno and None not in node.keys:
            if comment:
                rows.append(([(f"{prefix}{name}.*", _NO_DEFAULT)], comment))
            rows += _rows(node, values[name], f"{prefix}{name}.", lines)
            can_extend_last_row = False
            continue
        if comment or not can_extend_last_row:
            rows.append(([], comment))
        options, _ = rows[-1]
        options.extend(flatten({name: values[name]}, prefix))
        can_extend_last_row = True
    return rows


def _comment_above(line_number: int, lines: list[str]) -> str:
    """Return the comment that ends just above a line (counted from 1), joined into one line."""
    parts: list[str] = []
    for line in reversed(lines[: line_number - 1]):
        if not line.strip().startswith("#"):
            break
        parts.insert(0, line.strip().removeprefix("#").strip())
    return " ".join(parts)


def _format_default(value: Any) -> str:
    """Return a default as Markdown code, written as it would be in a config."""
    if value is _NO_DEFAULT:
        return ""
    if isinstance(value, optional):
        value = value.default
    if value is None or isinstance(value, bool):
        return f"`{value}`"
    return f"`{json.dumps(value)}`"


if __name__ == "__main__":
    PAGE.write_text(page())
