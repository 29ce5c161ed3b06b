"""Building a job's data sets before its first step, and taking the class names from them."""

import dataclasses
import json
import logging
import shlex
from collections.abc import Mapping

from slowvid.config import CfgNode, config_for_set, with_classes, with_keys
from slowvid.config.defaults.models import class_names
from slowvid.config.loading import with_derived_values
from slowvid.config.optional_splits import can_do_without
from slowvid.datasets import Dataset
from slowvid.datasets.base import summary
from slowvid.datasets.catalog.classes import numbers_as_names
from slowvid.engine.evaluation import Evaluation
from slowvid.engine.job.unused_options import check_evaluation_options, check_training_options
from slowvid.models.precision import Precision, amp_dtype
from slowvid.tasks.base import task_class
from slowvid.utils import distributed as du
from slowvid.utils.errors import MissingSplitError, UserError, some_of

logger = logging.getLogger(__name__)


def set_names(cfg: CfgNode, split: str) -> list[str]:
    """Return the names of a split's data sets. A config without `SETS` has one set, named ""."""
    if split == "train":
        names = [name for name, _ in cfg.TRAIN.WORKFLOW]
    else:
        names = cfg[split.upper()].SETS
    return list(dict.fromkeys(names)) if names else [""]


def build_sets(
    cfg: CfgNode, split: str, keep_shared_groups: bool = False
) -> tuple[CfgNode, dict[str, Dataset]]:
    """Build the data sets of a split.

    Args:
        cfg: The job's config.
        split: "train", "val" or "test".
        keep_shared_groups: Whether a group that lies in two splits gives only a warning, as the
            splits of a stored run may need. The sets are still compared with the training data
            that the run's checkpoint records.

    Returns:
        The config, with the first set's class names if it had none, and the data sets by name.
    """
    datasets = {}
    for name in set_names(cfg, split):
        task = task_class(cfg)
        set_cfg = config_for_set(cfg, name)
        if keep_shared_groups:
            set_cfg = with_keys(set_cfg, {"DATA.ALLOW_OVERLAP": True})
        dataset = task.build_dataset(set_cfg, split)
        if split == "train":
            check_training_options(set_cfg, task, dataset)
        else:
            check_evaluation_options(set_cfg, task, name)
        cfg = with_classes(cfg, dataset.class_names)
        _check_classes(cfg, dataset, f"{name} {split}".strip())
        if mapping := getattr(getattr(dataset, "catalog", None), "column_mapping", ""):
            logger.info(f"The {f'{name} {split}'.strip()} set reads {mapping}.")
        datasets[name] = dataset
    return cfg, datasets


def build_evaluations(
    cfg: CfgNode, split: str, precision: Precision, keep_shared_groups: bool
) -> tuple[CfgNode, list[Evaluation]]:
    """Like `build_sets`, but give each set its loader and its meter. Call this on every rank."""
    if split == "test":
        precision = precision_for_test(cfg, precision)
    cfg, datasets = build_sets(cfg, split, keep_shared_groups)
    check_same_lists(split, datasets)
    evaluations = [
        Evaluation(config_for_set(cfg, name), split, name, dataset, precision)
        for name, dataset in datasets.items()
    ]
    return cfg, evaluations


def build_evaluations_if_any(
    cfg: CfgNode, split: str, precision: Precision, keep_shared_groups: bool
) -> tuple[CfgNode, list[Evaluation]]:
    """Like `build_evaluations`, but go on without a split that the data does not have."""
    try:
        return build_evaluations(cfg, split, precision, keep_shared_groups)
    except MissingSplitError:
        if not can_do_without(cfg, split):
            raise
    if split == "test" and not cfg.DATA.TEST_FRACTION:
        logger.info("DATA.TEST_FRACTION is 0, so the model will not be tested.")
        return cfg, []
    if split == "test":
        logger.warning(
            "The data has no test split, or too few videos or groups to make one, so the model "
            "will not be tested. To test it, name a list with DATA.TEST_LIST."
        )
        return cfg, []
    logger.info("The data has no validation split, so the run keeps its last checkpoint.")
    without_best = {"TRAIN.BEST_METRIC": "", "TRAIN.BEST_MODE": "auto", "TRAIN.PATIENCE": 0}
    return with_derived_values(cfg, without_best, "the missing validation split"), []


def precision_for_test(cfg: CfgNode, precision: Precision) -> Precision:
    """Return the job's `precision` with the dtype that the config's `TEST` section asks for."""
    return dataclasses.replace(precision, dtype=amp_dtype(cfg, "TEST", precision.device))


def check_same_lists(split: str, datasets: Mapping[str, Dataset]) -> None:
    """Raise an error if the ranks have read different lists of videos. Call this on every rank."""
    local_summaries = {name: summary(dataset) for name, dataset in datasets.items()}
    summaries_by_rank = du.all_gather_unaligned(local_summaries)
    master_summaries = summaries_by_rank[0]
    for rank, summaries in enumerate(summaries_by_rank):
        for name in datasets:
            if summaries[name] != master_summaries[name]:
                title = f"{name} {split}".strip()
                raise UserError(
                    f"Shard {rank // du.get_local_size()} has another {title} list "
                    f"({summaries[name]}) than shard 0 ({master_summaries[name]}). "
                    "Give every machine the same lists."
                )


def _check_classes(cfg: CfgNode, dataset: Dataset, title: str) -> None:
    """Raise an error if the data set's label numbers stand for other classes than the model's."""
    model_classes = class_names(cfg)
    dataset_classes = [str(name) for name in dataset.class_names]
    for names in (model_classes, dataset_classes):
        if names == numbers_as_names(len(names)):
            return  # These classes have only numbers, so there are no names to compare.
    if model_classes != dataset_classes:
        if cfg.DATA.TARGET_COLUMNS and set(dataset_classes) <= set(model_classes):
            columns = shlex.quote(json.dumps(model_classes, ensure_ascii=False))
            raise UserError(
                f"The {title} set has the targets {some_of(dataset_classes)}, but the model "
                f"predicts {some_of(model_classes)}. Set DATA.TARGET_COLUMNS {columns}."
            )
        raise UserError(
            f"The {title} set has the classes {some_of(dataset_classes)}, but the model "
            f"{some_of(model_classes)}. {type(dataset).__name__} must number its labels as "
            "MODEL.CLASS_NAMES does."
        )
