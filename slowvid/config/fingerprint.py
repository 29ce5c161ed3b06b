"""The keys that are true of a set of weights: those that shape its model, and its input."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from yacs.config import CfgNode

from slowvid.config.defaults import models, mvit
from slowvid.config.schema import flatten, plain
from slowvid.config.sources import text_settings
from slowvid.utils.errors import some_of, without_secrets

MODEL_KEYS = tuple(sorted({*models.CONFIG_DEFAULTS, *mvit.CONFIG_DEFAULTS} - {"DATA", "BN"}))
TASK_KEYS = ("TASK_NAME", "DATA.MULTI_LABEL", "DATA.TARGET_COLUMNS")
COLOUR_KEYS = ("DATA.MEAN", "DATA.STD", "DATA.REVERSE_INPUT_CHANNEL", "AVA.BGR")
INPUT_KEYS = (
    *COLOUR_KEYS,
    *("DATA.NUM_FRAMES", "DATA.SAMPLING_RATE", "DATA.TARGET_FPS", "DATA.INPUT_CHANNEL_NUM"),
    *("DATA.TRAIN_CROP_SIZE", "DATA.DECODING_SHORT_SIZE", "DATA.TRAIN_JITTER_SCALES"),
    *("DATA.TRAIN_JITTER_SCALES_RELATIVE", "DATA.TRAIN_JITTER_ASPECT_RELATIVE"),
    *("DATA.TRAIN_JITTER_MOTION_SHIFT", "DATA.INTERPOLATION", "DATA.KEEP_ASPECT"),
    "DATA.CROP_ROUNDING",
)
#: How a test looks at a video and reports on it, which training does not decide.
VIEW_KEYS = (
    *("DATA.TEST_CROP_SIZE", "DATA.USE_OFFSET_SAMPLING", "DATA.ENSEMBLE_METHOD"),
    *("TEST.NUM_ENSEMBLE_VIEWS", "TEST.NUM_SPATIAL_CROPS", "MODEL.POSITIVE_CLASS"),
    *("MODEL.THRESHOLDS", "TEST.SINGLE_CLIP", "TEST.SINGLE_CROP"),
)
SPLIT_KEYS = ("DATA.SPLIT_SEED", "DATA.VAL_FRACTION", "DATA.TEST_FRACTION")
#: They change nothing about a network's function at evaluation.
FREE_KEYS = (
    "MODEL.ACT_CHECKPOINT",
    "MODEL.DROPOUT_RATE",
    "MODEL.POSITIVE_CLASS",
    "MODEL.THRESHOLDS",
)
_PLACES = {"PATH", "DIR", "FILE", "LIST"}  # Words in the keys that say where something lies.
# Options that hold the user's own names, which may look like URLs.
_IDENTIFIERS = {
    *("CLASS_NAMES", "POSITIVE_CLASS", "THRESHOLDS", "PROMPTS", "PROMPT_TEMPLATE"),
    *("TARGET_COLUMNS", "GROUP_COLUMN", "GROUP_PATTERN"),
}

Values = Mapping[str, Any]


def config_values(cfg: CfgNode) -> dict[str, Any]:
    """Return the values by dotted key, as they are stored."""
    return dict(flatten(shareable(plain(cfg))))


def values_in(text: str, path: str) -> dict[str, Any]:
    """Return those of a stored config, read as data."""
    return shareable({setting.key: setting.value for setting in text_settings(text, path)})


def shareable(value: Any) -> Any:
    """Return a copy without the secrets of URLs. Names of classes and columns stay as they are."""
    if isinstance(value, dict):
        return {
            key: item if str(key).rpartition(".")[2] in _IDENTIFIERS else shareable(item)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [shareable(item) for item in value]
    return without_secrets(value) if isinstance(value, str) else value


def fingerprint(values: Values, own_keys: Sequence[str] = ()) -> dict[str, Any]:
    """Return the values that decide what weights make of a clip. `own_keys` are a project's."""
    return select(values, (*MODEL_KEYS, *TASK_KEYS, *INPUT_KEYS, *own_keys), but=FREE_KEYS)


def select(values: Values, keys: Iterable[str], but: Iterable[str] = ()) -> dict[str, Any]:
    """Return the values under these keys or sections. Where files lie is no fact of weights."""
    wanted, unwanted = (tuple(f"{key}." for key in group) for group in (keys, but))
    return {
        key: value
        for key, value in values.items()
        if f"{key}.".startswith(wanted)
        and not f"{key}.".startswith(unwanted)
        and not is_path_option(key)
    }


def is_path_option(key: str) -> bool:
    # MODEL.BACKBONE_REVISION says which weights a backbone has, wherever they lie.
    return key == "MODEL.BACKBONE" or not _PLACES.isdisjoint(key.rpartition(".")[2].split("_"))


def describe_changes(old: Values, new: Values) -> str:
    """A key that one side lacks, such as one of a later release, is no change."""
    return some_of(
        f"{key} was {str(old[key])[:80]} and is {str(value)[:80]}"
        for key, value in new.items()
        if old.get(key, value) != value
    )
