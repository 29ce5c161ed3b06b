"""Choosing a trained model's thresholds on validation, and storing them with its weights."""

import logging
from typing import Any

from slowvid.checkpoint.files import read_checkpoint, write_checkpoint
from slowvid.config import CfgNode, config_for_set, with_keys
from slowvid.engine.evaluation import Evaluation
from slowvid.engine.hooks.base import Run
from slowvid.engine.job.test import load_tested, weights_to_test
from slowvid.engine.loops import eval_epoch
from slowvid.meters import Table
from slowvid.meters.classification import Predictions
from slowvid.meters.positive import positive_label
from slowvid.meters.thresholds import choose
from slowvid.models.precision import Precision
from slowvid.utils import distributed as du
from slowvid.utils.errors import UserError, some_of

logger = logging.getLogger(__name__)


def store_thresholds(cfg: CfgNode, run: Run, validation: Evaluation, precision: Precision) -> None:
    """They are for the weights and the views that the run's test takes. A collective."""
    cfg = with_keys(config_for_set(cfg, validation.name), {"TEST.CHECKPOINT_FILE_PATH": ""})
    dataset, tested = validation.dataset.viewed_as_in_test(cfg), weights_to_test(cfg)
    evaluation = Evaluation(cfg, "test", validation.name, dataset, precision)
    with evaluation.loader:
        nets = load_tested(cfg, run, tested, [evaluation])
        total = eval_epoch(Run((), run.stop), evaluation, nets)
    tables = zip(evaluation.meter.metrics, total.tables, strict=True)
    table = next(table for metric, table in tables if isinstance(metric, Predictions))

    def store() -> None:
        pairs, path = _choose_all(cfg, table), tested.weights.facts.path
        content = read_checkpoint(path)
        if content.get("thresholds") != pairs:
            write_checkpoint(path, content | {"thresholds": pairs})
        shown = some_of(f"{name} from {value:.4g}" for name, value in pairs)
        logger.info(f"By {cfg.TRAIN.THRESHOLD_BY} on validation, {path} now predicts {shown}.")

    du.on_master(store)


def _choose_all(cfg: CfgNode, table: Table) -> list[list[Any]]:
    names, keys = [str(name) for name in cfg.MODEL.CLASS_NAMES], cfg.TRAIN
    labels, scores = table["label"].numpy(), table["scores"].double().numpy()
    if labels.ndim == 1:
        own = positive_label(cfg.MODEL.POSITIVE_CLASS, names)
        # It is the class's own score, unless the two do not add up to 1.
        columns = {names[own]: (labels == own, (scores[:, own] - scores[:, 1 - own] + 1) / 2)}
    else:
        columns = {name: (labels[:, c] > 0, scores[:, c]) for c, name in enumerate(names)}
    usable = {name: it for name, it in columns.items() if it[0].any() and not it[0].all()}
    if not usable:
        raise UserError("TRAIN.THRESHOLD_BY needs validation videos with a class and without it.")
    if lacking := columns.keys() - usable.keys():
        logger.warning(f"Validation cannot judge {some_of(sorted(lacking))}, which keep 0.5.")
    return [
        [n, choose(*it, keys.THRESHOLD_BY, keys.THRESHOLD_TARGET, n)] for n, it in usable.items()
    ]
