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

# Changing these options makes the saved weights, optimizers or position in the data meaningless.
_FIXED_KEYS = (
    *keys.MODEL_KEYS,
    *keys.TASK_KEYS,
    *keys.COLOUR_KEYS,
    *("RNG_SEED", "TRAIN.WORKFLOW", "TRAIN.MAX_SAMPLES", "TRAIN.SAMPLER"),
    *("SOLVER.OPTIMIZING_METHOD", "SOLVER.OPTIMIZER_ARGS", "DISTILL.TEACHER_REVISION"),
    *(f"TRAIN.CHECKPOINT_{key}" for key in ("INFLATE", "STEM_TAPS", "IN_INIT")),
)
# These options do not affect the trained weights. All other options define the experiment, so a
# finished run's weights do not reflect a change to them.
_NOT_OF_THE_EXPERIMENT = (
    *keys.VIEW_KEYS,
    *("TEST", "VAL", "METRICS", "HOOKS", "TOP_K", "TENSORBOARD", "DATA_LOADER"),
    "METRICS_BY",
    *("LOG_PERIOD", "LOG_UNIT", "LOG_MODEL_INFO", "NUM_GPUS", "NUM_PROCS", "NUM_SHARDS"),
    *("DIST_BACKEND", "DIST_TIMEOUT", "FIND_UNUSED_PARAMETERS", "MODEL.ACT_CHECKPOINT"),
    "DIST_STRATEGY",
    *("COMPILE", "CHANNELS_LAST", "CUDNN_BENCHMARK", "DATA.SKIP_MISSING", "DATA.ALLOW_OVERLAP"),
    *(f"TRAIN.{name}_{part}" for name in ("CHECKPOINT", "VISUAL") for part in ("PERIOD", "UNIT")),
    *("TRAIN.EVAL_PERIOD", "TRAIN.EVAL_UNIT", "TRAIN.EVAL_START", "TRAIN.CHECKPOINT_MINUTES"),
    *("TRAIN.KEEP_LAST", "TRAIN.AUTO_RESUME", "TRAIN.PATIENCE"),
    *("TRAIN.THRESHOLD_BY", "TRAIN.THRESHOLD_TARGET"),
    *("TRAIN.ALLOW_CHANGED_CODE", "TRAIN.DETECT_ANOMALY", "MLFLOW", "WANDB"),
    "TRAIN.BATCH_SIZE",  # The global batch is compared instead.
)
# An unfinished run may resume with new values of these options. A change to any other option, such
# as the frames, the crop size or the augmentation, makes the run another experiment.
_ADJUSTABLE = (
    *keys.FREE_KEYS,
    *("SOLVER", "BN", "PROJECTS", "DETERMINISTIC", "TRAIN.BEST_METRIC", "TRAIN.BEST_MODE"),
    *("TRAIN.MIXED_PRECISION", "TRAIN.AMP_DTYPE", "TRAIN.CHECKPOINT_CLEAR_NAME_PATTERN"),
    *("DATA.GROUP_COLUMN", "DATA.GROUP_PATTERN", "DATA.AUTO_GROUPS", "DATA.LABELS_FROM_FOLDERS"),
    # If these change the rows of a split, the comparison of the rows notices it.
    *("DATA.COLUMNS", "DATA.STRICT_TABLES", "DATA.ANNOTATION_FPS", "DATA.POINT_EVENT_SECONDS"),
    *("LOCALISATION.NMS_SPREAD", "LOCALISATION.MAX_EVENTS", "LOCALISATION.TIOU_THRESHOLDS"),
    "LOCALISATION.THRESHOLD",
)
# An option is also adjustable if its name has one of these words.
_ADJUSTABLE_WORDS = {"TEST", "VAL", "EVAL", "KNN", "ALLOW"}
# These options do not affect what a checkpoint predicts for a video.
_NOT_OF_THE_PREDICTIONS = (
    *keys.SPLIT_KEYS,  # The videos themselves are compared instead.
    *("TRAIN", "VAL", "SOLVER", "SETS", "METRICS", "HOOKS", "TENSORBOARD", "DATA_LOADER"),
    *("METRICS_BY", "DISTILL"),
    *("TEST.ENABLE", "TEST.SETS", "TEST.BATCH_SIZE", "TEST.ALLOW_SKIPPED", "DATA.ALLOW_OVERLAP"),
    *("LOG_PERIOD", "LOG_UNIT", "LOG_MODEL_INFO", "NUM_GPUS", "NUM_PROCS", "NUM_SHARDS"),
    *("DIST_BACKEND", "DIST_TIMEOUT", "DIST_STRATEGY", "FIND_UNUSED_PARAMETERS"),
    *("DEBUG_RUN", "MLFLOW", "WANDB"),
)
# These options may differ between machines.
_OF_THE_MACHINE = ("SHARD_ID", "INIT_METHOD", "NUM_WORKERS", "PIN_MEMORY", "PREFETCH_FACTOR")
_PLUGINS = ("PROJECTS", "METRICS", "HOOKS")


