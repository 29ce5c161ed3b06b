"""Choosing thresholds on validation, so that the ones in use are those of the job's rule."""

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
from slowvid.config.loading import with_values
from slowvid.config.origins import origin_of, stored_run_values
from slowvid.engine.evaluation import Evaluation
from slowvid.engine.job.overlap import is_data_of_run
from slowvid.engine.job.sets import build_sets, check_same_lists
from slowvid.engine.job.test import Tested, weights_to_test
from slowvid.engine.job.threshold_choice import ThresholdChoice, choose_on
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
    """Refuse a rule that cannot work, and a restart that has forgotten its rule. A collective.

    `start` describes the weights that the run goes on from.
    """
    last_job: Values = {}
    if start and is_resumed:  # The run's saved config is newer than that in a checkpoint.
        last_job = du.on_master(lambda: stored_run_values(cfg)) or start.values
    inherited = start.values.get("MODEL.THRESHOLDS") if start and not is_resumed else None
    if cfg.TRAIN.THRESHOLD_BY:
        _require_positive_class(cfg, earlier=last_job)
        _refuse_outdated_positive_class(cfg, last_job)
    elif lost := _forgotten_options(cfg, last_job):
        raise UserError(
            f"The run in OUTPUT_DIR has {lost}, but this config says nothing of thresholds. To "
            "keep them, set that again. To remove them, set TRAIN.THRESHOLD_BY ''."
        )
    elif inherited and not cfg.MODEL.THRESHOLDS:
        logger.warning(
            f"The thresholds of the starting weights ({_shown(inherited)}) do not hold after "
            "training, so this run has none. To choose new ones, set TRAIN.THRESHOLD_BY."
        )


def store_after_training(
    cfg: CfgNode, stop: StopRequest, validation: Evaluation, precision: Precision
) -> None:
    """Choose thresholds for the weights that stand for the run, and store them. A collective."""
    cfg = with_keys(cfg, {"TEST.CHECKPOINT_FILE_PATH": ""})
    tested = weights_to_test(cfg)
    choice = choose_on(cfg, validation.name, validation.dataset, tested, precision, stop)
    _store(cfg, tested.weights.facts, choice)


def store_without_rule(cfg: CfgNode) -> None:
    """Make the weights that stand for a resumed run predict as its config now says."""
    path, content = CheckpointStore(cfg.OUTPUT_DIR, cfg.TASK).to_score() or ("", {})
    if "format_version" in content:
        store_thresholds(
            path, [], ThresholdChoice().videos, select(config_values(cfg), DECISION_KEYS)
        )
        if removed := content.get("thresholds"):
            logger.warning(f"{path} no longer has its chosen thresholds ({_shown(removed)}).")


def for_test(
    cfg: CfgNode, tested: Tested, precision: Precision, stop: StopRequest
) -> tuple[CfgNode, Tested]:
    """Give a test of existing weights the thresholds that its config asks for. A collective.

    `cfg` comes from `CheckpointMetadata.for_scoring`, and so has the weights' thresholds unless it
    sets others.
    """
    facts = tested.weights.facts
    if (given := _given_thresholds(cfg, facts)) is not None:
        is_stored = given == facts.thresholds
        cfg = with_values(cfg, {**_NO_RULE, "MODEL.THRESHOLDS": given}, facts.title)
        return cfg, tested if is_stored else _with_choice(tested, ThresholdChoice())
    if facts.needs_thresholds and not cfg.TRAIN.THRESHOLD_BY:
        cfg = with_values(cfg, select(facts.values, RULE_KEYS), facts.title)
    if not cfg.TRAIN.THRESHOLD_BY:
        facts.require_thresholds(cfg)
        facts.warn_of_other_views(cfg)
        return cfg, tested
    values = config_values(cfg)
    is_same_rule = bool(facts.thresholds) and _rule_in(facts.values) == _rule_in(values)
    if is_same_rule and not describe_changes(facts.values, select(values, SCORED_VIEW_KEYS)):
        return cfg, tested

    cfg, choice = _choose_without_training(cfg, tested, precision, stop)
    options: dict[str, Any] = {"MODEL.THRESHOLDS": choice.pairs}
    # Trying other views, or testing another run's model, must not change what `predict` does.
    is_own = facts.run == absolute(cfg.OUTPUT_DIR) and "TASK_NAME" in facts.values
    is_to_store = facts.needs_thresholds or (is_own and not is_same_rule)
    if du.on_master(lambda: is_to_store and is_file(facts.path)):
        _store(cfg, facts, choice)
    else:
        options |= _NO_RULE
        logger.info(
            f"By {cfg.TRAIN.THRESHOLD_BY} on validation, this test predicts "
            f"{_shown(choice.pairs)}. The test's config keeps that as MODEL.THRESHOLDS, and "
            f"{facts.title} is not changed."
        )
    return with_values(cfg, options, facts.title), _with_choice(tested, choice)


