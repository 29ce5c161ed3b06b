"""Finding users' modules, classes and registry entries by the names that a config gives."""

import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Iterable
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from slowvid.utils.errors import UserError, did_you_mean


class NotRegistered(UserError):
    """A config names a data set, model or task that no imported module has."""


class _UserModuleFinder:
    """An import finder for the modules that a user named, and the sibling modules they import.

    Their folder is never added to `sys.path`. It may be someone else's run, and libraries try to
    import many optional modules, which a file in that folder could impersonate.
    """

    # Spawned workers inherit `sys.path`, so each allowed module is recorded there, under a prefix
    # that makes it a path that cannot exist.
    _PREFIX = f"{os.devnull}/slowvid:"

    def allow(self, name: str, folder: str) -> ModuleSpec | None:
        """Make the module `name` in `folder` importable. Returns None if it is not there."""
        spec = PathFinder.find_spec(name, [folder])
        entry = self._PREFIX + os.path.join(folder, name)
        if spec and entry not in sys.path:
            sys.path.append(entry)
        return spec

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """Find a top-level module that is allowed, or that an allowed module beside it imports."""
        entries = [entry for entry in map(str, sys.path) if entry.startswith(self._PREFIX)]
        if path is not None or not entries:
            return None
        importer = _importing_package()
        for entry in entries:
            folder, allowed_module = os.path.split(entry.removeprefix(self._PREFIX))
            if allowed_module in (name, importer):
                spec = self.allow(name, folder)
                if spec:
                    return spec
        return None


def _importing_package() -> str:
    """Return the top package of the code whose import is under way."""
    frame = inspect.currentframe()
    while frame:
        module = str(frame.f_globals.get("__name__"))
        if module != __name__ and not module.startswith(("importlib", "_frozen_importlib")):
            return module.partition(".")[0]
        frame = frame.f_back
    return ""


_USER_MODULE_FINDER = _UserModuleFinder()
sys.meta_path.append(_USER_MODULE_FINDER)


def import_plugin(name: str, option: str) -> ModuleType:
    """Import a dotted module name or the path of a `.py` file. `option` is for error messages."""
    folder = os.getcwd()
    module = name
    if name.endswith(".py"):
        if not os.path.isfile(name):
            raise UserError(f"{option}: there is no file {os.path.abspath(name)}.")
        folder, module = os.path.split(os.path.abspath(name).removesuffix(".py"))
    package = module.partition(".")[0]
    if package not in sys.modules and not importlib.util.find_spec(package):
        _USER_MODULE_FINDER.allow(package, folder)
    try:
        imported = importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UserError(
            f"{option}: cannot import {name} ({error}). Install it, or give the path of a .py file."
        ) from None
    imported_file = getattr(imported, "__file__", None)
    if name.endswith(".py") and not (imported_file and os.path.samefile(imported_file, name)):
        raise UserError(f"{option}: Python already has a module named {module}. Rename {name}.")
    return imported


def import_class(spec: str, option: str) -> Any:
    """Import `package.module.Class` or `path/to/file.py:Class`. `option` is for error messages."""
    module_name, _, class_name = spec.rpartition(":" if ":" in spec else ".")
    if not module_name:
        raise UserError(f"{option}: write {spec!r} as module.Class or path/to/file.py:Class.")
    module = import_plugin(module_name, option)
    if not hasattr(module, class_name):
        hint = did_you_mean(class_name, dir(module))
        raise UserError(f"{option}: {module_name} has no {class_name}.{hint}")
    return getattr(module, class_name)


def registry_name(name: str) -> str:
    """Return a name as the registries compare it: in lower case, and without underscores."""
    return name.replace("_", "").lower()


def lookup(registry: Iterable[tuple[str, Any]], name: str, option: str) -> Any:
    """Return a registry's entry, ignoring case and underscores. `option` is for error messages."""
    entries = dict(iter(registry))
    if name in entries:
        return entries[name]
    for known, entry in entries.items():
        if registry_name(known) == registry_name(name):
            return entry
    raise NotRegistered(
        f"{option}: {name!r} is not registered.{did_you_mean(name, entries)} Known: "
        f"{', '.join(sorted(entries)) or 'none'}. To add your own, list its module in PROJECTS."
    )
