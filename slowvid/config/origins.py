"""Who chose each value of a config, so that weights can fill in what nobody did."""

import os
from collections.abc import Iterable, Sequence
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
from slowvid.utils.files import is_file, read_text

Origin = Literal["default", "file", "typed"]

CONFIG_FILE = "resolved_config.yaml"
TEST_CONFIG_FILE = "resolved_test_config.yaml"


class OptionOrigin(NamedTuple):
    """Where an option got its value."""

    #: "file, line N" or "command line".
    place: str
    #: The number of its layer. Later layers override earlier ones.
    layer: int
    #: Whether it replaces a value that was set before it.
    is_override: bool
    in_saved_config: bool
    in_pyslowfast_config: bool


def record_origins(cfg: CfgNode, settings: Sequence[Setting]) -> None:
    """Note them beside the keys, where copies keep them and dumps do not."""
    given = {setting.key: _origin(setting) for setting in settings}
    vars(cfg)["origins"] = {k: (given.get(k, "default"), repr(v)) for k, v in flatten(cfg)}
    choices: dict[str, OptionOrigin] = {}
    for number, layer in enumerate(split_into_layers(settings)):
        kinds = is_saved_config(layer), is_pyslowfast_config(layer)
        for setting in layer:
            choices[setting.key] = OptionOrigin(
                setting.origin, number, setting.key in choices, *kinds
            )
    vars(cfg)["choices"] = choices
    files = [file_of(setting) for setting in settings if file_of(setting)]
    vars(cfg)["config_file"] = os.path.basename(files[-1]) if files else ""


def config_file_name(cfg: CfgNode) -> str:
    """Return the name of the config file, or "" if there is none or a run saved it."""
    name = vars(cfg).get("config_file", "")
    return "" if name in (CONFIG_FILE, TEST_CONFIG_FILE) else name


def record_as_default(cfg: CfgNode, keys: Iterable[str]) -> None:
    """For values that slowvid has filled in."""
    origins = vars(cfg).setdefault("origins", {})
    origins.update({key: ("default", repr(get_key(cfg, key))) for key in keys})


def origin_of(cfg: CfgNode, key: str) -> Origin:
    """A value that a program has changed since loading counts as typed."""
    origins: dict[str, Any] = vars(cfg).get("origins", {})
    origin, value = origins.get(key, ("typed", ""))
    return origin if value == repr(get_key(cfg, key)) else "typed"


def choice_of(cfg: CfgNode, key: str) -> OptionOrigin | None:
    """Return None for an option that no file or override has set."""
    return vars(cfg).get("choices", {}).get(key)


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


def stored_run_values(cfg: CfgNode) -> dict[str, Any]:
    """Return the options of the run in `OUTPUT_DIR` by dotted key, or none if it holds no run."""
    path = os.path.join(os.path.expanduser(cfg.OUTPUT_DIR), CONFIG_FILE)
    settings = text_settings(read_text(path), path) if is_file(path) else []
    return {setting.key: setting.value for setting in settings}


def _origin(setting: Setting) -> Origin:
    # A test's saved config holds the overrides that it was given.
    file = os.path.basename(file_of(setting))
    return "file" if file not in ("", TEST_CONFIG_FILE) else "typed"
