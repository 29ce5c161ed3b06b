"""Deciding which decision thresholds a job uses, and when a checkpoint stores them.

Thresholds are either fixed by `MODEL.THRESHOLDS`, or chosen on validation by a rule. The rule is
`TRAIN.THRESHOLD_BY` with `TRAIN.THRESHOLD_TARGET`, and `threshold_choice.py` applies it.
"""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

from slowvid.checkpoint.metadata import CheckpointMetadata
from slowvid.checkpoint.store import CheckpointStore
from slowvid.checkpoint.thresholds import (
    DECISION_KEYS,
    RULE_KEYS,
    SCORED_VIEW_KEYS,
    store_thresholds,
)
from slowvid.config import CfgNode, with_keys
from slowvid.config.defaults.models import class_names
from slowvid.config.fingerprint import Values, config_values, describe_changes, select
from slowvid.config.loading import with_derived_values
from slowvid.config.origins import origin_of, stored_run_values
from slowvid.engine.evaluation import Evaluation
from slowvid.engine.job.saved_splits import uses_splits_of_run
from slowvid.engine.job.sets import build_sets, check_same_lists
from slowvid.engine.job.tested_weights import WeightsToTest, find_weights_to_test
from slowvid.engine.job.threshold_choice import ThresholdChoice, choose_on_validation
from slowvid.meters.positive import is_positive_class_unknown, positive_label
from slowvid.models.precision import Precision
from slowvid.tasks.base import build_task, is_multi_label
from slowvid.utils import distributed as du
from slowvid.utils.errors import UserError, some_of
from slowvid.utils.files import absolute, is_file
from slowvid.utils.signals import StopRequest

logger = logging.getLogger(__name__)

_NO_RULE = {"TRAIN.THRESHOLD_BY": "", "TRAIN.THRESHOLD_TARGET": 0.0}


def check_before_training(cfg: CfgNode, start: CheckpointMetadata | None, is_resumed: bool) -> None:
    """Raise an error if the rule cannot work, or if a resumed run's config has lost its rule.

    Call this on every rank. `start` describes the checkpoint that is resumed or fine-tuned.
    """
    last_job: Values = {}
    if start and is_resumed:  # The config in the output folder is newer than the checkpoint's.
        last_job = du.on_master(lambda: stored_run_values(cfg)) or start.values
    inherited = start.values.get("MODEL.THRESHOLDS") if start and not is_resumed else None
    if cfg.TRAIN.THRESHOLD_BY:
        _require_positive_class(cfg, earlier_options=last_job)
        _check_positive_class_is_current(cfg, last_job)
    elif forgotten := _forgotten_options(cfg, last_job):
        raise UserError(
            f"The run in OUTPUT_DIR has {forgotten}, but this config says nothing of thresholds. "
            "To keep them, set that again. To remove them, set TRAIN.THRESHOLD_BY ''."
        )
    elif inherited and not cfg.MODEL.THRESHOLDS:
        logger.warning(
            f"The thresholds of the starting weights ({_describe(inherited)}) do not hold after "
            "training, so this run has none. To choose new ones, set TRAIN.THRESHOLD_BY."
        )


def store_after_training(
    cfg: CfgNode, stop: StopRequest, validation: Evaluation, precision: Precision
) -> None:
    """Choose thresholds for the run's best or newest checkpoint, and store them in that file.

    Call this on every rank.
    """
    cfg = with_keys(cfg, {"TEST.CHECKPOINT_FILE_PATH": ""})
    tested = find_weights_to_test(cfg)
    choice = choose_on_validation(cfg, validation.name, validation.dataset, tested, precision, stop)
    _store_choice(cfg, tested.weights.metadata, choice)


def store_without_rule(cfg: CfgNode) -> None:
    """Make a resumed run's best or newest checkpoint predict as the config now says.

    The config has no rule, so any thresholds that an earlier job chose are removed.
    """
    found = CheckpointStore(cfg.OUTPUT_DIR, cfg.TASK).to_score()
    if found is None:
        return
    path, checkpoint = found
    if "format_version" not in checkpoint:
        return  # PySlowFast wrote the file.
    options = select(config_values(cfg), (*DECISION_KEYS, "TEST.DTYPE"))
    store_thresholds(path, [], ThresholdChoice().videos, options)
    if removed := checkpoint.get("thresholds"):
        logger.warning(f"{path} no longer has its chosen thresholds ({_describe(removed)}).")


