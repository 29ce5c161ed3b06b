"""Every key with its default, one module an area.

Each module has what a project's module has: a nested `CONFIG_DEFAULTS`, and a `check_config(cfg)`
that yields a message for each mistake. A comment describes the keys below it, up to the next
comment: `make docs` turns them into docs/config_keys.md.
"""

from types import ModuleType

from slowvid.config import limits
from slowvid.config.defaults import (
    clips,
    curriculum,
    demo,
    detection,
    lists,
    loader,
    localisation,
    models,
    multigrid,
    mvit,
    recipes,
    run,
    solver,
    weights,
)
from slowvid.config.defaults.pretraining import contrastive, masked

MODULES: tuple[ModuleType, ...] = (
    limits,
    run,
    loader,
    solver,
    curriculum,
    lists,
    clips,
    demo,
    models,
    mvit,
    detection,
    localisation,
    contrastive,
    masked,
    multigrid,
    recipes,
    weights,
)
