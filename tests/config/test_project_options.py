"""A project keeps an option that slowvid has too."""

from slowvid.config import default_config, task_name, with_keys
from slowvid.engine.hooks import build_hooks
from slowvid.engine.hooks.trackers import WandbTracker

CONFIG_DEFAULTS = {"DISTILL": {"TEACHER": "", "ALPHA": 0.5}, "WANDB": {"ENABLE": False}}
OWN_OPTIONS = ["PROJECTS", [__name__]]


def test_a_projects_teacher_does_not_turn_on_distillation():
    teacher = ["DISTILL.TEACHER", "teacher.pyth"]
    assert task_name(default_config(teacher)) == "distillation"
    cfg = default_config([*OWN_OPTIONS, *teacher])
    assert task_name(cfg) == task_name(with_keys(cfg, {"RNG_SEED": 2})) == "classification"


def test_a_projects_tracker_option_starts_no_second_tracker(tmp_path):
    cfg = default_config([*OWN_OPTIONS, "WANDB.ENABLE", True, "OUTPUT_DIR", str(tmp_path)])
    assert not any(isinstance(hook, WandbTracker) for hook in build_hooks(cfg))
