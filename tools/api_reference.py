"""The body of the API reference: one Sphinx directive for every name in an `__all__`."""

import importlib
import inspect
import re
import textwrap
from pathlib import Path
from types import ModuleType

ROOT = Path(__file__).parents[1]
_COMMENTED_CONSTANT = re.compile(r"((?:^#:.*\n)+)(\w+)", re.MULTILINE)


def module_sources() -> dict[str, str]:
    """Return the text of every module of the package, by the module's name."""
    sources = {}
    for folder, package in (("slowvid", "slowvid"), ("projects", "slowvid.projects")):
        for path in sorted((ROOT / folder).rglob("*.py")):
            parts = path.relative_to(ROOT / folder).with_suffix("").parts
            sources[".".join([package, *parts]).removesuffix(".__init__")] = path.read_text()
    return sources


def _comment_of(module: ModuleType, name: str, sources: dict[str, str]) -> str:
    """Return the `#:` comment above a constant, which another module may define."""
    for source_name, source in sources.items():
        for comment, commented_name in _COMMENTED_CONSTANT.findall(source):
            if commented_name != name:
                continue
            if getattr(importlib.import_module(source_name), name) is getattr(module, name):
                return comment.replace("#:", "")
    return ""


def _directive(module: ModuleType, name: str, sources: dict[str, str], is_repeat: bool) -> str:
    value = getattr(module, name)
    options = "   :no-index:\n" if is_repeat else ""
    if inspect.isclass(value) and value.__module__.startswith("slowvid"):
        return f".. autoclass:: {name}\n{options}   :members:\n   :show-inheritance:\n"
    if inspect.isfunction(inspect.unwrap(value)):
        return f".. autofunction:: {name}\n{options}"
    comment = textwrap.indent(_comment_of(module, name, sources), "  ")
    return f".. py:data:: {name}\n{options}\n{comment}"


def reference() -> str:
    """Return Markdown with a section for each module that has an `__all__`."""
    sources = module_sources()
    public_names = sorted(name for name, source in sources.items() if "\n__all__ = " in source)
    # Some objects are exported by two modules, and Sphinx indexes each object only once.
    indexed: set[tuple[str, int]] = set()
    sections = []
    for module in map(importlib.import_module, public_names):
        directives = [f".. automodule:: {module.__name__}\n"]
        for name in module.__all__:
            identity = (name, id(getattr(module, name)))
            directives.append(_directive(module, name, sources, identity in indexed))
            indexed.add(identity)
        body = "\n".join(directives)
        sections.append(f"\n## {module.__name__}\n\n```{{eval-rst}}\n{body}```\n")
    return "".join(sections)
