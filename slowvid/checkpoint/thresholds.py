"""Storing thresholds in a checkpoint, with the config options that they were chosen by."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from slowvid.checkpoint.files import read_checkpoint, write_checkpoint
from slowvid.checkpoint.identity import identity_of
from slowvid.config.fingerprint import VIEW_KEYS
from slowvid.config.implied_options import WITHOUT_THE_OPTION
from slowvid.config.schema import flatten
from slowvid.config.sources import parse_value, to_yaml

#: The options that say how thresholds are chosen.
RULE_KEYS = ("TRAIN.THRESHOLD_BY", "TRAIN.THRESHOLD_TARGET")
#: The options that turn scores into predictions.
DECISION_KEYS = (*RULE_KEYS, "MODEL.POSITIVE_CLASS", "MODEL.THRESHOLDS")
#: The options that decide the scores on which a threshold is chosen.
SCORED_VIEW_KEYS = tuple(key for key in VIEW_KEYS if key not in DECISION_KEYS)


def store_thresholds(
    path: str, thresholds: Sequence[Any], chosen_on: np.ndarray, options: Mapping[str, Any]
) -> None:
    """Write decision thresholds into a checkpoint, which keeps its `checkpoint_hash`.

    The file is not written if nothing changes.

    Args:
        path: The checkpoint.
        thresholds: [class name, threshold] pairs.
        chosen_on: The hashes of the validation videos that the thresholds were chosen on.
        options: Values to replace in the checkpoint's config, by dotted name.
    """
    content = read_checkpoint(path)
    # An option that an old checkpoint lacks has its implied value, or else counts as unset.
    saved = {**WITHOUT_THE_OPTION, **dict(flatten(parse_value(content["cfg"])))}
    changed = {
        key: value for key, value in options.items() if (saved.get(key) or None) != (value or None)
    }
    if not changed and content.get("thresholds", []) == list(thresholds):
        return
    update = {
        "identity": identity_of(path, content),
        "cfg": with_options(content["cfg"], changed),
        "thresholds": list(thresholds),
        "thresholds_chosen_on": torch.tensor(chosen_on),
        "needs_thresholds": False,
    }
    write_checkpoint(path, content | update)


def with_options(config_text: str, options: Mapping[str, Any]) -> str:
    """Return a checkpoint's config with these values, each by its `SECTION.NAME`."""
    tree = parse_value(config_text)
    for key, value in options.items():
        section, name = key.split(".")
        tree.setdefault(section, {})[name] = value
    return to_yaml(tree)
