"""Which differences between two configs matter: between machines, and across a resume."""

import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

from slowvid.config import CfgNode
from slowvid.config import fingerprint as keys
from slowvid.config.loading import users_keys
from slowvid.utils import distributed as du
from slowvid.utils.errors import UserError, some_of

logger = logging.getLogger(__name__)

# A change to one of these makes the saved weights, optimizers or place in the data meaningless.
_FIXED_KEYS = (
    *keys.MODEL_KEYS,
    *keys.TASK_KEYS,
    *keys.COLOUR_KEYS,
    *("RNG_SEED", "TRAIN.WORKFLOW", "TRAIN.MAX_SAMPLES", "SOLVER.OPTIMIZING_METHOD"),
    *(f"TRAIN.CHECKPOINT_{key}" for key in ("INFLATE", "STEM_TAPS", "IN_INIT")),
)
# Any other key is part of the experiment, so finished weights cannot stand for a change to it.
_NOT_OF_THE_EXPERIMENT = (
    *keys.VIEW_KEYS,
    *("TEST", "VAL", "METRICS", "HOOKS", "TOP_K", "TENSORBOARD", "DATA_LOADER"),
    *("LOG_PERIOD", "LOG_UNIT", "LOG_MODEL_INFO", "NUM_GPUS", "NUM_PROCS", "NUM_SHARDS"),
    *("DIST_BACKEND", "DIST_TIMEOUT", "FIND_UNUSED_PARAMETERS", "MODEL.ACT_CHECKPOINT"),
    "DIST_STRATEGY",
    *("COMPILE", "CHANNELS_LAST", "CUDNN_BENCHMARK", "DATA.SKIP_MISSING", "DATA.ALLOW_OVERLAP"),
    *(f"TRAIN.{name}_{part}" for name in ("CHECKPOINT", "VISUAL") for part in ("PERIOD", "UNIT")),
    *("TRAIN.EVAL_PERIOD", "TRAIN.EVAL_UNIT", "TRAIN.EVAL_START", "TRAIN.CHECKPOINT_MINUTES"),
    *("TRAIN.KEEP_LAST", "TRAIN.AUTO_RESUME", "TRAIN.PATIENCE"),
    *("TRAIN.THRESHOLD_BY", "TRAIN.THRESHOLD_TARGET"),
    "TRAIN.ALLOW_CHANGED_CODE",
    "TRAIN.BATCH_SIZE",  # The global batch is compared instead.
)
# An unfinished run may go on with new values of these. A change to any other option, such as the
# frames, the crop size or the augmentation, makes it another experiment.
_ADJUSTABLE = (
    *keys.FREE_KEYS,
    *("SOLVER", "BN", "PROJECTS", "DETERMINISTIC", "TRAIN.BEST_METRIC", "TRAIN.BEST_MODE"),
    *("TRAIN.MIXED_PRECISION", "TRAIN.AMP_DTYPE", "TRAIN.CHECKPOINT_CLEAR_NAME_PATTERN"),
    *("DATA.GROUP_COLUMN", "DATA.GROUP_PATTERN", "DATA.AUTO_GROUPS", "DATA.LABELS_FROM_FOLDERS"),
    *("LOCALISATION.NMS_SPREAD", "LOCALISATION.MAX_EVENTS", "LOCALISATION.TIOU_THRESHOLDS"),
    "LOCALISATION.THRESHOLD",
)
# Words in the names of further such options, which are about evaluation or permit something.
_ADJUSTABLE_WORDS = {"TEST", "VAL", "EVAL", "KNN", "ALLOW"}
_NOT_OF_THE_PREDICTIONS = (
    *keys.SPLIT_KEYS,  # The videos themselves are compared instead.
    *("TRAIN", "VAL", "SOLVER", "SETS", "METRICS", "HOOKS", "TENSORBOARD", "DATA_LOADER"),
    *("TEST.ENABLE", "TEST.SETS", "TEST.BATCH_SIZE", "TEST.ALLOW_SKIPPED", "DATA.ALLOW_OVERLAP"),
    *("LOG_PERIOD", "LOG_UNIT", "LOG_MODEL_INFO", "NUM_GPUS", "NUM_PROCS", "NUM_SHARDS"),
    *("DIST_BACKEND", "DIST_TIMEOUT", "DIST_STRATEGY", "FIND_UNUSED_PARAMETERS"),
)
_OF_THE_MACHINE = ("SHARD_ID", "INIT_METHOD", "NUM_WORKERS", "PIN_MEMORY", "PREFETCH_FACTOR")
_PLUGINS = ("PROJECTS", "METRICS", "HOOKS")