def _given_thresholds(cfg: CfgNode, facts: CheckpointMetadata) -> list[Any] | None:
    """Return those that the user has fixed or, with an empty override, turned off."""
    is_rule_typed = origin_of(cfg, "TRAIN.THRESHOLD_BY") == "typed"
    has_typed_rule = is_rule_typed and bool(cfg.TRAIN.THRESHOLD_BY)
    origin = origin_of(cfg, "MODEL.THRESHOLDS")
    if origin != "default" and cfg.MODEL.THRESHOLDS:
        # A test's saved config has both the rule and its result.
        if has_typed_rule and facts.thresholds != cfg.MODEL.THRESHOLDS:
            raise UserError("Set TRAIN.THRESHOLD_BY or MODEL.THRESHOLDS, not both.")
        return cfg.MODEL.THRESHOLDS
    return [] if (is_rule_typed or origin == "typed") and not has_typed_rule else None


def _choose_without_training(
    cfg: CfgNode, tested: Tested, precision: Precision, stop: StopRequest
) -> tuple[CfgNode, ThresholdChoice]:
    """Return the config with the validation set's classes, if it had none, and the thresholds."""
    facts = tested.weights.facts
    try:
        cfg, datasets = build_sets(cfg, "val", is_data_of_run(facts, cfg))
    except UserError as error:
        raise UserError(
            f"TRAIN.THRESHOLD_BY {cfg.TRAIN.THRESHOLD_BY} needs validation videos. Provide them, "
            f"or give the thresholds as MODEL.THRESHOLDS. Reading them failed: {error}"
        ) from None
    check_same_lists("val", datasets)
    if facts.thresholds and _lacks_positive_class(cfg):  # They are of an earlier release.
        cfg = with_values(cfg, {"MODEL.POSITIVE_CLASS": facts.thresholds[0][0]}, facts.title)
    _require_positive_class(cfg, earlier=facts.values)
    name, dataset = next(iter(datasets.items()))
    return cfg, choose_on(cfg, name, dataset, tested, precision, stop)


def _require_positive_class(cfg: CfgNode, earlier: Values) -> None:
    """`earlier` is the config that the run or the weights had before this job."""
    if not _lacks_positive_class(cfg):
        return
    first, second = cfg.MODEL.CLASS_NAMES
    # Only a run of an earlier release can have had this rule without a class. It keeps its meaning.
    if _rule_in(earlier) != _rule_in(config_values(cfg)):
        raise UserError(
            f"TRAIN.THRESHOLD_BY {cfg.TRAIN.THRESHOLD_BY} needs to know which class is to be "
            f"detected. Set MODEL.POSITIVE_CLASS to {first} or {second}."
        )
    logger.warning(
        f"This run chooses its threshold for {second}. If {first} is the class to detect, set "
        "MODEL.POSITIVE_CLASS."
    )


def _refuse_outdated_positive_class(cfg: CfgNode, last_job: Values) -> None:
    """An unset one comes from the newest checkpoint, which a later job may have overruled."""
    last, names = last_job.get("MODEL.POSITIVE_CLASS"), class_names(cfg)
    is_unset = origin_of(cfg, "MODEL.POSITIVE_CLASS") == "default"
    if not (last and is_unset and last_job.get("MODEL.CLASS_NAMES") == cfg.MODEL.CLASS_NAMES):
        return
    if positive_label(str(last), names) != positive_label(cfg.MODEL.POSITIVE_CLASS, names):
        raise UserError(
            f"The run in OUTPUT_DIR last had MODEL.POSITIVE_CLASS {last}, but this config leaves "
            "it unset. Set it again."
        )


def _lacks_positive_class(cfg: CfgNode) -> bool:
    """It also refuses a task that thresholds do not apply to."""
    if not cfg.MODEL.CLASS_NAMES:
        raise UserError("TRAIN.THRESHOLD_BY needs a data set with classes. Leave it unset.")
    return not is_multi_label(build_task(cfg)) and is_positive_class_unknown(cfg)


def _rule_in(values: Values) -> list[Any]:
    return [values.get(key) or None for key in (*RULE_KEYS, "MODEL.POSITIVE_CLASS")]


def _forgotten_options(cfg: CfgNode, last_job: Values) -> str:
    keys = (*RULE_KEYS, "MODEL.THRESHOLDS")
    if any(origin_of(cfg, key) != "default" for key in keys):
        return ""
    return " ".join(f"{key} {last_job[key]}" for key in keys if last_job.get(key))


def _store(cfg: CfgNode, facts: CheckpointMetadata, choice: ThresholdChoice) -> None:
    options = select(config_values(cfg), (*DECISION_KEYS, *SCORED_VIEW_KEYS))
    options["MODEL.THRESHOLDS"] = []  # The chosen ones replace any that the config had fixed.
    du.on_master(lambda: store_thresholds(facts.path, choice.pairs, choice.videos, options))
    logger.info(
        f"By {cfg.TRAIN.THRESHOLD_BY} on validation, {facts.path} now predicts "
        f"{_shown(choice.pairs)}."
    )


def _with_choice(tested: Tested, choice: ThresholdChoice) -> Tested:
    """Let the test know which videos chose the thresholds that it uses."""
    facts = tested.weights.facts
    seen = dataclasses.replace(facts.seen, chose_thresholds=choice.videos)
    facts = dataclasses.replace(facts, seen=seen)
    return tested._replace(weights=tested.weights._replace(facts=facts))


def _shown(pairs: Sequence[Sequence[Any]]) -> str:
    return some_of(f"{name} from {value:.4g}" for name, value in pairs)
