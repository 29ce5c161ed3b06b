#!/usr/bin/env python3
"""Write docs/config_keys.md from the `CONFIG_DEFAULTS` of slowvid and of its projects.

A comment there describes the keys below it, up to the next comment or the end of its section.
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
_HEAD = """# Config keys

Every key with its default. [Configs](config.md) says how to set them, and
[Moving from PySlowFast](pyslowfast.md#its-keys) lists its keys that are ignored or refused.
`make docs` writes this page from the comments in the code.
"""

#: Keys with their defaults, and what is said of them.
Row = tuple[list[tuple[str, Any]], str]


def page() -> str:
    with_keys = [module for module in MODULES if module.CONFIG_DEFAULTS]
    parts = [_HEAD, *(_section(_title(module), module) for module in with_keys)]
    for path in sorted(ROOT.glob("projects/*/config.py")):
        name = f"slowvid.projects.{path.parent.name}"
        parts.append(
            _section(f"With `PROJECTS [{name}]`", importlib.import_module(f"{name}.config"))
        )
    return "\n".join(parts)


def _title(module: ModuleType) -> str:
    return (module.__doc__ or "").partition(".")[0].partition(":")[0]


def _section(title: str, module: ModuleType) -> str:
    source = inspect.getsource(module)
    [tree] = (
        node.value
        for node in ast.parse(source).body
        if isinstance(node, ast.AnnAssign) and ast.unparse(node.target) == "CONFIG_DEFAULTS"
    )
    assert isinstance(tree, ast.Dict)
    lines = [f"## {title}", "", "| Key | Default | Meaning |", "|---|---|---|"]
    for keys, text in _rows(tree, module.CONFIG_DEFAULTS, "", source.splitlines()):
        names = "<br>".join(f"`{key}`" for key, _ in keys)
        values = "<br>".join(_shown(value) for _, value in keys)
        lines.append(f"| {names} | {values} | {text.replace('<', '&lt;')} |")
    return "\n".join(lines) + "\n"


def _rows(tree: ast.Dict, values: Mapping[str, Any], prefix: str, lines: list[str]) -> list[Row]:
    rows: list[Row] = []
    is_open = False
    for key, node in zip(tree.keys, tree.values, strict=True):
        assert isinstance(key, ast.Constant), f"Write the keys of {prefix} out, one by one."
        name, comment = str(key.value), " ".join(_comment_above(key.lineno, lines))
        if isinstance(node, ast.Dict) and node.end_lineno != node.lineno and None not in node.keys:
            rows += [([(f"{prefix}{name}.*", ...)], comment)] if comment else []
            rows += _rows(node, values[name], f"{prefix}{name}.", lines)
            is_open = False
            continue
        if comment or not is_open:
            rows.append(([], comment))
        rows[-1][0].extend(flatten({name: values[name]}, prefix))
        is_open = True
    return rows


def _comment_above(number: int, lines: list[str]) -> Iterator[str]:
    if (line := lines[number - 2].strip()).startswith("#"):
        yield from _comment_above(number - 1, lines)
        yield line.removeprefix("#").strip()


def _shown(value: Any) -> str:
    value = value.default if isinstance(value, optional) else value
    if value is ...:
        return ""
    return f"`{value if value is None or isinstance(value, bool) else json.dumps(value)}`"


if __name__ == "__main__":
    PAGE.write_text(page())
