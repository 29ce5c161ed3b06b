"""Refusing options that a job's task and training set do not act on."""

from slowvid.config import CfgNode
from slowvid.config.no_effect.check import set_by_user, switched_on
from slowvid.config.no_effect.table import RECIPE_SWITCHES
from slowvid.datasets import Dataset
from slowvid.tasks.base import Task
from slowvid.tasks.losses import check_loss_option
from slowvid.utils.errors import UserError


def refuse_idle_recipes(cfg: CfgNode, task: type[Task], dataset: Dataset) -> None:
    """`cfg` is that of the training set `dataset`."""
    if cfg.TRAIN.ENABLE and (unused := set_by_user(cfg, task.unused_keys)):
        advice = task.unused_keys_advice or f"Remove {_pronoun(unused)}."
        raise UserError(
            f"{', '.join(unused)} would change nothing in the task {task.__name__}. {advice} A "
            "subclass that does read such an option takes it out of `unused_keys`."
        )
    honoured = {*task.recipe_keys, *dataset.recipe_keys}
    if idle := switched_on(cfg, set(RECIPE_SWITCHES) - honoured):
        raise UserError(
            f"{', '.join(idle)} would change nothing in the task {task.__name__} with the data set "
            f"{type(dataset).__name__}. Remove {_pronoun(idle)}. A class of your own that does "
            "read such an option lists it in `recipe_keys`."
        )
    check_loss_option(cfg, task)


def _pronoun(options: list[str]) -> str:
    return "it" if len(options) == 1 else "them"
