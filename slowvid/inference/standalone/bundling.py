"""Writing an export's script: `script.py` with a copy of all the slowvid code that it uses.

So the script decodes, samples and merges events with the very code that `predict` runs. The few
functions that need torch or object storage are swapped for those in `replacements.py`.
"""

import ast
import functools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from slowvid.datasets.inputs.grey_frames import OPENCV_PACKAGE
from slowvid.datasets.inputs.reader import InputReader

#: The packages that the script may import, besides the standard library.
SCRIPT_PACKAGES = ("av", "numpy", "onnxruntime")

_SOURCE_ROOT = Path(__file__).parents[3]
_SCRIPT = "slowvid.inference.standalone.script"
_REPLACEMENTS = "slowvid.inference.standalone.replacements"
_NO_INPUTS = "slowvid.inference.standalone.no_inputs"
_NO_TELEMETRY = """import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime reads it when imported.
"""


def script_packages(inputs: InputReader | None) -> list[str]:
    """Return what must be installed to run the script of a model with these extra inputs."""
    # The script imports OpenCV inside a function, and only if an input calls that function.
    return [*SCRIPT_PACKAGES, *([OPENCV_PACKAGE] if inputs and inputs.needs_grey_frames else [])]


def script_text(model_file: str, inputs: InputReader | None = None) -> str:
    """Return the source code of the script for the export with this file name and these inputs."""
    bundle = _Bundle([_REPLACEMENTS] if inputs else [_REPLACEMENTS, _NO_INPUTS])
    bundle.collect(_SCRIPT, "main")
    docstring = f'"""{_parse(_SCRIPT).docstring}\n"""'
    docstring = docstring.replace(" ".join(SCRIPT_PACKAGES), " ".join(script_packages(inputs)))
    # Annotations are never evaluated, so they may name classes that were not copied.
    header = "\n".join([docstring, "", "from __future__ import annotations", ""])
    sections = ["\n".join([header, _NO_TELEMETRY, *sorted(bundle.imports - {"import os"})])]
    for name, source in bundle.sources():
        sections.append(f"MODEL_FILE = {model_file!a}" if name == "MODEL_FILE" else source)
    sections.append('if __name__ == "__main__":\n    main()\n')
    return "\n\n\n".join(sections)


class _Module(NamedTuple):
    """A parsed source file."""

    lines: list[str]
    docstring: str | None
    #: The top-level functions, classes and assignments, by the name that they define.
    definitions: dict[str, ast.stmt]
    #: For each imported name, the modules and names that it comes from. `import av` has no name.
    imports: dict[str, list[tuple[str, str]]]