def check_same_on_all_ranks(cfg: CfgNode) -> None:
    first, *others = du.all_gather_unaligned(_portable(keys.config_values(cfg)))
    for rank, values in enumerate(others, 1):
        if found := [key for key, ours in values.items() if first.get(key, ours) != ours]:
            shard = rank // du.get_local_size()
            details = some_of(f"{key} is {values[key]!r}, not {first[key]!r}" for key in found)
            raise UserError(f"Shard {shard} has another config than shard 0: {details}.")


def check_resumable(path: str, saved: keys.Values, cfg: CfgNode, task_keys: Sequence[str]) -> None:
    """Refuse a change that makes the resume meaningless."""
    old, new = _portable(saved), _portable(keys.config_values(cfg))
    fixed = keys.select(new, [*_FIXED_KEYS, *task_keys], but=keys.FREE_KEYS)
    if refused := keys.describe_changes(old, fixed):
        raise cannot_resume(path, refused)


def check_changes_have_effect(
    path: str, saved: keys.Values, cfg: CfgNode, is_finished: bool
) -> None:
    """Refuse another experiment, or a change that no step would act on. Mention any other."""
    old, experiment = _portable(saved), _options_of_experiment(cfg)
    # A user's own options may belong to a metric or a hook. Those that shape the model are fixed.
    adjustable = [*_ADJUSTABLE, *users_keys(cfg)]
    fixed = {
        key: value
        for key, value in experiment.items()
        if not _is_under(key, adjustable)
        and _ADJUSTABLE_WORDS.isdisjoint(re.split(r"[._]", _without_set(key)))
    }
    if refused := keys.describe_changes(old, fixed):
        raise cannot_resume(path, refused)
    if is_finished and (idle := keys.describe_changes(old, experiment)):
        raise no_step_left(path, idle)
    if changes := keys.describe_changes(old, _portable(keys.config_values(cfg))):
        logger.warning(f"The config differs from the checkpoint's: {changes}.")


def changes_to_experiment(saved: keys.Values, cfg: CfgNode) -> str:
    """Describe the changed options that affect training, including those that a resume allows."""
    return keys.describe_changes(_portable(saved), _options_of_experiment(cfg))


def options_of_predictions(cfg: CfgNode) -> dict[str, Any]:
    """Return the options that may decide what given weights predict for given videos."""
    values = _portable(keys.config_values(cfg))
    return keys.select(values, values, but=_NOT_OF_THE_PREDICTIONS)


def cannot_resume(path: str, reason: str) -> UserError:
    return UserError(
        f"Cannot resume from {path}: {reason}. Undo that, or start a new run in another "
        "OUTPUT_DIR; TRAIN.CHECKPOINT_FILE_PATH can give it these weights."
    )


def no_step_left(path: str, changes: str) -> UserError:
    return UserError(
        f"The run in OUTPUT_DIR has finished, with {path}, so no step would act on this: "
        f"{changes}. For a new run, choose another OUTPUT_DIR. To train on, raise "
        "SOLVER.MAX_EPOCH, or TRAIN.PATIENCE if that ended it. To test these weights, set "
        "TRAIN.ENABLE False."
    )


def _options_of_experiment(cfg: CfgNode) -> dict[str, Any]:
    trained = {name for name, _ in cfg.TRAIN.WORKFLOW}
    other_sets = tuple(f"SETS.{name}." for name in cfg.SETS if name not in trained)
    return {
        key: value
        for key, value in _portable(keys.config_values(cfg)).items()
        if not key.startswith(other_sets) and not _is_under(key, _NOT_OF_THE_EXPERIMENT)
    }


def _is_under(key: str, sections: Sequence[str]) -> bool:
    return f"{_without_set(key)}.".startswith(tuple(f"{section}." for section in sections))


def _without_set(key: str) -> str:
    """Return the option that one under `SETS.NAME` overrides."""
    return key.split(".", 2)[-1] if key.startswith("SETS.") else key


def _portable(values: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out where files lie, and how they are loaded."""
    portable = {}
    for key, value in values.items():
        leaf = key.rpartition(".")[2]
        if leaf in _PLUGINS:
            portable[key] = [str(name).rpartition("/")[2] for name in value]
        elif leaf not in _OF_THE_MACHINE and not keys.is_path_option(key):
            portable[key] = value
    return portable
