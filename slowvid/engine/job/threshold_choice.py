"""Applying a threshold rule to the scores that a model gives a validation set."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from slowvid.config import CfgNode, config_for_set
from slowvid.config.defaults.models import class_names
from slowvid.datasets import Dataset
from slowvid.datasets.identity.content import known_hashes
from slowvid.engine.evaluation import Evaluation
from slowvid.engine.hooks.base import Run
from slowvid.engine.job.overlap import refuse_overlap, seen_by_weights
from slowvid.engine.job.test import Tested, load_tested
from slowvid.engine.loops import eval_epoch
from slowvid.meters import Table
from slowvid.meters.classification import PredictionColumns
from slowvid.meters.positive import positive_label
from slowvid.meters.thresholds import choose_threshold
from slowvid.models.precision import Precision
from slowvid.utils import distributed as du
from slowvid.utils.errors import UserError, some_of
from slowvid.utils.signals import StopRequest

logger = logging.getLogger(__name__)


class ThresholdChoice(NamedTuple):
    #: [class name, threshold] pairs, as in `MODEL.THRESHOLDS`.
    pairs: Sequence[list[Any]] = ()
    #: The hashes of the videos that they were chosen on.
    videos: np.ndarray = np.zeros(0, np.int64)


def choose_on(
    cfg: CfgNode,
    set_name: str,
    dataset: Dataset,
    tested: Tested,
    precision: Precision,
    stop: StopRequest,
) -> ThresholdChoice:
    """Score a validation set with the test's views, and apply the rule. A collective."""
    cfg, run = config_for_set(cfg, set_name), Run((), stop)
    evaluation = Evaluation(cfg, "test", set_name, dataset.viewed_as_in_test(cfg), precision)
    if not cfg.TRAIN.ENABLE or cfg.TEST.CHECKPOINT_FILE_PATH:  # Training has checked its own.
        facts = tested.weights.facts
        why = f"{facts.title} was trained on, and that are to choose its threshold"
        refuse_overlap([evaluation], seen_by_weights(facts), why)
    with evaluation.loader:
        total = eval_epoch(run, evaluation, load_tested(cfg, run, tested, [evaluation]))
    tables = zip(evaluation.meter.metrics, total.tables, strict=True)
    table = next(table for metric, table in tables if isinstance(metric, PredictionColumns))
    pairs = du.on_master(lambda: _choose_by_class(cfg, table))
    return ThresholdChoice(pairs, known_hashes(evaluation.identities))


def _choose_by_class(cfg: CfgNode, table: Table) -> list[list[Any]]:
    names = class_names(cfg)
    labels, scores = table["label"].numpy(), table["scores"].double().numpy()
    if labels.ndim == 1:
        own = positive_label(cfg.MODEL.POSITIVE_CLASS, names)
        # It is the class's own score, unless the two do not add up to 1.
        columns = {names[own]: (labels == own, (scores[:, own] - scores[:, 1 - own] + 1) / 2)}
    else:
        columns = {name: (labels[:, c] > 0, scores[:, c]) for c, name in enumerate(names)}
    rule, target = cfg.TRAIN.THRESHOLD_BY, cfg.TRAIN.THRESHOLD_TARGET
    pairs = [
        [name, choose_threshold(truth, class_scores, rule, target, name)]
        for name, (truth, class_scores) in columns.items()
        if truth.any() and not truth.all()
    ]
    if not pairs:
        raise UserError("TRAIN.THRESHOLD_BY needs validation videos with a class and without it.")
    if lacking := columns.keys() - {name for name, _ in pairs}:
        logger.warning(f"Validation cannot judge {some_of(sorted(lacking))}, which keep 0.5.")
    return pairs
