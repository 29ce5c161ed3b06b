"""Reading settings from YAML files and the command line, remembering where each came from."""

import importlib.resources
import itertools
import logging
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import yaml

from slowvid.config.output_folder import default_output_dir, shipped_name
from slowvid.utils.errors import UserError
from slowvid.utils.files import is_local, read_text

logger = logging.getLogger(__name__)

#: The most characters that a document's aliases may repeat. A value counts one more than its text.
MAX_REPEATED = 100_000
MAX_DEPTH = 32
MAX_KEY_LENGTH = 1000
#: The most `_BASE_` files that a config may draw on, each counted as often as it is named.
MAX_BASES = 100

_TAG = "tag:yaml.org,2002:"
# Web pages put no-break spaces in indents and after colons, where YAML takes them for text.
_KEY_AND_ITS_SPACES = re.compile(r"^[ \xa0]*(?:[\w.]+[ \xa0]*:[ \xa0]*)?", re.MULTILINE)
_TOO_DEEP = f"values are nested more than {MAX_DEPTH} deep"
# What the constructors raise for a value that does not fit its tag, too.
_UNREADABLE = (yaml.YAMLError, ValueError, LookupError, ArithmeticError)
# By a part of the parser's complaint.
_HINTS = {
    "'\\t'": " Indent with spaces, not tabs.",
    "'`'": " Remove the code fence.",
    "escape": " Put a Windows path in single quotes.",
    "mapping values": " Check the indents, and that a space follows each colon.",
}


class Setting(NamedTuple):
    key: str
    value: Any
    text: str  # The value as it was written.
    origin: str  # "file, line N" or "command line".
    folder: str = ""  # Of the file that it came from.


class _OverLimit(UserError):
    """YAML that would take unreasonable time or memory."""

    def __init__(self, node: yaml.Node, problem: str) -> None:
        super().__init__(f"line {node.start_mark.line + 1}: {problem}.")


class _Loader(yaml.SafeLoader):
    """Reads values as people mean them.

    YAML 1.1 takes 1e-4 for text, 010 for eight, and a class named `no` for False.
    """

    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise _OverLimit(parent, _TOO_DEEP)
        node = super().compose_node(parent, index)
        self.depth -= 1
        if parent is None and node is not None:
            _limit_aliases(node)
        return node


class _Dumper(yaml.SafeDumper):
    """Quotes the text that `_Loader` would take for a number."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


def _limit_aliases(root: yaml.Node) -> None:
    """Follow every alias, as reading will. Each level of them can multiply a document's size."""
    seen, repeated, stack = set(), 0, [(root, 1)]
    while stack:
        node, depth = stack.pop()
        is_scalar = isinstance(node, yaml.ScalarNode)
        if node in seen:
            repeated += 1 + is_scalar * len(node.value)
        seen.add(node)
        if repeated > MAX_REPEATED:
            raise _OverLimit(node, f"aliases repeat more than {MAX_REPEATED:,} characters")
        if depth > MAX_DEPTH:
            raise _OverLimit(node, _TOO_DEEP)
        if not is_scalar:
            is_mapping = isinstance(node, yaml.MappingNode)
            children = itertools.chain(*node.value) if is_mapping else node.value
            stack += [(child, depth + 1) for child in children]


def _construct_int(loader: _Loader, node: yaml.ScalarNode) -> int | str:
    text = loader.construct_scalar(node)
    return int(text) if re.fullmatch(r"[-+]?\d+(_\d+)*", text) else text


def _construct_bool(loader: _Loader, node: yaml.ScalarNode) -> bool | str:
    word = loader.construct_scalar(node).lower()
    return word == "true" if word in ("true", "false") else node.value


