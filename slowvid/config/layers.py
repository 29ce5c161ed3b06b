"""Splitting a config's settings into layers, and telling who wrote a layer.

A layer is one source of settings: each `_BASE_` file, then the config file itself, then the
command line's overrides. A later layer overrides an earlier one.
"""

import itertools
from collections.abc import Iterable, Sequence

from slowvid.config.sources import Setting

# A config that slowvid or PySlowFast saved has over 300 options, a handwritten one under 100.
_OPTIONS_IN_A_SAVED_CONFIG = 250
# PySlowFast has no `_BASE_`, so each of its files sets all of these options.
_IN_EVERY_PYSLOWFAST_FILE = frozenset(
    (
        *("MODEL.ARCH", "MODEL.LOSS_FUNC", "DATA.INPUT_CHANNEL_NUM"),
        *("TEST.ENABLE", "TEST.DATASET", "RNG_SEED"),
    )
)


def split_into_layers(settings: Iterable[Setting]) -> list[list[Setting]]:
    """Group consecutive settings by their source.

    An override that repeats an earlier override begins a new layer, as it amends the command.
    """
    layers: list[list[Setting]] = []
    for file, group in itertools.groupby(settings, file_of):
        layers.append([])
        for setting in group:
            if not file and any(setting.key == earlier.key for earlier in layers[-1]):
                layers.append([])
            layers[-1].append(setting)
    return layers


def file_of(setting: Setting) -> str:
    """Return the file that a setting is from, or "" for an override."""
    return setting.origin.rpartition(", line ")[0]


def is_saved_config(layer: Sequence[Setting]) -> bool:
    """Tell whether a program wrote this layer, and listed every option in it."""
    return len(layer) >= _OPTIONS_IN_A_SAVED_CONFIG


def is_pyslowfast_config(layer: Sequence[Setting]) -> bool:
    """Tell whether this layer is one of PySlowFast's files, or an edited copy of one."""
    keys = {setting.key for setting in layer}
    return bool(file_of(layer[0])) and keys >= _IN_EVERY_PYSLOWFAST_FILE
