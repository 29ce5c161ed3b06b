"""Finding users' code by the names that their config gives."""

import importlib
import importlib.util
import inspect
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from fvcore.common.registry import Registry

from slowvid.utils.errors import UserError, did_you_mean


class NotRegistered(UserError):
    """A config names a data set, model or task that no imported module has."""


class _NamedModules:
    """Finds the modules that a user named, and those beside them that they import themselves.

    Their folder never joins `sys.path`. It may be someone else's run, and libraries try to import
    many optional modules, which a file there could stand in for.
    """

    # Each is noted in `sys.path`, which spawned workers inherit, as a place that cannot exist.
    _MARK = f"{os.devnull}/slowvid:"

    def allow(self, name: str, folder: str) -> ModuleSpec | None:
        spec, note = PathFinder.find_spec(name, [folder]), self._MARK + os.path.join(folder, name)
        if spec and note not in sys.path:
            sys.path.append(note)
        return spec

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        notes = [it for it in map(str, sys.path) if it.startswith(self._MARK)]
        if path is not None or not notes:
            return None
        trusted = name, _importing_package()
        for folder, module in (os.path.split(note.removeprefix(self._MARK)) for note in notes):
            if module in trusted and (spec := self.allow(name, folder)):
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


_NAMED_MODULES = _NamedModules()
sys.meta_path.append(_NAMED_MODULES)


def import_plugin(name: str, key: str) -> ModuleType:
    """Import a dotted module name or the path of a `.py` file. `key` is for error messages."""
    folder = os.getcwd()
    module = name
    if name.endswith(".py"):
        if not os.path.isfile(name):
            raise UserError(f"{key}: there is no file {os.path.abspath(name)}.")
        folder, module = os.path.split(os.path.abspath(name).removesuffix(".py"))
    package = module.partition(".")[0]
    if package not in sys.modules and not importlib.util.find_spec(package):
        _NAMED_MODULES.allow(package, folder)
    try:
        imported = importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UserError(
            f"{key}: cannot import {name} ({error}). Install it, or give the path of a .py file."
        ) from None
    found = getattr(imported, "__file__", None)
    if name.endswith(".py") and not (found and os.path.samefile(found, name)):
        raise UserError(f"{key}: Python already has a module named {module}. Rename {name}.")
    return imported


def import_class(spec: str, key: str) -> Any:
    """Import `package.module.Class` or `path/to/file.py:Class`."""
    module_name, _, class_name = spec.rpartition(":" if ":" in spec else ".")
    if not module_name:
        raise UserError(f"{key}: write {spec!r} as module.Class or path/to/file.py:Class.")
    module = import_plugin(module_name, key)
    if not hasattr(module, class_name):
        hint = did_you_mean(class_name, dir(module))
        raise UserError(f"{key}: {module_name} has no {class_name}.{hint}")
    return getattr(module, class_name)


def lookup(registry: Registry, name: str, key: str) -> Any:
    """Return a registry's entry, ignoring case and underscores as configs spell names freely."""

    def fold(text: str) -> str:
        return text.replace("_", "").lower()

    entries = dict(iter(registry))
    if name in entries:
        return entries[name]
    for known, entry in entries.items():
        if fold(known) == fold(name):
            return entry
    raise NotRegistered(
        f"{key}: {name!r} is not registered.{did_you_mean(name, entries)} Known: "
        f"{', '.join(sorted(entries))}. To add your own, list its module in PROJECTS."
    )
