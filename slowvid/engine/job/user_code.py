"""The user's own source files that a config names, directly or through their imports."""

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


class SourceFile(NamedTuple):
    path: Path
    sha256: str


def user_modules(cfg: CfgNode, options: Iterable[str] = CODE_OPTIONS) -> dict[str, SourceFile]:
    """Return, by module name, the modules that these options name and the user's that they import.

    Imports are read from the source, so the result does not depend on which functions have run.
    Installed libraries are left out, because their versions identify them.
    """
    found: dict[str, SourceFile] = {}
    for named in _named_modules(cfg, options):
        own_package = named.partition(".")[0]
        folder = _import_root(own_package)
        pending, seen = [named], set()
        while pending:
            if (name := pending.pop()) in seen:
                continue
            seen.add(name)
            parent = name.rpartition(".")[0]
            pending += [parent] if parent else []
            path = _source_path(name, folder, own_package)
            if path is not None:
                source = path.read_bytes()
                found[name] = SourceFile(path, hashlib.sha256(source).hexdigest())
                pending += _imported_names(source, name if path.stem == "__init__" else parent)
    return dict(sorted(found.items()))


def code_hashes(cfg: CfgNode, options: Iterable[str] = CODE_OPTIONS) -> dict[str, str]:
    """Return the hash of each of `user_modules`."""
    return {name: file.sha256 for name, file in user_modules(cfg, options).items()}


def _named_modules(cfg: CfgNode, options: Iterable[str]) -> Iterator[str]:
    configs = [cfg, *(config_for_set(cfg, name) for name in cfg.SETS)]
    for option in options:
        for entry in dict.fromkeys(entry for config in configs for entry in config[option]):
            if option != "PROJECTS":  # These entries end with the name of a class.
                entry = entry.rpartition(":" if ":" in entry else ".")[0]
            if entry:
                yield import_plugin(entry, option).__name__


def _import_root(package: str) -> str:
    """Return the folder that holds a top-level module. The module may import its neighbours."""
    module = sys.modules[package]
    location = next(iter(getattr(module, "__path__", [])), getattr(module, "__file__", None))
    return str(Path(location or "").parent)


def _source_path(name: str, folder: str, own_package: str) -> Path | None:
    """Return the file of a module if it is the user's, without importing it."""
    package, *submodules = name.split(".")
    if package == "slowvid" or package in sys.stdlib_module_names:
        return None
    if package == "__main__":  # A script has no module spec.
        origin = None if submodules else getattr(sys.modules[package], "__file__", None)
    else:
        spec = _find_top_level(package) or PathFinder.find_spec(package, [folder])
        for submodule in submodules:
            places = spec.submodule_search_locations if spec else None
            spec = PathFinder.find_spec(submodule, list(places)) if places else None
        origin = spec.origin if spec else None
    if not origin or not origin.endswith(".py") or not Path(origin).is_file():
        return None
    is_installed = not _INSTALL_FOLDERS.isdisjoint(Path(origin).parts)
    return None if is_installed and package != own_package else Path(origin)


def _find_top_level(package: str) -> ModuleSpec | None:
    with contextlib.suppress(ValueError):  # A module that was made in memory has no spec.
        return importlib.util.find_spec(package)
    return None


def _imported_names(source: bytes, package: str) -> Iterator[str]:
    """Yield all names that may be modules. In `from a import b`, `b` may or may not be one."""
    with contextlib.suppress(SyntaxError):  # Python reports it, if the module is ever imported.
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                with contextlib.suppress(ImportError):
                    relative_name = "." * node.level + (node.module or "")
                    module = importlib.util.resolve_name(relative_name, package)
                    yield from (f"{module}.{alias.name}" for alias in node.names)