def for_test(
    cfg: CfgNode, tested: WeightsToTest, precision: Precision, stop: StopRequest
) -> tuple[CfgNode, WeightsToTest]:
    """Give a test of an existing checkpoint the thresholds that its config asks for.

    Call this on every rank. `cfg` comes from `CheckpointMetadata.for_scoring`, so it has the
    checkpoint's thresholds unless the user has set others.

    Returns:
        The config with the thresholds to use, and `tested` with the videos that chose them.
    """
    metadata = tested.weights.metadata

    # The user has fixed the thresholds, or has turned them off.
    fixed = _thresholds_fixed_by_user(cfg, metadata)
    if fixed is not None:
        cfg = with_derived_values(cfg, {**_NO_RULE, "MODEL.THRESHOLDS": fixed}, metadata.title)
        if fixed != metadata.thresholds:
            tested = _with_choosing_videos(tested, ThresholdChoice())
        return cfg, tested

    # The checkpoint's run had a rule, but did not choose thresholds for this file.
    if metadata.needs_thresholds and not cfg.TRAIN.THRESHOLD_BY:
        cfg = with_derived_values(cfg, select(metadata.values, RULE_KEYS), metadata.title)

    # Without a rule, or with the same rule and views as before, the stored thresholds hold.
    if not cfg.TRAIN.THRESHOLD_BY:
        metadata.require_thresholds(cfg)
        return cfg, tested
    options = config_values(cfg)
    is_same_rule = bool(metadata.thresholds) and _rule_in(metadata.values) == _rule_in(options)
    if is_same_rule and not describe_changes(metadata.values, select(options, SCORED_VIEW_KEYS)):
        return cfg, tested

    # Choose anew. Trying other views, or testing another run's model, must not change what
    # `predict` does, so in those cases the checkpoint is left as it is.
    cfg, choice = _choose_without_training(cfg, tested, precision, stop)
    new_options: dict[str, Any] = {"MODEL.THRESHOLDS": choice.pairs}
    is_of_this_run = metadata.run == absolute(cfg.OUTPUT_DIR) and "TASK_NAME" in metadata.values
    should_store = metadata.needs_thresholds or (is_of_this_run and not is_same_rule)
    if du.on_master(lambda: should_store and is_file(metadata.path)):
        _store_choice(cfg, metadata, choice)
    else:
        new_options |= _NO_RULE
        logger.info(
            f"Decision thresholds of this test, {_describe_choice(cfg, choice)}. The test's config "
            f"keeps them as MODEL.THRESHOLDS, and {metadata.title} is not changed."
        )
    return with_derived_values(cfg, new_options, metadata.title), _with_choosing_videos(
        tested, choice
    )


def _thresholds_fixed_by_user(cfg: CfgNode, metadata: CheckpointMetadata) -> list[Any] | None:
    """Return the user's `MODEL.THRESHOLDS`, [] if an override turns thresholds off, or None."""
    is_rule_overridden = origin_of(cfg, "TRAIN.THRESHOLD_BY") == "typed"
    overrides_with_a_rule = is_rule_overridden and bool(cfg.TRAIN.THRESHOLD_BY)
    thresholds_origin = origin_of(cfg, "MODEL.THRESHOLDS")
    if thresholds_origin != "default" and cfg.MODEL.THRESHOLDS:
        # A test's saved config has both the rule and the rule's result, which is no conflict.
        if overrides_with_a_rule and metadata.thresholds != cfg.MODEL.THRESHOLDS:
            raise UserError("Set TRAIN.THRESHOLD_BY or MODEL.THRESHOLDS, not both.")
        return cfg.MODEL.THRESHOLDS
    if overrides_with_a_rule:
        return None
    has_empty_override = is_rule_overridden or thresholds_origin == "typed"
    return [] if has_empty_override else None


def _choose_without_training(
    cfg: CfgNode, tested: WeightsToTest, precision: Precision, stop: StopRequest
) -> tuple[CfgNode, ThresholdChoice]:
    """Return the config, with the validation set's classes if it had none, and the thresholds."""
    metadata = tested.weights.metadata
    try:
        cfg, datasets = build_sets(cfg, "val", uses_splits_of_run(metadata, cfg))
    except UserError as error:
        raise UserError(
            f"TRAIN.THRESHOLD_BY {cfg.TRAIN.THRESHOLD_BY} needs validation videos. Provide them, "
            f"or give the thresholds as MODEL.THRESHOLDS. Reading them failed: {error}"
        ) from None
    check_same_lists("val", datasets)
    if metadata.thresholds and _lacks_positive_class(cfg):
        # A checkpoint of an earlier release names its positive class only in its threshold.
        positive_class = metadata.thresholds[0][0]
        cfg = with_derived_values(cfg, {"MODEL.POSITIVE_CLASS": positive_class}, metadata.title)
    _require_positive_class(cfg, earlier_options=metadata.values)
    set_name, dataset = next(iter(datasets.items()))
    return cfg, choose_on_validation(cfg, set_name, dataset, tested, precision, stop)


