"""Recording where each config value came from: a default, a file or the command line.

A checkpoint may fill in the options that nobody set, and error messages name the file and line of
an option. The records are kept in `vars(cfg)`, so that copies of a config have them and its YAML
does not.
"""

import os
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import Any, Literal, NamedTuple

from yacs.config import CfgNode

from slowvid.config.layers import (
    file_of,
    is_pyslowfast_config,
    is_saved_config,
    split_into_layers,
)
from slowvid.config.schema import flatten, get_key
from slowvid.config.sources import Setting, text_settings
from slowvid.runs.files import CONFIG_FILE, TEST_CONFIG_FILE
from slowvid.utils.files import is_file, read_text

#: "typed" is a value from the command line, or one that a program has set.
Origin = Literal["default", "file", "typed"]


class OptionOrigin(NamedTuple):
    """Where an option got its value."""

    #: "file, line N" or "command line".
    place: str
    #: The index of the layer that set the option (see `layers.py`). Later layers win.
    layer: int
    #: Whether the value replaces a value that was set earlier.
    is_override: bool
    #: Whether the layer is a config that a run saved, which lists every option.
    in_saved_config: bool
    #: Whether the layer is one of PySlowFast's config files, or an edited copy.
    in_pyslowfast_config: bool


class _Records(dict[str, Any]):
    """Immutable records by key. A copy of a config shares them, which makes copying fast."""

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Records":
        return _Records(self)


def record_project_keys(cfg: CfgNode, projects: Iterable[ModuleType]) -> None:
    """Record in `cfg` which options the modules of `PROJECTS` declare."""
    declared = (getattr(module, "CONFIG_DEFAULTS", {}) for module in projects)
    keys = frozenset(key for defaults in declared for key, _ in flatten(defaults))
    vars(cfg)["project_keys"] = keys


def project_keys(cfg: CfgNode) -> frozenset[str]:
    """Return the options that the modules in `PROJECTS` declare, also if slowvid has them too."""
    return vars(cfg).get("project_keys", frozenset())


def turns_on_builtin(cfg: CfgNode, key: str) -> bool:
    """Tell whether an option such as `WANDB.ENABLE` is set, and means slowvid's own feature.

    A project that declares an option of the same name has its own code for it.
    """
    return bool(get_key(cfg, key)) and key not in project_keys(cfg)


def record_origins(cfg: CfgNode, settings: Sequence[Setting]) -> None:
    """Record in `cfg` where each option came from. Later `settings` override earlier ones."""
    given = {setting.key: _origin(setting) for setting in settings}
    # Each value is recorded too, so that `origin_of` notices a later change.
    vars(cfg)["origins"] = _Records(
        {key: (given.get(key, "default"), repr(value)) for key, value in flatten(cfg)}
    )
    choices = _Records()
    for index, layer in enumerate(split_into_layers(settings)):
        in_saved_config = is_saved_config(layer)
        in_pyslowfast_config = is_pyslowfast_config(layer)
        for setting in layer:
            choices[setting.key] = OptionOrigin(
                place=setting.origin,
                layer=index,
                is_override=setting.key in choices,
                in_saved_config=in_saved_config,
                in_pyslowfast_config=in_pyslowfast_config,
            )
    vars(cfg)["choices"] = choices
    files = [file_of(setting) for setting in settings if file_of(setting)]
    vars(cfg)["config_file"] = os.path.basename(files[-1]) if files else ""


def config_file_name(cfg: CfgNode) -> str:
    """Return the name of the config file, or "" if there is none or a run saved it."""
    name = vars(cfg).get("config_file", "")
    return "" if name in (CONFIG_FILE, TEST_CONFIG_FILE) else name


def record_as_default(cfg: CfgNode, keys: Iterable[str]) -> None:
    """Mark options as defaults, because slowvid and not the user filled in their values."""
    origins = vars(cfg).setdefault("origins", {})
    origins.update({key: ("default", repr(get_key(cfg, key))) for key in keys})


def origin_of(cfg: CfgNode, key: str) -> Origin:
    """Return the kind of source of an option. A value changed since loading counts as "typed"."""
    origins: dict[str, Any] = vars(cfg).get("origins", {})
    origin, value = origins.get(key, ("typed", ""))
    return origin if value == repr(get_key(cfg, key)) else "typed"


def choice_of(cfg: CfgNode, key: str) -> OptionOrigin | None:
    """Return where the user set an option, or None if no file or override has set it."""
    return vars(cfg).get("choices", {}).get(key)


def is_on_command_line(cfg: CfgNode, key: str) -> bool:
    """Tell whether an option has its value from an override, and not from a file or a default."""
    choice = choice_of(cfg, key)
    return choice is not None and choice.place == "command line" and origin_of(cfg, key) == "typed"


def is_set_after(cfg: CfgNode, later_key: str, earlier_key: str) -> bool:
    """Tell whether both options are set, and the first in a later layer than the second."""
    later, earlier = choice_of(cfg, later_key), choice_of(cfg, earlier_key)
    return later is not None and earlier is not None and later.layer > earlier.layer


def is_from_stored_run(cfg: CfgNode, key: str) -> bool:
    """Tell whether an option's value is from a saved config, or that of the run in `OUTPUT_DIR`.

    Such a value is accepted even where a new run's is not, so that the run can be resumed.
    """
    choice = choice_of(cfg, key)
    if choice and choice.in_saved_config:
        return True
    stored = stored_run_values(cfg)
    return key in stored and stored[key] == get_key(cfg, key)


def is_task_of_stored_run(cfg: CfgNode) -> bool:
    """Tell whether `TASK_NAME` names the task that a stored run was trained with.

    A user's task may do what its parent class cannot, so the checks that it inherits from that
    class must not keep its run from opening.
    """
    return bool(cfg.TASK_NAME) and is_from_stored_run(cfg, "TASK_NAME")


def stored_run_values(cfg: CfgNode) -> dict[str, Any]:
    """Return the options of the run in `OUTPUT_DIR` by dotted key, or none if it holds no run."""
    path = os.path.join(os.path.expanduser(cfg.OUTPUT_DIR), CONFIG_FILE)
    settings = text_settings(read_text(path), path) if is_file(path) else []
    return {setting.key: setting.value for setting in settings}


def _origin(setting: Setting) -> Origin:
    """Return the kind of source of one setting."""
    # A test's saved config holds the overrides that it was given.
    file = os.path.basename(file_of(setting))
    return "file" if file not in ("", TEST_CONFIG_FILE) else "typed"