def check_same_on_all_ranks(cfg: CfgNode) -> None:
    """Raise an error if the machines' configs differ. All ranks must call this."""
    master, *other_ranks = du.all_gather_unaligned(_portable(keys.config_values(cfg)))
    for rank, values in enumerate(other_ranks, start=1):
        differences = [
            f"{key} is {value!r}, not {master[key]!r}"
            for key, value in values.items()
            if key in master and master[key] != value
        ]
        if differences:
            shard = rank // du.get_local_size()
            details = some_of(differences)
            raise UserError(f"Shard {shard} has another config than shard 0: {details}.")


def check_resumable(path: str, saved: keys.Values, cfg: CfgNode, task_keys: Sequence[str]) -> None:
    """Raise an error if `cfg` changes the model, the optimizer or the order of the data.

    Args:
        path: The checkpoint's path, for the message.
        saved: The config values in the checkpoint.
        cfg: The current config.
        task_keys: Further options that must not change.
    """
    old, new = _portable(saved), _portable(keys.config_values(cfg))
    fixed = keys.select(new, [*_FIXED_KEYS, *task_keys], but=keys.FREE_KEYS)
    if refused := keys.describe_changes(old, fixed):
        # A new run replaces a classifier for other classes, but other layers must fit as they are.
        model_options = keys.select(
            fixed,
            [*keys.MODEL_KEYS, "TASK_NAME", *task_keys],
            but=["MODEL.NUM_CLASSES", "MODEL.CLASS_NAMES"],
        )
        is_same_model = not keys.describe_changes(old, model_options)
        raise cannot_resume(path, refused, weights_fit=is_same_model)


def check_changes_have_effect(
    path: str, saved: keys.Values, cfg: CfgNode, is_finished: bool
) -> None:
    """Raise an error if `cfg` is another experiment, or changes how a finished run trains.

    Any other difference from the checkpoint's config, `saved`, is logged as a warning.
    """
    old, experiment = _portable(saved), _options_of_experiment(cfg)
    # A user's own options may belong to a metric or a hook. `check_resumable` covers the rest.
    adjustable = [*_ADJUSTABLE, *users_keys(cfg)]
    fixed = {
        key: value
        for key, value in experiment.items()
        if not _is_under(key, adjustable)
        and _ADJUSTABLE_WORDS.isdisjoint(re.split(r"[._]", _without_set(key)))
    }
    if refused := keys.describe_changes(old, fixed):
        raise cannot_resume(path, refused)
    training_changes = keys.describe_changes(old, experiment)
    if is_finished and training_changes:
        raise no_step_left(path, training_changes)
    if changes := keys.describe_changes(old, _portable(keys.config_values(cfg))):
        logger.warning(f"The config differs from the checkpoint's: {changes}.")


def changes_to_experiment(saved: keys.Values, cfg: CfgNode) -> str:
    """Describe the changed options that affect training, including those that a resume allows."""
    return keys.describe_changes(_portable(saved), _options_of_experiment(cfg))


def options_of_predictions(cfg: CfgNode) -> dict[str, Any]:
    """Return the options that may decide what given weights predict for given videos."""
    values = _portable(keys.config_values(cfg))
    return keys.select(values, values, but=_NOT_OF_THE_PREDICTIONS)


def cannot_resume(path: str, reason: str, weights_fit: bool = True) -> UserError:
    """Return the error for a refused resume. `weights_fit` says if a new run can start from it."""
    advice = "Undo that, or start a new run in another OUTPUT_DIR"
    if weights_fit:
        advice += "; TRAIN.CHECKPOINT_FILE_PATH can give it these weights"
    return UserError(f"Cannot resume from {path}: {reason}. {advice}.")


def no_step_left(path: str, changes: str) -> UserError:
    """Return the error for changing how a run trains after it has finished."""
    return UserError(
        f"The run in OUTPUT_DIR has finished, with {path}, so these changes have no effect: "
        f"{changes}. For a new run, choose another OUTPUT_DIR. To train on, raise "
        "SOLVER.MAX_EPOCH, or TRAIN.PATIENCE if that ended it. To test these weights, set "
        "TRAIN.ENABLE False."
    )


def _options_of_experiment(cfg: CfgNode) -> dict[str, Any]:
    """Return the options that affect the trained weights."""
    trained = {name for name, _ in cfg.TRAIN.WORKFLOW}
    other_sets = tuple(f"SETS.{name}." for name in cfg.SETS if name not in trained)
    return {
        key: value
        for key, value in _portable(keys.config_values(cfg)).items()
        if not key.startswith(other_sets) and not _is_under(key, _NOT_OF_THE_EXPERIMENT)
    }


def _is_under(key: str, sections: Sequence[str]) -> bool:
    """Tell whether an option is listed in `sections`, or belongs to a listed section."""
    option = _without_set(key)
    return any(option == section or option.startswith(f"{section}.") for section in sections)


def _without_set(key: str) -> str:
    """Strip the prefix `SETS.NAME.` from an option's name, if it has that prefix."""
    return key.split(".", 2)[-1] if key.startswith("SETS.") else key


def _portable(values: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out the options that may differ between machines: paths and data loader settings."""
    portable = {}
    for key, value in values.items():
        leaf = key.rpartition(".")[2]
        if leaf in _PLUGINS:
            portable[key] = [str(name).rpartition("/")[2] for name in value]
        elif leaf not in _OF_THE_MACHINE and not keys.is_path_option(key):
            portable[key] = value
    return portable