@functools.cache
def _parse(module_name: str) -> _Module:
    path = _SOURCE_ROOT.joinpath(*module_name.split("."))
    text = (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text("utf-8")
    tree = ast.parse(text)
    module = _Module(text.splitlines(), ast.get_docstring(tree), {}, {})
    for node in tree.body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            module.definitions[node.name] = node
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                module.definitions.update(dict.fromkeys(_names_in(target), node))
        elif isinstance(node, ast.Import):
            for alias in node.names:
                name = alias.asname or alias.name.partition(".")[0]
                module.imports.setdefault(name, []).append((alias.name, ""))
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                module.imports[alias.asname or alias.name] = [(node.module or "", alias.name)]
    return module


class _Bundle:
    """The definitions that a function needs, directly or through other definitions.

    Of a class, only the methods are copied whose names are used, and none that calls torch.

    Args:
        replacements: The modules whose definitions take the place of others of the same name.
    """

    def __init__(self, replacements: list[str]) -> None:
        self._replaced_by = {
            name: module for module in replacements for name in _parse(module).definitions
        }
        self.imports: set[str] = set()
        self._used_attributes: set[str] = set()
        # Each definition with its name and its module's name, after the ones that it uses.
        self._definitions: dict[ast.stmt, tuple[str, str]] = {}
        self._visited: dict[str, ast.stmt] = {}

    def collect(self, module_name: str, name: str) -> None:
        """Find all that `name` needs. A method can need further methods, so this takes rounds."""
        num_attributes = -1
        while num_attributes < len(self._used_attributes):
            num_attributes = len(self._used_attributes)
            self._definitions, self._visited = {}, {}
            self._visit(module_name, name)

    def sources(self) -> Iterator[tuple[str, str]]:
        """Yield the name and the source code of each definition, in an order that runs."""
        for node, (name, module_name) in self._definitions.items():
            lines = _parse(module_name).lines
            left_out = {
                number
                for method in self._unused_methods(node)
                for number in _line_numbers(method, lines)
            }
            kept = [
                lines[number] for number in _line_numbers(node, lines) if number not in left_out
            ]
            yield name, "\n".join(kept).strip()

    def _visit(self, module_name: str, name: str) -> None:
        module = _parse(module_name)
        if name in module.definitions:
            self._add_definition(self._replaced_by.get(name, module_name), name)
        for origin, original_name in module.imports.get(name, ()):
            if origin.partition(".")[0] == "slowvid" and original_name == name:
                self._visit(origin, name)
            elif not self._add_import(origin, original_name, name):
                raise ImportError(f"An export's script cannot use {name}, as {module_name} does.")

    def _add_import(self, origin: str, original_name: str, name: str) -> bool:
        """Import `name` if the script may use its package, and return whether it may."""
        package = origin.partition(".")[0]
        if package not in SCRIPT_PACKAGES and package not in sys.stdlib_module_names:
            return False
        statement = f"from {origin} import" if original_name else "import"
        imported = original_name or origin
        alias = "" if imported.partition(".")[0] == name else f" as {name}"
        self.imports.add(f"{statement} {imported}{alias}")
        return True

    def _add_definition(self, module_name: str, name: str) -> None:
        node = _parse(module_name).definitions[name]
        if name in self._visited:
            if self._visited[name] is not node:
                raise ImportError(f"An export's script would define {name} twice. Rename one.")
            return
        self._visited[name] = node
        for part in _executed_nodes(node, skipped=self._unused_methods(node)):
            if isinstance(part, ast.Attribute):
                self._used_attributes.add(part.attr)
            elif isinstance(part, ast.Name):
                self._visit(module_name, part.id)
        # The names in annotations are imported where that is possible, for the sake of editors.
        for part in ast.walk(node):
            if isinstance(part, ast.Name):
                for origin, original_name in _parse(module_name).imports.get(part.id, ()):
                    self._add_import(origin, original_name, part.id)
        self._definitions.setdefault(node, (name, module_name))

    def _unused_methods(self, node: ast.stmt) -> list[ast.stmt]:
        unused: list[ast.stmt] = []
        for member in node.body if isinstance(node, ast.ClassDef) else ():
            if isinstance(member, ast.FunctionDef):
                is_used = member.name in self._used_attributes or member.name.startswith("__")
                if not is_used or "torch" in _names_in(member):
                    unused.append(member)
        return unused


def _executed_nodes(node: ast.AST, skipped: list[ast.stmt]) -> Iterator[ast.AST]:
    """Like `ast.walk`, but without annotations and without the `skipped` statements."""
    yield node
    annotations = (getattr(node, "annotation", None), getattr(node, "returns", None))
    for child in ast.iter_child_nodes(node):
        if child not in annotations and child not in skipped:
            yield from _executed_nodes(child, skipped)


def _names_in(node: ast.AST) -> set[str]:
    return {part.id for part in _executed_nodes(node, []) if isinstance(part, ast.Name)}


def _line_numbers(node: ast.stmt, lines: list[str]) -> range:
    """Return a statement's lines, from 0, with the decorators, comments and blank line above it."""
    first = min(part.lineno for part in [node, *getattr(node, "decorator_list", ())]) - 1
    while lines[first - 1].lstrip().startswith("#"):
        first -= 1
    if not lines[first - 1]:
        first -= 1
    return range(first, node.end_lineno or node.lineno)
