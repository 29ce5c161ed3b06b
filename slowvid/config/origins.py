"""Who chose each value of a config, so that weights can fill in what nobody did."""

import os
from collections.abc import Iterable
from typing import Any, Literal

from yacs.config import CfgNode

from slowvid.config.schema import flatten, get_key
from slowvid.config.sources import Setting

Origin = Literal["default", "file", "typed"]

CONFIG_FILE = "resolved_config.yaml"
TEST_CONFIG_FILE = "resolved_test_config.yaml"


def record_origins(cfg: CfgNode, settings: Iterable[Setting]) -> None:
    """Note them beside the keys, where copies keep them and dumps do not."""
    given = {setting.key: _origin(setting) for setting in settings}
    vars(cfg)["origins"] = {k: (given.get(k, "default"), repr(v)) for k, v in flatten(cfg)}


def record_as_default(cfg: CfgNode, keys: Iterable[str]) -> None:
    """For values that slowvid has filled in."""
    origins = vars(cfg).setdefault("origins", {})
    origins.update({key: ("default", repr(get_key(cfg, key))) for key in keys})


def origin_of(cfg: CfgNode, key: str) -> Origin:
    """A value that a program has changed since loading counts as typed."""
    origins: dict[str, Any] = vars(cfg).get("origins", {})
    origin, value = origins.get(key, ("typed", ""))
    return origin if value == repr(get_key(cfg, key)) else "typed"


def _origin(setting: Setting) -> Origin:
    # A test's saved config holds the overrides that it was given.
    file = os.path.basename(setting.origin.rpartition(", line ")[0])
    return "file" if file not in ("", TEST_CONFIG_FILE) else "typed"
