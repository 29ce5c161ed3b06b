"""Reading settings from YAML files and the command line, remembering where each came from."""

import contextlib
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
# Besides YAMLError, PyYAML raises built-in errors for a value that does not fit its tag.
_PARSE_ERRORS = (yaml.YAMLError, ValueError, LookupError, ArithmeticError)
# Advice to add to a PyYAML error, by a piece of the error's text.
_HINTS = {
    "'\\t'": " Indent with spaces, not tabs.",
    "'`'": " Remove the code fence.",
    "escape": " Put a Windows path in single quotes.",
    "mapping values": " Check the indents, and that a space follows each colon.",
}


class Setting(NamedTuple):
    """One value for one option, as a file or an override gives it."""

    key: str  # Dotted, as in "SOLVER.BASE_LR".
    value: Any  # The value as it was parsed, before its conversion to the option's type.
    text: str  # The value as it was written.
    origin: str  # "file, line N" or "command line".
    folder: str = ""  # The folder of the setting's file, for relative paths.


class _YamlLimitError(UserError):
    """Raised for YAML that would take unreasonable time or memory to read."""

    def __init__(self, node: yaml.Node, problem: str) -> None:
        super().__init__(f"line {node.start_mark.line + 1}: {problem}.")


class _ConfigYamlLoader(yaml.SafeLoader):
    """A safe YAML loader that reads values as people mean them, and limits their size.

    Plain YAML 1.1 takes 1e-4 for text, 010 for eight, and a class named `no` for False.
    """

    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise _YamlLimitError(parent, _TOO_DEEP)
        node = super().compose_node(parent, index)
        self.depth -= 1
        if parent is None and node is not None:
            _limit_aliases(node)
        return node


class _LibyamlLoader(_ConfigYamlLoader):
    """The same loader with the same limits, but libyaml scans the text, several times as fast."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        parser = yaml.CBaseLoader(text)
        for method in ("check_event", "peek_event", "get_event"):
            setattr(self, method, getattr(parser, method))


class _ConfigYamlDumper(yaml.SafeDumper):
    """Quotes the text that `_ConfigYamlLoader` would take for a number."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


def _limit_aliases(root: yaml.Node) -> None:
    """Raise an error if the document would be too large or too deep with its aliases expanded.

    Each level of aliases can multiply a document's size.
    """
    seen = set()
    repeated_chars = 0
    stack = [(root, 1)]
    while stack:
        node, depth = stack.pop()
        if node in seen:
            repeated_chars += 1
            if isinstance(node, yaml.ScalarNode):
                repeated_chars += len(node.value)
        seen.add(node)
        if repeated_chars > MAX_REPEATED:
            raise _YamlLimitError(node, f"aliases repeat more than {MAX_REPEATED:,} characters")
        if depth > MAX_DEPTH:
            raise _YamlLimitError(node, _TOO_DEEP)
        if isinstance(node, yaml.MappingNode):
            for name_node, value_node in node.value:
                stack += [(name_node, depth + 1), (value_node, depth + 1)]
        elif isinstance(node, yaml.SequenceNode):
            stack += [(child, depth + 1) for child in node.value]


def _construct_int(loader: _ConfigYamlLoader, node: yaml.ScalarNode) -> int | str:
    """Read decimal digits as an integer. YAML's other forms, such as 0x10 or 1:30, stay text."""
    text = loader.construct_scalar(node)
    return int(text) if re.fullmatch(r"[-+]?\d+(_\d+)*", text) else text


def _construct_bool(loader: _ConfigYamlLoader, node: yaml.ScalarNode) -> bool | str:
    """Read "true" and "false" as bools. YAML's other words, such as "no" or "on", stay text."""
    word = loader.construct_scalar(node).lower()
    return word == "true" if word in ("true", "false") else node.value


