"""Refusing a training recipe that nothing in the job would act on."""

from slowvid.config import CfgNode
from slowvid.config.schema import get_key
from slowvid.datasets import Dataset
from slowvid.tasks.base import Task
from slowvid.tasks.losses import build_loss
from slowvid.utils.errors import UserError

# The keys that turn on a recipe, each with its value when off.
_SWITCHES: dict[str, object] = {
    "AUG.ENABLE": False,
    "DATA.COLOR_RND_GRAYSCALE": 0,
    "DATA.SSL_COLOR_JITTER": False,
    "MIXUP.ENABLE": False,
    "MODEL.CLASS_WEIGHTS": [],
    "MODEL.LABEL_SMOOTHING": 0,
    "MODEL.LOSS_FUNC": "cross_entropy",
    "MULTIGRID.LONG_CYCLE": False,
    "MULTIGRID.SHORT_CYCLE": False,
}


def refuse_idle_recipes(cfg: CfgNode, task: type[Task], dataset: Dataset) -> None:
    """`cfg` is that of the training set `dataset`."""
    honoured = {*task.recipe_keys, *dataset.recipe_keys}
    idle = [k for k, off in _SWITCHES.items() if k not in honoured and get_key(cfg, k) != off]
    if idle:
        raise UserError(
            f"Nothing acts on {', '.join(idle)} in the task {task.__name__} with the data set "
            f"{type(dataset).__name__}. Leave {'it' if len(idle) == 1 else 'them'} unset. A class "
            "of your own that does read such a key lists it in `recipe_keys`."
        )
    # A user's subclass may know names of its own, so its loss is checked when it is first used.
    if task.__module__.startswith("slowvid.") and (kind := getattr(task, "target_kind", None)):
        build_loss(cfg, kind)
