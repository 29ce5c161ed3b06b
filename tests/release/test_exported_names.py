"""exported_names.txt has a line for each module of commit 0482d7b, with its `__all__`."""

import importlib
import inspect
from pathlib import Path

LINES = Path(__file__).with_name("exported_names.txt").read_text().splitlines()
RELEASED = {module: names for module, *names in map(str.split, LINES)}


def test_every_released_name_is_still_exported():
    for module_name, names in RELEASED.items():
        module = importlib.import_module(module_name)
        assert set(names) <= set(module.__all__), module_name
        assert all(hasattr(module, name) for name in names), module_name


def test_exported_classes_and_functions_have_docstrings():
    undocumented = []
    for module in map(importlib.import_module, RELEASED):
        for name in module.__all__:
            value = getattr(module, name)
            is_code = inspect.isclass(value) or inspect.isfunction(value)
            if not (is_code and value.__module__.startswith("slowvid")):
                continue
            # Dataclasses and named tuples get their signature in place of a missing docstring.
            if not value.__doc__ or value.__doc__.startswith(f"{name}("):
                undocumented.append(f"{module.__name__}.{name}")
    assert not undocumented
