"""Hooks, which watch a run: the built-in ones, and the user's that the config lists in `HOOKS`."""

import contextlib
from collections.abc import Iterator

from slowvid.config import CfgNode
from slowvid.config.origins import turns_on_builtin
from slowvid.engine.hooks.base import Hook, Run
from slowvid.engine.hooks.console import Console
from slowvid.engine.hooks.pictures import TrainPictures, ValPictures
from slowvid.engine.hooks.records import EvaluationTable, JsonLinesWriter
from slowvid.engine.hooks.tensorboard import TensorBoard
from slowvid.engine.hooks.trackers import MlflowTracker, WandbTracker
from slowvid.utils import distributed as du
from slowvid.utils.errors import UserError
from slowvid.utils.plugins import import_class


@contextlib.contextmanager
def attached_hooks(cfg: CfgNode, run: Run) -> Iterator[None]:
    """Give `run` its hooks, and close them on leaving the context, even after an error."""
    run.hooks = build_hooks(cfg)
    with contextlib.ExitStack() as stack:
        for hook in run.hooks:
            stack.callback(hook.close)
        yield


def build_hooks(cfg: CfgNode) -> list[Hook]:
    """Return this rank's hooks, in the order in which they are called."""
    classes: list[type[Hook]] = []
    if cfg.VAL.NUM_VISUALS:
        classes.append(ValPictures)
    if du.is_master():
        classes += [JsonLinesWriter, Console, EvaluationTable, TrainPictures]
        if cfg.TENSORBOARD.ENABLE:
            classes.append(TensorBoard)
        if turns_on_builtin(cfg, "MLFLOW.ENABLE"):
            classes.append(MlflowTracker)
        if turns_on_builtin(cfg, "WANDB.ENABLE"):
            classes.append(WandbTracker)
    for name in cfg.HOOKS:
        user_class = import_class(name, "HOOKS")
        if not (isinstance(user_class, type) and issubclass(user_class, Hook)):
            raise UserError(f"HOOKS: {name} must be a subclass of slowvid.engine.Hook.")
        # A checkpoint stores each hook's state under the name of the hook's class.
        if any(known.__name__ == user_class.__name__ for known in classes):
            raise UserError(f"HOOKS: two hooks are named {user_class.__name__}. Rename one.")
        classes.append(user_class)
    return [hook_class(cfg) for hook_class in classes]
