"""Choosing decision thresholds from the scores that a model gives a validation set."""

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
from slowvid.engine.job.overlap import check_no_overlap, seen_by_checkpoint
from slowvid.engine.job.tested_weights import WeightsToTest, build_net_to_test
from slowvid.engine.loops import eval_epoch
from slowvid.meters import Table
from slowvid.meters.classification import PredictionColumns
from slowvid.meters.positive import positive_label
from slowvid.meters.thresholds import choose_threshold
from slowvid.models.precision import Precision
from slowvid.tasks.feature_reuse import reuse_for_model
from slowvid.utils import distributed as du
from slowvid.utils.errors import UserError, some_of
from slowvid.utils.signals import StopRequest

logger = logging.getLogger(__name__)


class ThresholdChoice(NamedTuple):
    """Thresholds and the videos that they were chosen on. The default has neither."""

    #: [class name, threshold] pairs, as in `MODEL.THRESHOLDS`.
    pairs: Sequence[list[Any]] = ()
    #: The hashes of the validation videos.
    videos: np.ndarray = np.zeros(0, np.int64)


def choose_on_validation(
    cfg: CfgNode,
    set_name: str,
    dataset: Dataset,
    tested: WeightsToTest,
    precision: Precision,
    stop: StopRequest,
) -> ThresholdChoice:
    """Score a validation set, and apply the rule `TRAIN.THRESHOLD_BY`. Call this on every rank.

    The videos are scored with the clips and crops of a test, since the thresholds are for tests.
    """
    cfg = config_for_set(cfg, set_name)
    evaluation = Evaluation(cfg, "test", set_name, dataset.viewed_as_in_test(cfg), precision)
    # Weights that this job has trained were checked for overlap before their training.
    if not cfg.TRAIN.ENABLE or cfg.TEST.CHECKPOINT_FILE_PATH:
        metadata = tested.weights.metadata
        reason = f"{metadata.title} was trained on, and that are to choose its threshold"
        check_no_overlap([evaluation], seen_by_checkpoint(metadata), reason)
    run_without_hooks = Run(hooks=(), stop=stop)
    with evaluation.loader:
        nets = build_net_to_test(cfg, run_without_hooks, tested, [evaluation])
        with reuse_for_model(cfg, evaluation.task, next(iter(nets.values()))).active():
            total = eval_epoch(run_without_hooks, evaluation, nets)
    tables = zip(evaluation.meter.metrics, total.tables, strict=True)
    predictions = next(table for metric, table in tables if isinstance(metric, PredictionColumns))
    pairs = du.on_master(lambda: _choose_for_each_class(cfg, predictions))
    return ThresholdChoice(pairs, known_hashes(evaluation.identities))


def _choose_for_each_class(cfg: CfgNode, predictions: Table) -> list[list[Any]]:
    """Return [class name, threshold] pairs. A binary classifier has only its positive class's."""
    names = class_names(cfg)
    labels = predictions["label"].numpy()  # Videos, or videos x classes if multi-label.
    scores = predictions["scores"].double().numpy()  # Videos x classes.
    if labels.ndim == 1:
        positive = positive_label(cfg.MODEL.POSITIVE_CLASS, names)
        # This equals the positive class's score whenever the two scores add up to 1.
        positive_scores = (scores[:, positive] - scores[:, 1 - positive] + 1) / 2
        by_class = {names[positive]: (labels == positive, positive_scores)}
    else:
        by_class = {
            name: (labels[:, label] > 0, scores[:, label]) for label, name in enumerate(names)
        }
    rule, target = cfg.TRAIN.THRESHOLD_BY, cfg.TRAIN.THRESHOLD_TARGET
    pairs = []
    undecided = []
    for name, (is_positive, class_scores) in by_class.items():
        if is_positive.any() and not is_positive.all():
            pairs.append([name, choose_threshold(is_positive, class_scores, rule, target, name)])
        else:
            undecided.append(name)
    if not pairs:
        raise UserError("TRAIN.THRESHOLD_BY needs validation videos with a class and without it.")
    if undecided:
        logger.warning(
            f"Validation lacks positives or negatives of {some_of(sorted(undecided))}, so the "
            "threshold stays 0.5."
        )
    return pairs
