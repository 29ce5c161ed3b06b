"""Raising an error for config options that would have no effect in a job's task and data sets."""

from slowvid.config import CfgNode
from slowvid.config.no_effect.check import set_by_user, switched_on
from slowvid.config.no_effect.rule import matches_any
from slowvid.config.no_effect.table import RECIPE_SWITCHES, TRAINING_ONLY_OPTIONS
from slowvid.config.origins import choice_of, is_from_stored_run, project_keys
from slowvid.datasets import Dataset
from slowvid.solver.solver import check_solver_names
from slowvid.tasks.base import Task
from slowvid.tasks.losses import check_loss_option
from slowvid.utils.errors import UserError


def check_training_options(cfg: CfgNode, task: type[Task], dataset: Dataset) -> None:
    """Raise an error if a training option, such as mixup, is set but nothing would read it.

    Args:
        cfg: The config of the training set.
        task: The task's class. Its `unused_keys` and `recipe_keys` say which options it reads.
        dataset: The training set, which has `recipe_keys` too.
    """
    if cfg.TRAIN.ENABLE:
        _raise_if_any(set_by_user(cfg, task.unused_keys), task)
        check_solver_names(cfg)
    # A project reads the options that it declares, even if slowvid has one of the same name.
    supported = {*task.recipe_keys, *dataset.recipe_keys, *project_keys(cfg)}
    if unsupported := switched_on(cfg, set(RECIPE_SWITCHES) - supported):
        raise UserError(
            f"{_has_no_effect(unsupported)} in the task {task.__name__} with the data set "
            f"{type(dataset).__name__}. Remove {_pronoun(unsupported)}. A class of your own that "
            "does read such an option lists it in `recipe_keys`."
        )
    check_loss_option(cfg, task)


def check_evaluation_options(cfg: CfgNode, task: type[Task], set_name: str) -> None:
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
    _raise_if_any(unused, task)


def _raise_if_any(options: list[str], task: type[Task]) -> None:
    if options:
        advice = task.unused_keys_advice or f"Remove {_pronoun(options)}."
        raise UserError(
            f"{_has_no_effect(options)} in the task {task.__name__}. {advice} A "
            "subclass that does read such an option takes it out of `unused_keys`."
        )


def _has_no_effect(options: list[str]) -> str:
    verb = "has" if len(options) == 1 else "have"
    return f"{', '.join(options)} {verb} no effect"


def _pronoun(options: list[str]) -> str:
    return "it" if len(options) == 1 else "them"
