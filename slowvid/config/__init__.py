"""Loading and reading configs, which are yacs nodes with PySlowFast's options.

Start at `load_config`. The options and their defaults are in `slowvid.config.defaults`.
"""

from yacs.config import CfgNode

from slowvid.config.defaults.heads import label_heads
from slowvid.config.defaults.models import are_whole, model_name
from slowvid.config.fingerprint import values_in
from slowvid.config.loading import (
    config_for_net,
    config_for_set,
    default_config,
    dump_config,
    load_config,
    with_classes,
    with_keys,
)
from slowvid.config.no_effect.table import CLIP_AND_MODEL_OPTIONS
from slowvid.config.schema import flatten, get_key, optional
from slowvid.config.tasks import task_name
from slowvid.utils.heads import LabelHead

__all__ = [
    "CLIP_AND_MODEL_OPTIONS",
    "CfgNode",
    "LabelHead",
    "are_whole",
    "config_for_net",
    "config_for_set",
    "default_config",
    "dump_config",
    "flatten",
    "get_key",
    "label_heads",
    "load_config",
    "model_name",
    "optional",
    "task_name",
    "values_in",
    "with_classes",
    "with_keys",
]
