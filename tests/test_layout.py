"""The rules of docs/architecture.md that import-linter has no contract for."""

import ast
import graphlib
import importlib
import re

import pytest

from slowvid.config.tasks import BUILTIN_TASKS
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


def task_classes():
    """Return the names of the subclasses of `Task` in the package and its projects."""
    bases = {
        node.name: set(map(ast.unparse, node.bases))
        for path in SOURCES
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ClassDef)
    }
    found = {"Task"}
    while new := {name for name in bases if bases[name] & found} - found:
        found |= new
    return found - {"Task"}


def questions_about_the_task(source, classes):
    """Yield the line of each test of a task's class, name or module."""
    names = set(BUILTIN_TASKS) | {name.lower() for name in classes}
    for node in ast.walk(ast.parse(source)):
        is_call = isinstance(node, ast.Call)
        if not (is_call or isinstance(node, ast.Compare | ast.MatchClass)):
            continue
        words = set(re.findall(r"\w+", code := ast.unparse(node)))
        if not is_call:
            is_test = words & classes or re.search(r"\.TASK_NAME|task_name\(|task\.__\w+__", code)
        elif ast.unparse(node.func) in ("isinstance", "issubclass"):
            is_test = words & classes
        else:
            is_named = re.search(r"TASK_NAME|task_name|task\.__|is_task\b", ast.unparse(node.func))
            is_test = is_named and words & (names | {"startswith", "endswith"})
        if is_test:
            yield node.lineno


@pytest.mark.parametrize(
    "source",
    [
        "isinstance(model.task, Detection | Localisation)",
        "issubclass(task_class(cfg), tasks.Classification)",
        "type(task) is Probe",
        "cfg.TASK_NAME.lower() == 'regression'",
        "task_name(cfg) in names",
        "is_task(cfg, 'probe')",
        "task.__module__.startswith('slowvid.')",
    ],
)
def test_a_question_about_the_task_is_recognised(source):
    classes = {"Classification", "Detection", "Localisation", "Probe"}
    assert list(questions_about_the_task(source, classes))


def test_only_tasks_test_a_tasks_class_or_name():
    classes = task_classes()
    assert {"RegressionProbe", "VideoMoCo"} < classes
    found = [
        f"{path.relative_to(ROOT)}:{line}"
        for path in SOURCES
        if not path.is_relative_to(ROOT / "slowvid/tasks")
        for line in questions_about_the_task(path.read_text(), classes)
    ]
    assert not found, "Read the task's `predicts` or `target_kind` instead."


def test_the_files_that_the_architecture_names_exist():
    named = re.findall(r"`(\w+/[\w/]*(?:\.py)?)`", (ROOT / "docs/architecture.md").read_text())
    assert len(named) > 20
    assert [it for it in named if not any((ROOT / t / it).exists() for t in ("slowvid", ""))] == []
