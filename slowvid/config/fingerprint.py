"""The config options that a checkpoint depends on: those that define its model and its input.

Loading or resuming a checkpoint compares these options with the current config. The functions here
work on flat dicts that map dotted keys, such as "DATA.MEAN", to values.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from yacs.config import CfgNode

from slowvid.config.defaults import inputs, models, mvit
from slowvid.config.schema import OPTIMIZER_ARGS, flatten, named_block, plain
from slowvid.config.sources import text_settings
from slowvid.utils.errors import some_of, without_secrets

#: The sections that define the network.
MODEL_KEYS = tuple(
    sorted(
        {*models.CONFIG_DEFAULTS, *mvit.CONFIG_DEFAULTS, *inputs.CONFIG_DEFAULTS} - {"DATA", "BN"}
    )
)
#: The options that say what the network predicts.
TASK_KEYS = ("TASK_NAME", "DATA.MULTI_LABEL", "DATA.TARGET_COLUMNS", "DATA.LABEL_COLUMNS")
#: The normalisation and order of the colour channels.
COLOUR_KEYS = ("DATA.MEAN", "DATA.STD", "DATA.REVERSE_INPUT_CHANNEL", "AVA.BGR")
#: The options that turn a video into the network's input.
INPUT_KEYS = (
    *COLOUR_KEYS,
    *("DATA.NUM_FRAMES", "DATA.SAMPLING_RATE", "DATA.TARGET_FPS", "DATA.INPUT_CHANNEL_NUM"),
    *("DATA.TRAIN_CROP_SIZE", "DATA.DECODING_SHORT_SIZE", "DATA.TRAIN_JITTER_SCALES"),
    *("DATA.TRAIN_JITTER_SCALES_RELATIVE", "DATA.TRAIN_JITTER_ASPECT_RELATIVE"),
    *("DATA.TRAIN_JITTER_MOTION_SHIFT", "DATA.INTERPOLATION", "DATA.KEEP_ASPECT"),
    *("DATA.CROP_ROUNDING", "DATA.WHOLE_PICTURE", "DATA.BRIGHTEN", "DATA.AS_DISPLAYED"),
)
#: How a test samples a video and reports its scores. Training does not fix these options.
VIEW_KEYS = (
    *("DATA.TEST_CROP_SIZE", "DATA.USE_OFFSET_SAMPLING", "DATA.ENSEMBLE_METHOD"),
    *("TEST.NUM_ENSEMBLE_VIEWS", "TEST.NUM_SPATIAL_CROPS", "MODEL.POSITIVE_CLASS"),
    *("MODEL.THRESHOLDS", "TEST.SINGLE_CLIP", "TEST.SINGLE_CROP"),
)
#: The options of an automatic train, validation and test split.
SPLIT_KEYS = ("DATA.SPLIT_SEED", "DATA.VAL_FRACTION", "DATA.TEST_FRACTION")
#: Model options that have no effect on the network's output in eval mode, and so may change.
FREE_KEYS = (
    "MODEL.ACT_CHECKPOINT",
    "MODEL.DROPOUT_RATE",
    "MODEL.POSITIVE_CLASS",
    "MODEL.THRESHOLDS",
)
# An option with one of these words in its name holds a path.
_PATH_WORDS = {"PATH", "DIR", "FILE", "LIST"}
# Options that hold names of classes or columns, which may look like URLs.
_IDENTIFIERS = {
    *("CLASS_NAMES", "POSITIVE_CLASS", "THRESHOLDS", "PROMPTS", "PROMPT_TEMPLATE"),
    *("TARGET_COLUMNS", "LABEL_COLUMNS", "GROUP_COLUMN", "GROUP_PATTERN"),
}

#: A config's values by dotted key.
Values = Mapping[str, Any]


def config_values(cfg: CfgNode) -> dict[str, Any]:
    """Return a config's values by dotted key, as they are stored: without secrets in URLs."""
    return dict(flatten(shareable(plain(cfg))))


def values_in(text: str, path: str) -> dict[str, Any]:
    """Read a stored config as plain data, without checking it or importing what it names.

    Args:
        text: The config's YAML, such as the content of a `resolved_config.yaml`.
        path: Where the text came from, for error messages.

    Returns:
        The values by dotted key, such as "SOLVER.BASE_LR", without secrets in URLs.

    Raises:
        UserError: The text is not a YAML mapping.
    """
    return shareable({setting.key: setting.value for setting in text_settings(text, path)})


def shareable(value: Any) -> Any:
    """Return a copy without the secrets of URLs. Names of classes and columns stay as they are."""
    if isinstance(value, dict):
        cleaned = {}
        for key, item in value.items():
            holds_names = str(key).rpartition(".")[2] in _IDENTIFIERS
            cleaned[key] = item if holds_names else shareable(item)
        return cleaned
    if isinstance(value, list):
        return [shareable(item) for item in value]
    return without_secrets(value) if isinstance(value, str) else value


def fingerprint(values: Values, own_keys: Sequence[str] = ()) -> dict[str, Any]:
    """Return the values that determine a checkpoint's output for a clip.

    `own_keys` lists the options of a user's or a project's code that also define the model.
    """
    return select(values, (*MODEL_KEYS, *TASK_KEYS, *INPUT_KEYS, *own_keys), but=FREE_KEYS)


def select(values: Values, keys: Iterable[str], but: Iterable[str] = ()) -> dict[str, Any]:
    """Return the values of the options or sections in `keys`, except those in `but`.

    Paths are always left out, because moving a file does not change a model.
    """
    # With a final dot, "DATA." matches "DATA.MEAN." but not "DATA_LOADER.TIMEOUT.".
    wanted = tuple(f"{key}." for key in keys)
    unwanted = tuple(f"{key}." for key in but)
    return {
        key: value
        for key, value in values.items()
        if f"{key}.".startswith(wanted)
        and not f"{key}.".startswith(unwanted)
        and not is_path_option(key)
    }


def is_path_option(key: str) -> bool:
    """Tell whether an option says where a file or folder is."""
    if key in ("MODEL.BACKBONE", "DISTILL.TEACHER"):
        return True  # The option that ends in _REVISION identifies the model, wherever it is.
    words = key.rpartition(".")[2].split("_")
    return any(word in _PATH_WORDS for word in words)


def describe_changes(old: Values, new: Values) -> str:
    """Return a short text that lists the options whose values differ, or "" if none does.

    An option that only one side has, such as an option of a later release, is not a change.
    """
    old, new = _with_whole_optimizer_args(old), _with_whole_optimizer_args(new)
    return some_of(
        f"{key} was {str(old[key])[:80]} and is {str(value)[:80]}"
        for key, value in new.items()
        if key in old and old[key] != value
    )


def _with_whole_optimizer_args(values: Values) -> dict[str, Any]:
    """Merge an optimizer's arguments into one value, so that adding or removing one is a change."""
    merged: dict[str, Any] = {}
    for key, value in values.items():
        section, _, name = key.rpartition(".")
        if named_block(section)[1] == OPTIMIZER_ARGS:
            merged[section] = {**merged.get(section, {}), name: value}
        else:
            merged[key] = value
    return merged
