"""Refusing options that a job's task and data sets do not act on."""

from slowvid.config import CfgNode
from slowvid.config.no_effect.check import set_by_user, switched_on
from slowvid.config.no_effect.rule import matches_any
from slowvid.config.no_effect.table import RECIPE_SWITCHES, TRAINING_ONLY_OPTIONS
from slowvid.config.origins import choice_of, is_from_stored_run
from slowvid.datasets import Dataset
from slowvid.tasks.base import Task
from slowvid.tasks.losses import check_loss_option
from slowvid.utils.errors import UserError


def refuse_idle_recipes(cfg: CfgNode, task: type[Task], dataset: Dataset) -> None:
    """`cfg` is that of the training set `dataset`."""
    if cfg.TRAIN.ENABLE:
        _refuse_unused(set_by_user(cfg, task.unused_keys), task)
    honoured = {*task.recipe_keys, *dataset.recipe_keys}
    if idle := switched_on(cfg, set(RECIPE_SWITCHES) - honoured):
        raise UserError(
            f"{', '.join(idle)} would change nothing in the task {task.__name__} with the data set "
            f"{type(dataset).__name__}. Remove {_pronoun(idle)}. A class of your own that does "
            "read such an option lists it in `recipe_keys`."
        )
    check_loss_option(cfg, task)


def refuse_unused_evaluation_options(cfg: CfgNode, task: type[Task], set_name: str) -> None:
    """Check the task's `unused_keys` in `cfg`, the config of a validation or test set.

    This covers jobs without training, and the options under `SETS.<set_name>`.
    """
    unused = []
    for option in set_by_user(cfg, task.unused_keys):
        if matches_any(option, TRAINING_ONLY_OPTIONS):
            continue
        option_of_set = f"SETS.{set_name}.{option}"
        key = option_of_set if choice_of(cfg, option_of_set) else option
        # A value that no file or override has set comes from the checkpoint.
        if choice_of(cfg, key) and not is_from_stored_run(cfg, key):
            unused.append(key)
    _refuse_unused(unused, task)


def _refuse_unused(options: list[str], task: type[Task]) -> None:
    if options:
        advice = task.unused_keys_advice or f"Remove {_pronoun(options)}."
        raise UserError(
            f"{', '.join(options)} would change nothing in the task {task.__name__}. {advice} A "
            "subclass that does read such an option takes it out of `unused_keys`."
        )


def _pronoun(options: list[str]) -> str:
    return "it" if len(options) == 1 else "them"
