"""The rules of docs/architecture.md that import-linter has no contract for."""

import ast
import graphlib
import importlib
import re

from tests.support import ROOT

SOURCES = [path for top in ("slowvid", "projects") for path in (ROOT / top).rglob("*.py")]


def module_of(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    name = ".".join(["slowvid", *parts] if parts[0] == "projects" else parts)
    return name.removesuffix(".__init__")


def imports_of(path):
    """Yield (module, name), also from inside functions and under `TYPE_CHECKING`."""
    package = module_of(path.with_name("__init__.py"))
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from ((alias.name, "") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from ((module, alias.name) for alias in node.names)


def test_no_import_runs_in_a_circle():
    paths = {module_of(path): path for path in SOURCES}
    graph = {
        name: {f"{of}.{it}" if f"{of}.{it}" in paths else of for of, it in imports_of(path)}
        for name, path in paths.items()
    }
    order = list(graphlib.TopologicalSorter(graph).static_order())  # Raises on a cycle.
    assert order.index("slowvid.engine.loops") < order.index("slowvid.engine.trainer")


def test_projects_use_exported_names_alone():
    private = [
        f"{module_of(path)}: {module}.{name}"
        for path in SOURCES
        if path.is_relative_to(ROOT / "projects")
        for module, name in imports_of(path)
        if module.startswith("slowvid") and not module.startswith("slowvid.projects")
        if name not in getattr(importlib.import_module(module), "__all__", ())
    ]
    assert not private


def test_the_files_that_the_architecture_names_exist():
    named = re.findall(r"`(\w+/[\w/]*(?:\.py)?)`", (ROOT / "docs/architecture.md").read_text())
    assert len(named) > 20
    assert [it for it in named if not any((ROOT / t / it).exists() for t in ("slowvid", ""))] == []
