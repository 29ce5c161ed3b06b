"""Options for several heads. docs/heads.md describes them."""

import math
import re
from collections.abc import Iterator
from typing import Any

from yacs.config import CfgNode

from slowvid.config.defaults.models import class_names
from slowvid.config.defaults.weights import is_used_as_published
from slowvid.config.tasks import is_task_known, task_name, task_traits
from slowvid.utils.errors import UserError, some_of
from slowvid.utils.heads import LabelHead, heads_in

CONFIG_DEFAULTS: dict[str, Any] = {
    # Two or more columns of the list that each hold a label, such as [verb, noun]. The model gets a
    # classification head for each.
    "DATA": {"LABEL_COLUMNS": []},
    # The weight of each head's loss, in the order of DATA.LABEL_COLUMNS. If empty, each is 1.
    "MODEL": {"HEAD_LOSS_WEIGHTS": []},
}

# A head's name is part of class names and of log fields.
_HEAD_NAME = re.compile(r"\w+([ -]\w+)*")


def label_columns(cfg: CfgNode) -> list[str]:
    """Return `DATA.LABEL_COLUMNS` as strings."""
    return [str(name) for name in cfg.DATA.LABEL_COLUMNS]


def label_heads(cfg: CfgNode) -> list[LabelHead]:
    """Describe the heads of a model that predicts several label columns.

    Args:
        cfg: A config in which the classes are known.

    Returns:
        A head for each of `DATA.LABEL_COLUMNS`, in that order. Any other model has none.

    Raises:
        UserError: The class names do not fit the label columns.
    """
    if not cfg.DATA.LABEL_COLUMNS:
        return []
    if problem := class_name_problem(label_columns(cfg), class_names(cfg)):
        raise UserError(problem)
    return heads_in(class_names(cfg))


def class_name_problem(columns: list[str], names: list[str]) -> str:
    """Return why `names` cannot be the classes of these label columns, or an empty string."""
    heads = heads_in(names)
    if [head.name for head in heads] != columns:
        return (
            f"With DATA.LABEL_COLUMNS [{', '.join(columns)}], each class is named COLUMN=CLASS, "
            f"and the columns follow in that order. But the classes are {some_of(names)}."
        )
    for head in heads:
        if len(head.class_names) < 2:
            return (
                f"The column {head.name} has one class, {head.class_names[0]}, and a head needs "
                "two. Take it out of DATA.LABEL_COLUMNS."
            )
    return ""


def check_config(cfg: CfgNode) -> Iterator[str]:
    """Yield an error message for each invalid option about several heads."""
    columns, weights = label_columns(cfg), cfg.MODEL.HEAD_LOSS_WEIGHTS
    has_heads = task_traits(cfg).target_kind == "one label per head"
    if not has_heads:
        if columns and is_task_known(cfg):
            yield f"DATA.LABEL_COLUMNS does not go with the task {task_name(cfg)}. Remove it."
        elif weights and not columns:
            yield "MODEL.HEAD_LOSS_WEIGHTS has no effect without DATA.LABEL_COLUMNS. Remove it."
        return
    are_usable = all(_HEAD_NAME.fullmatch(name) and name != "joint" for name in columns)
    if len(columns) < 2 or len(set(columns)) < len(columns) or not are_usable:
        yield (
            f"DATA.LABEL_COLUMNS is {columns}. It must name two or more different columns, in "
            "letters, digits and underscores, and none may be called joint. For a header such as "
            "`Colour (main)`, write colour_main. For one head, leave the option unset and call the "
            "column `label`."
        )
        return
    are_numbers = all(type(weight) in (int, float) and 0 <= weight < math.inf for weight in weights)
    if weights and not (are_numbers and any(weights) and len(weights) == len(columns)):
        yield (
            f"MODEL.HEAD_LOSS_WEIGHTS is {weights}. Give a number from 0 for each of "
            f"{', '.join(columns)}, and not only zeros."
        )
    if cfg.MODEL.CLASS_NAMES and (problem := class_name_problem(columns, class_names(cfg))):
        yield problem
    if cfg.MODEL.HEAD_ACT != "none":
        yield "With DATA.LABEL_COLUMNS, each head has its own softmax. Set MODEL.HEAD_ACT none."
    if is_used_as_published(cfg):
        yield f"MODEL.HEAD {cfg.MODEL.HEAD} is one head, so it does not go with DATA.LABEL_COLUMNS."
    for_one_head = {
        "DATA.MULTI_LABEL": cfg.DATA.MULTI_LABEL,
        "MODEL.POSITIVE_CLASS": cfg.MODEL.POSITIVE_CLASS,
        "MODEL.THRESHOLDS": cfg.MODEL.THRESHOLDS,
        "TRAIN.THRESHOLD_BY": cfg.TRAIN.THRESHOLD_BY,
        "TEST.SAVE_RESULTS_PATH": cfg.TEST.SAVE_RESULTS_PATH,
    }
    for key, value in for_one_head.items():
        if value:
            yield f"{key} is for a model with one head, and not for DATA.LABEL_COLUMNS. Remove it."
