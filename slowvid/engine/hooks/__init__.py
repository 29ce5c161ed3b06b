"""Hooks: the built-in ones, and those that the config names."""

from slowvid.config import CfgNode
from slowvid.engine.hooks.base import Hook
from slowvid.engine.hooks.console import Console
from slowvid.engine.hooks.pictures import TrainPictures, ValPictures
from slowvid.engine.hooks.records import EvaluationTable, JsonLinesWriter, TensorBoard
from slowvid.utils import distributed as du
from slowvid.utils.errors import UserError
from slowvid.utils.plugins import import_class


def build_hooks(cfg: CfgNode) -> list[Hook]:
    classes: list[type[Hook]] = [ValPictures] if cfg.VAL.NUM_VISUALS else []
    if du.is_master():
        classes += [JsonLinesWriter, Console, EvaluationTable, TrainPictures]
        classes += [TensorBoard] if cfg.TENSORBOARD.ENABLE else []
    for name in cfg.HOOKS:
        found = import_class(name, "HOOKS")
        if not (isinstance(found, type) and issubclass(found, Hook)):
            raise UserError(f"HOOKS: {name} must be a subclass of slowvid.engine.Hook.")
        if found.__name__ in (known.__name__ for known in classes):
            raise UserError(f"HOOKS: two hooks are named {found.__name__}. Rename one.")
        classes.append(found)
    return [hook_class(cfg) for hook_class in classes]