def _require_positive_class(cfg: CfgNode, earlier_options: Values) -> None:
    """Raise an error if a binary classifier gets a new rule but has no positive class.

    `earlier_options` is the config that the run or the checkpoint had before this job.
    """
    if not _lacks_positive_class(cfg):
        return
    first, second = cfg.MODEL.CLASS_NAMES
    if _rule_in(earlier_options) != _rule_in(config_values(cfg)):
        raise UserError(
            f"TRAIN.THRESHOLD_BY {cfg.TRAIN.THRESHOLD_BY} needs to know which class is to be "
            f"detected. Set MODEL.POSITIVE_CLASS to {first} or {second}."
        )
    # Only a run of an earlier release can have had a rule without a positive class. It used the
    # second class, and keeps doing so.
    logger.warning(
        f"This run chooses its threshold for {second}. If {first} is the class to detect, set "
        "MODEL.POSITIVE_CLASS."
    )


def _check_positive_class_is_current(cfg: CfgNode, last_job: Values) -> None:
    """Raise an error if an unset positive class would undo the choice of the run's last job.

    An unset class is filled in from the newest checkpoint, which may be older than that job.
    """
    last_class = last_job.get("MODEL.POSITIVE_CLASS")
    is_unset = origin_of(cfg, "MODEL.POSITIVE_CLASS") == "default"
    has_same_classes = last_job.get("MODEL.CLASS_NAMES") == cfg.MODEL.CLASS_NAMES
    if not (last_class and is_unset and has_same_classes):
        return
    names = class_names(cfg)
    if positive_label(str(last_class), names) != positive_label(cfg.MODEL.POSITIVE_CLASS, names):
        raise UserError(
            f"The run in OUTPUT_DIR last had MODEL.POSITIVE_CLASS {last_class}, but this config "
            "leaves it unset. Set it again."
        )


def _lacks_positive_class(cfg: CfgNode) -> bool:
    """Return whether the model is a binary classifier whose positive class is unknown.

    It raises an error for a task to which thresholds do not apply.
    """
    if not cfg.MODEL.CLASS_NAMES:
        raise UserError("TRAIN.THRESHOLD_BY needs a data set with classes. Leave it unset.")
    return not is_multi_label(build_task(cfg)) and is_positive_class_unknown(cfg)


def _rule_in(options: Values) -> list[Any]:
    """Return a config's rule and positive class for comparison, with None for an empty option."""
    return [options.get(key) or None for key in (*RULE_KEYS, "MODEL.POSITIVE_CLASS")]


def _forgotten_options(cfg: CfgNode, last_job: Values) -> str:
    """Return the last job's threshold options as text, if this config sets none of them."""
    keys = (*RULE_KEYS, "MODEL.THRESHOLDS")
    if any(origin_of(cfg, key) != "default" for key in keys):
        return ""
    return " ".join(f"{key} {last_job[key]}" for key in keys if last_job.get(key))


def _store_choice(cfg: CfgNode, metadata: CheckpointMetadata, choice: ThresholdChoice) -> None:
    options = select(config_values(cfg), (*DECISION_KEYS, *SCORED_VIEW_KEYS, "TEST.DTYPE"))
    options["MODEL.THRESHOLDS"] = []  # Chosen thresholds replace any that the config had fixed.
    du.on_master(lambda: store_thresholds(metadata.path, choice.pairs, choice.videos, options))
    logger.info(f"Decision thresholds stored in {metadata.path}, {_describe_choice(cfg, choice)}.")


def _with_choosing_videos(tested: WeightsToTest, choice: ThresholdChoice) -> WeightsToTest:
    """Record which videos chose the thresholds, so that the test can report any overlap."""
    metadata = tested.weights.metadata
    seen = dataclasses.replace(metadata.seen, chose_thresholds=choice.videos)
    metadata = dataclasses.replace(metadata, seen=seen)
    return tested._replace(weights=tested.weights._replace(metadata=metadata))


def _describe_choice(cfg: CfgNode, choice: ThresholdChoice) -> str:
    rule = f"TRAIN.THRESHOLD_BY {cfg.TRAIN.THRESHOLD_BY}"
    return f"chosen on validation by {rule}: {_describe(choice.pairs)}"


def _describe(pairs: Sequence[Sequence[Any]]) -> str:
    return some_of(f"{name} >= {threshold:.4g}" for name, threshold in pairs)