_NUMBER_FORMS = {"int": r"[-+]?\d+$", "float": r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?$"}
for _kind, _form in _NUMBER_FORMS.items():
    for _yaml_class in (_ConfigYamlLoader, _ConfigYamlDumper):
        _yaml_class.add_implicit_resolver(f"{_TAG}{_kind}", re.compile(_form), "-+.0123456789")
_ConfigYamlLoader.add_constructor(f"{_TAG}int", _construct_int)
_ConfigYamlLoader.add_constructor(f"{_TAG}bool", _construct_bool)
# Dates, and a lone "=" (YAML's "value" tag), stay text.
for _kind in ("timestamp", "value"):
    _ConfigYamlLoader.add_constructor(f"{_TAG}{_kind}", lambda loader, node: node.value)


def _compose(text: str) -> tuple[_ConfigYamlLoader, yaml.Node | None]:
    """Parse a YAML document into its root node. The loader turns nodes into values."""
    loader: _ConfigYamlLoader
    if yaml.__with_libyaml__:
        # PyYAML's own parser says better what is wrong, so it raises the errors.
        with contextlib.suppress(yaml.YAMLError):
            loader = _LibyamlLoader(text)
            return loader, loader.get_single_node()
    loader = _ConfigYamlLoader(text)
    return loader, loader.get_single_node()


def to_yaml(tree: Any) -> str:
    """Return YAML text that `parse_value` reads back as `tree`."""
    text = yaml.dump(tree, Dumper=_ConfigYamlDumper, default_flow_style=None, allow_unicode=True)
    if parse_value(text) == tree:
        return text
    # YAML folds some Unicode line breaks unless they are escaped.
    return yaml.dump(tree, Dumper=_ConfigYamlDumper)


def parse_value(text: str) -> Any:
    """Parse `text` as a YAML value. Text that is not valid YAML is returned unchanged."""
    try:
        loader, root = _compose(text)
        return None if root is None else loader.construct_document(root)
    except (*_PARSE_ERRORS, _YamlLimitError):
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


def _with_bases(path: str, including: Sequence[str], base_counter: Iterator[int]) -> list[Setting]:
    """Return the settings of a file's `_BASE_` files, recursively, and then of the file itself.

    `including` is the chain of files that led to `path`. `base_counter` counts every base that
    the whole config reads.
    """
    path = os.path.normpath(path) if is_local(path) else path
    chain = [*including, path]
    if path in including:
        raise UserError(f"_BASE_ goes in a circle: {' -> '.join(chain)}.")
    settings = text_settings(read_text(path), path)
    if including and shipped_name(path):
        # A config that builds on a shipped config is a new experiment, and needs a new folder.
        settings = [setting for setting in settings if setting.key != "OUTPUT_DIR"]
    inherited = []
    for setting in settings:
        if setting.key != "_BASE_":
            continue
        for base in _base_names(setting):
            if next(base_counter) > MAX_BASES:
                raise UserError(
                    f"{chain[0]} draws on more than {MAX_BASES} _BASE_ files, "
                    "counting each as often as it is named."
                )
            inherited += _with_bases(_find_base(base, setting), chain, base_counter)
    return inherited + [setting for setting in settings if setting.key != "_BASE_"]


def _base_names(setting: Setting) -> list[str]:
    """Return the files that a `_BASE_` setting names: none, one or a list."""
    if setting.value is None:
        return []
    if isinstance(setting.value, list):
        return [str(name) for name in setting.value]
    return [setting.text]


def text_settings(text: str, path: str) -> list[Setting]:
    """Return the settings of one YAML document. `path` is for messages and relative paths."""
    text = _KEY_AND_ITS_SPACES.sub(lambda match: match[0].replace("\xa0", " "), text)
    try:
        loader, root = _compose(text)
        if not isinstance(root, yaml.MappingNode):
            raise UserError(f"{path} holds no settings. A config has lines such as `NUM_GPUS: 1`.")
        settings = list(_mapping_settings(loader, root, "", path))
    except _YamlLimitError as error:
        raise UserError(f"{path}, {error}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "".join(advice for part, advice in _HINTS.items() if part in str(error.problem))
        if error.context_mark and error.context_mark.line + 1 < line:
            hint += f" It starts at line {error.context_mark.line + 1}."
        raise UserError(f"{path}, line {line}: not valid YAML: {error.problem}.{hint}") from None
    except _PARSE_ERRORS as error:
        raise UserError(f"{path} is not valid YAML: {error}") from None
    # Repeating an option is not an error, because several of PySlowFast's files do so.
    seen: dict[str, Setting] = {}
    for setting in settings:
        earlier = seen.get(setting.key)
        seen[setting.key] = setting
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
            for name, inner_value in value.items():
                settings += override_settings([f"{key}.{name}", inner_value])
        else:
            settings.append(Setting(str(key), value, str(value), "command line"))
    return settings


def _mapping_settings(
    loader: _ConfigYamlLoader, mapping: yaml.MappingNode, prefix: str, path: str
) -> Iterator[Setting]:
    """Yield a setting for each leaf under a YAML mapping, whose keys start with `prefix`."""
    written = [(name, node) for name, node in mapping.value if name.tag != f"{_TAG}merge"]
    for name, _ in written:
        if not isinstance(name, yaml.ScalarNode):
            raise UserError(
                f"{path}, line {name.start_mark.line + 1}: an option name must be plain text."
            )
    written_names = [name.value for name, _ in written]
    # This expands YAML's merge keys (`<<: *anchor`). An entry that is written out wins over them.
    loader.flatten_mapping(mapping)
    merged = {
        name.value: (name, node) for name, node in mapping.value if name.value not in written_names
    }
    for name, node in [*merged.values(), *written]:
        key = f"{prefix}{name.value}"
        if len(key) > MAX_KEY_LENGTH:
            raise _YamlLimitError(
                name, f"an option name is longer than {MAX_KEY_LENGTH:,} characters"
            )
        if isinstance(node, yaml.MappingNode) and node.value:
            yield from _mapping_settings(loader, node, f"{key}.", path)
            continue
        value = loader.construct_object(node, deep=True)
        text = node.value if isinstance(node, yaml.ScalarNode) else str(value)
        origin = f"{path}, line {name.start_mark.line + 1}"
        yield Setting(key, value, text, origin, os.path.dirname(path))


def _find_base(base: str, setting: Setting) -> str:
    """Return a base's path, preferring a file beside the config whose `setting` names it."""
    base = os.path.expanduser(base)
    beside = os.path.join(setting.folder, base) if is_local(base) else base
    if not is_local(beside) or os.path.isfile(beside):
        return beside
    try:
        return find_config(base)
    except UserError:
        raise UserError(f"{setting.origin}: there is no _BASE_ file {beside}.") from None