_NUMBER_FORMS = {"int": r"[-+]?\d+$", "float": r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?$"}
for _kind, _form in _NUMBER_FORMS.items():
    for _side in (_Loader, _Dumper):
        _side.add_implicit_resolver(f"{_TAG}{_kind}", re.compile(_form), "-+.0123456789")
_Loader.add_constructor(f"{_TAG}int", _construct_int)
_Loader.add_constructor(f"{_TAG}bool", _construct_bool)
for _kind in ("timestamp", "value"):
    _Loader.add_constructor(f"{_TAG}{_kind}", lambda loader, node: node.value)


def to_yaml(tree: Any) -> str:
    # Escaped if need be: YAML folds some Unicode line breaks when they are written as they are.
    text = yaml.dump(tree, Dumper=_Dumper, default_flow_style=None, allow_unicode=True)
    return text if parse_value(text) == tree else yaml.dump(tree, Dumper=_Dumper)


def parse_value(text: str) -> Any:
    """Read a YAML value; text that is not one stays text."""
    try:
        return yaml.load(text, _Loader)
    except (*_UNREADABLE, _OverLimit):
        return text


def find_config(path: str) -> str:
    """Return `path`, or the installed copy of a shipped config when run outside a checkout."""
    path = os.path.expanduser(path)
    if not is_local(path) or os.path.isfile(path):
        return path
    top, _, rest = path.partition("/")
    if top in ("configs", "projects"):
        shipped = str(importlib.resources.files(f"slowvid.{top}") / rest)
        if os.path.isfile(shipped):
            return shipped
    raise UserError(f"There is no config file {path}.")


def file_settings(path: str) -> list[Setting]:
    """Return a file's settings, after those of its `_BASE_` files. They include `OUTPUT_DIR`."""
    settings = _with_bases(path, [], itertools.count(1))
    if not any(setting.key == "OUTPUT_DIR" for setting in settings):
        folder = default_output_dir(path)
        settings.append(Setting("OUTPUT_DIR", folder, folder, f"{path}, line 1"))
    return settings


def _with_bases(path: str, including: Sequence[str], bases: Iterator[int]) -> list[Setting]:
    path = os.path.normpath(path) if is_local(path) else path
    if path in including:
        raise UserError(f"_BASE_ goes in a circle: {' -> '.join([*including, path])}.")
    settings = text_settings(read_text(path), path)
    if including and shipped_name(path):
        # A config that builds on a shipped one is another experiment, with a folder of its own.
        settings = [setting for setting in settings if setting.key != "OUTPUT_DIR"]
    inherited = []
    for setting in settings:
        if setting.key == "_BASE_":
            named = [] if setting.value is None else [setting.text]
            for base in setting.value if isinstance(setting.value, list) else named:
                if next(bases) > MAX_BASES:
                    raise UserError(
                        f"{[*including, path][0]} draws on more than {MAX_BASES} _BASE_ files, "
                        "counting each as often as it is named."
                    )
                inherited += _with_bases(_find_base(str(base), setting), [*including, path], bases)
    return inherited + [setting for setting in settings if setting.key != "_BASE_"]


def text_settings(text: str, path: str) -> list[Setting]:
    """Return the settings of one YAML document. `path` is for messages and relative paths."""
    try:
        loader = _Loader(_KEY_AND_ITS_SPACES.sub(lambda m: m[0].replace("\xa0", " "), text))
        root = loader.get_single_node()
        if not isinstance(root, yaml.MappingNode):
            raise UserError(f"{path} holds no settings. A config has lines such as `NUM_GPUS: 1`.")
        settings = list(_walk(loader, root, "", path))
    except _OverLimit as error:
        raise UserError(f"{path}, {error}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "".join(hint for part, hint in _HINTS.items() if part in str(error.problem))
        if error.context_mark and error.context_mark.line + 1 < line:
            hint += f" It starts at line {error.context_mark.line + 1}."
        raise UserError(f"{path}, line {line}: not valid YAML: {error.problem}.{hint}") from None
    except _UNREADABLE as error:
        raise UserError(f"{path} is not valid YAML: {error}") from None
    # Not an error, as several of PySlowFast's own files repeat a key.
    seen: dict[str, Setting] = {}
    for setting in settings:
        earlier, seen[setting.key] = seen.get(setting.key), setting
        if earlier and earlier.value != setting.value:
            logger.warning(
                f"{setting.origin}: {setting.key} is set again. {setting.text} replaces the "
                f"{earlier.text} at {earlier.origin}."
            )
    return settings


def override_settings(overrides: Sequence[Any]) -> list[Setting]:
    """Return the settings of a flat KEY VALUE list. Values may be text or Python values."""
    for key in overrides[::2]:
        if "=" in str(key):
            raise UserError(f"Write the override {key} as {str(key).replace('=', ' ', 1)}.")
    if len(overrides) % 2:
        raise UserError(
            f"Overrides come in KEY VALUE pairs, but there are {len(overrides)} words: "
            f"{' '.join(map(str, overrides))}. Put a value with spaces in quotes."
        )
    settings = []
    for key, value in zip(overrides[::2], overrides[1::2], strict=True):
        if isinstance(value, dict) and value:
            pairs = [item for name in value for item in (f"{key}.{name}", value[name])]
            settings += override_settings(pairs)
        else:
            settings.append(Setting(str(key), value, str(value), "command line"))
    return settings


def _walk(loader: _Loader, mapping: yaml.MappingNode, prefix: str, path: str) -> Iterator[Setting]:
    own = [pair for pair in mapping.value if pair[0].tag != f"{_TAG}merge"]
    if odd := next((name for name, _ in own if not isinstance(name, yaml.ScalarNode)), None):
        raise UserError(
            f"{path}, line {odd.start_mark.line + 1}: an option name must be plain text."
        )
    own_names = [name.value for name, _ in own]
    loader.flatten_mapping(mapping)
    merged = {
        name.value: (name, node) for name, node in mapping.value if name.value not in own_names
    }
    for name, node in [*merged.values(), *own]:
        key = f"{prefix}{name.value}"
        if len(key) > MAX_KEY_LENGTH:
            raise _OverLimit(name, f"an option name is longer than {MAX_KEY_LENGTH:,} characters")
        if isinstance(node, yaml.MappingNode) and node.value:
            yield from _walk(loader, node, f"{key}.", path)
            continue
        value = loader.construct_object(node, deep=True)
        text = node.value if isinstance(node, yaml.ScalarNode) else str(value)
        origin = f"{path}, line {name.start_mark.line + 1}"
        yield Setting(key, value, text, origin, os.path.dirname(path))


def _find_base(base: str, setting: Setting) -> str:
    base = os.path.expanduser(base)
    beside = os.path.join(setting.folder, base) if is_local(base) else base
    try:
        return beside if not is_local(beside) or os.path.isfile(beside) else find_config(base)
    except UserError:
        raise UserError(f"{setting.origin}: there is no _BASE_ file {beside}.") from None
