"""Choosing the validation score by which a sweep ranks its settings."""

import os
from typing import NamedTuple

from slowvid.config import CfgNode, config_for_set, values_in, with_classes
from slowvid.engine.best import best_modes
from slowvid.engine.evaluation import build_metrics
from slowvid.models.spec import with_model_input
from slowvid.runs.files import CONFIG_FILE
from slowvid.runs.scores import is_score
from slowvid.runs.sweep_results import RunResults, column_name
from slowvid.tasks import build_task
from slowvid.utils.errors import UserError, did_you_mean
from slowvid.utils.files import read_text

# Without a choice by the user, the first of these that validation logs. The loss comes last,
# because settings may define it differently.
_USUAL_FIELDS = ("top1_err", "joint_top1_err", "map", "mae", "loss")


class Ranking(NamedTuple):
    """A score, named as in the sweep's table, and whether it is best at its "min" or its "max"."""

    column: str
    mode: str


def choose_ranking(cfg: CfgNode, results: RunResults, field: str, mode: str | None) -> Ranking:
    """Return the ranking that the user has asked for, or else the usual one.

    Args:
        cfg: The config of a finished run.
        results: That run's final records.
        field: `--rank-by`, as `FIELD` of the first validation set or as `SET/FIELD`. May be empty.
        mode: `--rank-mode`, if it was given.
    """
    field = field or cfg.TRAIN.BEST_METRIC
    if not mode and field == cfg.TRAIN.BEST_METRIC and cfg.TRAIN.BEST_MODE != "auto":
        mode = cfg.TRAIN.BEST_MODE
    set_name, _, name = field.rpartition("/")
    set_name = set_name or next(iter(cfg.VAL.SETS), "")
    split = f"{set_name} val".strip()
    if split not in results:
        raise UserError(f"--rank-by: {set_name!r} is not in VAL.SETS.")
    scores = [name for name, value in results[split].items() if is_score(name, value)]
    name = name or next((usual for usual in _USUAL_FIELDS if usual in scores), "")
    if name not in results[split] or not is_score(name, results[split][name] or 0):
        problem = f"validation has no score named {name!r}.{did_you_mean(name, scores)}"
        raise UserError(
            f"--rank-by: {problem if name else 'this task needs it.'} Choose one of "
            f"{', '.join(scores)}. The finished runs are kept."
        )
    modes = {mode} if mode else best_modes(_validation_metrics(cfg, set_name), name)
    if len(modes) != 1:
        raise UserError(
            f"No metric says whether a lower or a higher {name} is better. Add --rank-mode min or "
            "--rank-mode max. The finished runs are kept."
        )
    return Ranking(column_name(split, name), modes.pop())


def _validation_metrics(cfg: CfgNode, set_name: str) -> list[object]:
    path = os.path.join(cfg.OUTPUT_DIR, CONFIG_FILE)
    class_names = values_in(read_text(path), path).get("MODEL.CLASS_NAMES", [])
    cfg = config_for_set(with_model_input(with_classes(cfg, class_names)), set_name)
    return [*build_metrics(build_task(cfg), cfg, "val")]
