#!/usr/bin/env python3
"""Write docs/config_keys.md from the `CONFIG_DEFAULTS` of slowvid and of its projects.

Each option has a comment above it, which becomes its row. A comment above a section describes the
whole section, or its option if it has only one.
"""

import ast
import importlib
import inspect
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from slowvid.config import optional
from slowvid.config.defaults import MODULES
from slowvid.config.schema import flatten

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/config_keys.md"
_HEAD = """# Config options

This page lists every config option with its default. [Configs](config.md) says how to set them, and
[Moving from PySlowFast](pyslowfast.md#config-options) lists the PySlowFast options that are
ignored or unsupported.
`make docs` writes this page from the comments in the code.
"""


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
    comments = _read_comments(inspect.getsource(module))
    lines = [f"## {title}", "", "| Option | Default | Meaning |", "|---|---|---|"]
    for key, default, text in _rows(module.CONFIG_DEFAULTS, "", comments):
        lines.append(f"| `{key}` | {default} | {text.replace('<', '&lt;')} |")
    return "\n".join(lines) + "\n"


def _rows(
    values: Mapping[str, Any], prefix: str, comments: Mapping[str, str]
) -> Iterator[tuple[str, str, str]]:
    """Yield (dotted key, default, meaning) for each option, and for each section with a comment."""
    for name, value in values.items():
        key = prefix + name
        options = list(flatten({name: value}, prefix))
        if len(options) == 1:
            [(option, default)] = options
            yield option, _format_default(default), comments[option] or comments[key]
            continue
        if comments[key]:
            yield f"{key}.*", "", comments[key]
        yield from _rows(value, f"{key}.", comments)


def _read_comments(source: str) -> dict[str, str]:
    """Return the comment above each key of a module's `CONFIG_DEFAULTS`, by dotted key."""
    constants: dict[str, ast.expr | None] = {}
    for statement in ast.parse(source).body:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                constants[name] = value
    lines = source.splitlines()

    def walk(node: ast.expr | None, prefix: str) -> Iterator[tuple[str, str]]:
        if not isinstance(node, ast.Dict):
            return
        for key, value in zip(node.keys, node.values, strict=True):
            if key is None:  # `**NAME` unpacks another dict of the module.
                yield from walk(constants[ast.unparse(value)], prefix)
                continue
            dotted_key = prefix + ast.literal_eval(key)
            # In a section that is written on one line, the comment above is the section's.
            starts_line = not lines[key.lineno - 1][: key.col_offset].strip()
            yield dotted_key, _comment_above(key.lineno, lines) if starts_line else ""
            yield from walk(value, f"{dotted_key}.")

    return dict(walk(constants["CONFIG_DEFAULTS"], ""))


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
    if isinstance(value, optional):
        value = value.default
    if value is None or isinstance(value, bool):
        return f"`{value}`"
    return f"`{json.dumps(value)}`"


if __name__ == "__main__":
    PAGE.write_text(page())
