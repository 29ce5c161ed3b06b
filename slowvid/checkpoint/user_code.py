"""Finding the user's source files that a config names, directly or through their imports."""

import ast
import contextlib
import hashlib
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import NamedTuple

from slowvid.config import CfgNode, config_for_set
from slowvid.utils.plugins import import_plugin

CODE_OPTIONS = ("PROJECTS", "HOOKS", "METRICS")
_INSTALL_FOLDERS = {"site-packages", "dist-packages"}
# By name, each imported module's spec and first hash. Importing it again makes a new spec.
_HASHES_AS_IMPORTED: dict[str, tuple[ModuleSpec, str]] = {}


class SourceFile(NamedTuple):
    """A Python file, and the hash of its content."""

    path: Path
    sha256: str


def user_modules(cfg: CfgNode, options: Iterable[str] = CODE_OPTIONS) -> dict[str, SourceFile]:
    """Return the user's modules by name: each that `options` name, and each that those import.

    Imports are read from the source, so the result does not depend on which functions have run.
    Installed libraries are left out, because their versions identify them.
    """
    modules: dict[str, SourceFile] = {}
    for named_module in _named_modules(cfg, options):
        named_package = named_module.partition(".")[0]
        folder = _import_root(named_package)
        pending = [named_module]
        visited = set()
        while pending:
            name = pending.pop()
            if name in visited:
                continue
            visited.add(name)
            parent = name.rpartition(".")[0]
            if parent:  # Importing a module runs its package's __init__.py too.
                pending.append(parent)
            path = _source_path(name, folder, named_package)
            if path is not None:
                source = path.read_bytes()
                modules[name] = SourceFile(path, hashlib.sha256(source).hexdigest())
                enclosing_package = name if path.stem == "__init__" else parent
                pending += _imported_names(source, enclosing_package)
    return dict(sorted(modules.items()))


def code_hashes(cfg: CfgNode, options: Iterable[str] = CODE_OPTIONS) -> dict[str, str]:
    """Return the hash of each module that `user_modules` finds, by module name."""
    return {name: file.sha256 for name, file in user_modules(cfg, options).items()}


def loaded_projects(cfg: CfgNode) -> dict[str, SourceFile]:
    """Return the modules of `PROJECTS`, with the hashes of the code that this process runs.

    Editing a file does not change a module that is already imported, as during training. Such a
    module therefore keeps the hash that it had at the first call.
    """
    modules = user_modules(cfg, ["PROJECTS"])
    for name, file in modules.items():
        spec = getattr(sys.modules.get(name), "__spec__", None)
        if spec is None:
            continue
        if name not in _HASHES_AS_IMPORTED or _HASHES_AS_IMPORTED[name][0] is not spec:
            _HASHES_AS_IMPORTED[name] = (spec, file.sha256)
        modules[name] = SourceFile(file.path, _HASHES_AS_IMPORTED[name][1])
    return modules


def _named_modules(cfg: CfgNode, options: Iterable[str]) -> Iterator[str]:
    """Yield the name of each module that these config options list, importing the module."""
    configs = [cfg, *(config_for_set(cfg, name) for name in cfg.SETS)]
    for option in options:
        entries = [entry for config in configs for entry in config[option]]
        for entry in dict.fromkeys(entries):
            module = entry
            if option != "PROJECTS":  # The entry is `module.Class` or `file.py:Class`.
                separator = ":" if ":" in entry else "."
                module = entry.rpartition(separator)[0]
            if module:
                yield import_plugin(module, option).__name__


def _import_root(package: str) -> str:
    """Return the folder that holds a top-level module. The module may import its neighbours."""
    module = sys.modules[package]
    package_folders = list(getattr(module, "__path__", []))
    location = package_folders[0] if package_folders else getattr(module, "__file__", None)
    return str(Path(location or "").parent)


def _source_path(name: str, folder: str, named_package: str) -> Path | None:
    """Return a module's file if the module is the user's, without importing the module.

    `named_package` is the top-level package that the config names, and `folder` holds it. That
    package counts as the user's even if it is installed.
    """
    package, *submodules = name.split(".")
    if package == "slowvid" or package in sys.stdlib_module_names:
        return None
    if package == "__main__":  # A script has no module spec.
        origin = None if submodules else getattr(sys.modules[package], "__file__", None)
    else:
        spec = _find_top_level(package) or PathFinder.find_spec(package, [folder])
        for submodule in submodules:
            search_folders = spec.submodule_search_locations if spec else None
            spec = PathFinder.find_spec(submodule, list(search_folders)) if search_folders else None
        origin = spec.origin if spec else None
    if not origin or not origin.endswith(".py") or not Path(origin).is_file():
        return None
    is_installed = not _INSTALL_FOLDERS.isdisjoint(Path(origin).parts)
    return None if is_installed and package != named_package else Path(origin)


def _find_top_level(package: str) -> ModuleSpec | None:
    with contextlib.suppress(ValueError):  # A module that was made in memory has no spec.
        return importlib.util.find_spec(package)
    return None


def _imported_names(source: bytes, package: str) -> Iterator[str]:
    """Yield all names that may be modules. In `from a import b`, `b` may be a submodule."""
    with contextlib.suppress(SyntaxError):  # Python reports it, if the module is ever imported.
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                with contextlib.suppress(ImportError):
                    relative_name = "." * node.level + (node.module or "")
                    module = importlib.util.resolve_name(relative_name, package)
                    yield from (f"{module}.{alias.name}" for alias in node.names)
