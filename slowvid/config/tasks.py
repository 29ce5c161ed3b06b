"""Which task a config runs, and what that task says about itself.

Code outside `slowvid.tasks` never tests a task's class or name. It reads the attributes that the
task declares, so that a subclass under a new name is treated as its parent is.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from fvcore.common.registry import Registry
from yacs.config import CfgNode

from slowvid.config.defaults.distillation import trains_no_classifier
from slowvid.config.origins import turns_on_builtin
from slowvid.utils.plugins import NotRegistered, lookup

#: The `Task` classes that `TASK_NAME` may name. Add yours with `@TASK_REGISTRY.register()`.
TASK_REGISTRY = Registry("TASK")

#: What a sample is labelled with: one class, any number of classes, regression targets, or one
#: class for each of several label columns.
TargetKind = Literal["one label", "several labels", "numbers", "one label per head"]
#: What a model gives for a video: a row of scores, scores for each box, or timed segments.
PredictionKind = Literal["scores", "boxes", "segments"]


class TaskTraits(NamedTuple):
    """The class attributes of a `Task` on which defaults, checks and data sets depend."""

    predicts: PredictionKind | None = None
    target_kind: TargetKind | None = None
    caches_features: bool = False
    frozen_task: str = ""

    @property
    def trains_heads_on_features(self) -> bool:
        """Whether the task trains a head that scores whole videos on cached features."""
        return self.caches_features and self.predicts == "scores"

    @property
    def can_cross_validate(self) -> bool:
        """Whether `slowvid crossval` can pool the task's predictions over folds."""
        return self.predicts == "scores" and self.target_kind not in (None, "several labels")

    @property
    def has_multi_hot_labels(self) -> bool:
        """Whether a sample's label is a 0 or a 1 for each class."""
        return self.target_kind in ("several labels", "one label per head")


# Importing the built-in tasks would import torch, which loading a config must not wait for.
# A test keeps this table equal to the attributes of the classes.
BUILTIN_TASKS = {
    "classification": TaskTraits("scores", "one label"),
    "multilabel": TaskTraits("scores", "several labels"),
    "regression": TaskTraits("scores", "numbers", frozen_task="regressionprobe"),
    "multihead": TaskTraits("scores", "one label per head", frozen_task="multiheadprobe"),
    "multiheadprobe": TaskTraits("scores", "one label per head", caches_features=True),
    "probe": TaskTraits("scores", "one label", caches_features=True),
    "multilabelprobe": TaskTraits("scores", "several labels", caches_features=True),
    "regressionprobe": TaskTraits("scores", "numbers", caches_features=True),
    "detection": TaskTraits("boxes", "several labels"),
    "localisation": TaskTraits("segments", caches_features=True),
    "contrastive": TaskTraits(),
    "masked": TaskTraits(),
    "distillation": TaskTraits("scores", "one label"),
    "multilabeldistillation": TaskTraits("scores", "several labels"),
    "multiheaddistillation": TaskTraits("scores", "one label per head"),
    "regressiondistillation": TaskTraits("scores", "numbers"),
    "featuredistillation": TaskTraits(),
}
# With DISTILL.TEACHER, the task that runs in place of a built-in task that scores whole videos.
_DISTILLATION_TASKS = {
    "one label": "distillation",
    "several labels": "multilabeldistillation",
    "one label per head": "multiheaddistillation",
    "numbers": "regressiondistillation",
}


def task_name(cfg: CfgNode) -> str:
    """Return the name under which the task of a config is registered.

    Args:
        cfg: A loaded config.

    Returns:
        `TASK_NAME`, or if that is empty, the task that the model and data options call for.
        With `DISTILL.TEACHER`, a built-in task gives way to the distillation task of its kind.
    """
    name = _task_name_without_teacher(cfg)
    traits = BUILTIN_TASKS.get(name.replace("_", "").lower())
    has_teacher = turns_on_builtin(cfg, "DISTILL.TEACHER")
    if not (has_teacher and traits and traits.predicts == "scores" and traits.target_kind):
        return name
    if trains_no_classifier(cfg):
        return "featuredistillation"
    return _DISTILLATION_TASKS[traits.target_kind]


def _task_name_without_teacher(cfg: CfgNode) -> str:
    if cfg.TASK_NAME:
        traits = _traits_by_name(cfg.TASK_NAME) or TaskTraits()
        is_frozen = cfg.MODEL.TUNING == "frozen"
        return traits.frozen_task if is_frozen and traits.frozen_task else cfg.TASK_NAME
    if cfg.MODEL.MODEL_NAME.replace("_", "").lower() == "contrastivemodel":
        return "contrastive"
    if cfg.MASK.ENABLE:
        return "masked"
    if cfg.DETECTION.ENABLE:
        return "detection"
    if cfg.DATA.LABEL_COLUMNS:
        return "multiheadprobe" if cfg.MODEL.TUNING == "frozen" else "multihead"
    if cfg.MODEL.TUNING == "frozen":
        return "multilabelprobe" if cfg.DATA.MULTI_LABEL else "probe"
    return "multilabel" if cfg.DATA.MULTI_LABEL else "classification"


def task_traits(cfg: CfgNode) -> TaskTraits:
    """Return what the config's task declares. A task that is not registered declares nothing."""
    return _traits_by_name(task_name(cfg)) or TaskTraits()


def is_task_known(cfg: CfgNode) -> bool:
    """Tell whether the task is built in or registered. A stored config's task may be neither."""
    traits = _traits_by_name(task_name(cfg))
    return traits is not None


def check_task_options(cfg: CfgNode) -> Iterator[str]:
    """Yield the messages of the task's `check_config`, if the task's class has been imported."""
    task_class = _registered_class(task_name(cfg))
    if task_class is not None:
        yield from task_class.check_config(cfg)  # type: ignore[attr-defined]


def _traits_by_name(name: str) -> TaskTraits | None:
    task_class = _registered_class(name)
    if task_class is None:
        return BUILTIN_TASKS.get(name.replace("_", "").lower())
    return TaskTraits(*(getattr(task_class, field) for field in TaskTraits._fields))


def _registered_class(name: str) -> type | None:
    try:
        return lookup(TASK_REGISTRY, name, "TASK_NAME")
    except NotRegistered:
        return None
