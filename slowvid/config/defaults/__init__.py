"""Every config option with its default, in one module for each area.

Each module has what a project's config module has: a nested `CONFIG_DEFAULTS`, and a
`check_config(cfg)` that yields an error message for each mistake. Each option in
`CONFIG_DEFAULTS` has its own comment above it. `make docs` turns these comments into
docs/config_keys.md, with the start of each module's docstring as a heading.
"""

from types import ModuleType

from slowvid.config import limits
from slowvid.config.defaults import (
    clips,
    curriculum,
    debugging,
    demo,
    detection,
    distillation,
    heads,
    inputs,
    lists,
    loader,
    localisation,
    models,
    multigrid,
    mvit,
    recipes,
    run,
    solver,
    trackers,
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
    heads,
    clips,
    inputs,
    demo,
    models,
    mvit,
    detection,
    localisation,
    contrastive,
    masked,
    distillation,
    multigrid,
    recipes,
    weights,
    debugging,
    trackers,
)
