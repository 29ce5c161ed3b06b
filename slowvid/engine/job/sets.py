"""Building a job's data sets, all before the first step, and learning the classes from them."""

from collections.abc import Mapping

from slowvid.config import CfgNode, config_for_set, with_classes, with_keys
from slowvid.datasets import Dataset
from slowvid.datasets.base import summary
from slowvid.datasets.catalog.classes import numbers_as_names
from slowvid.engine.job.recipes import refuse_idle_recipes, refuse_unused_evaluation_options
from slowvid.tasks.base import task_class
from slowvid.utils import distributed as du
from slowvid.utils.errors import UserError, some_of


def set_names(cfg: CfgNode, split: str) -> list[str]:
    """Return the names of a split's sets. A config without named sets has one, named ""."""
    named = (
        [name for name, _ in cfg.TRAIN.WORKFLOW] if split == "train" else cfg[split.upper()].SETS
    )
    return list(dict.fromkeys(named)) or [""]


def build_sets(
    cfg: CfgNode, split: str, keep_shared_groups: bool = False
) -> tuple[CfgNode, dict[str, Dataset]]:
    """Return the config, with the first set's classes if it had none, and a split's sets.

    `keep_shared_groups` is for the splits of a stored run: a group that lies in two of them gives
    a warning. The sets are still compared with what the run's checkpoint records.
    """
    datasets = {}
    for name in set_names(cfg, split):
        task, own_cfg = task_class(cfg), config_for_set(cfg, name)
        if keep_shared_groups:
            own_cfg = with_keys(own_cfg, {"DATA.ALLOW_OVERLAP": True})
        datasets[name] = task.build_dataset(own_cfg, split)
        if split == "train":
            refuse_idle_recipes(own_cfg, task, datasets[name])
        else:
            refuse_unused_evaluation_options(own_cfg, task, name)
        cfg = with_classes(cfg, datasets[name].class_names)
        _check_classes(cfg, datasets[name], f"{name} {split}".strip())
    return cfg, datasets


def _check_classes(cfg: CfgNode, dataset: Dataset, title: str) -> None:
    """Labels are positions, so under other names they would mean other classes."""
    ours, theirs = (
        [str(name) for name in it] for it in (cfg.MODEL.CLASS_NAMES, dataset.class_names)
    )
    are_unnamed = any(it == numbers_as_names(len(it)) for it in (ours, theirs))
    if ours != theirs and not are_unnamed:
        raise UserError(
            f"The {title} set has the classes {some_of(theirs)}, but the model {some_of(ours)}. "
            f"{type(dataset).__name__} must number its labels as MODEL.CLASS_NAMES does."
        )


def check_same_lists(split: str, datasets: Mapping[str, Dataset]) -> None:
    """Refuse to go on if the ranks read different lists. A collective."""
    mine = {name: summary(dataset) for name, dataset in datasets.items()}
    everyone = du.all_gather_unaligned(mine)
    for rank, theirs in enumerate(everyone):
        for name in mine:
            if theirs[name] != everyone[0][name]:
                raise UserError(
                    f"Shard {rank // du.get_local_size()} has another {f'{name} {split}'.strip()} "
                    f"list ({theirs[name]}) than shard 0 ({everyone[0][name]}). "
                    "Give every machine the same lists."
                )
