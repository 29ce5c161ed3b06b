"""Turning a grid of options and a number of seeds into a sweep's runs."""

import hashlib
import itertools
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from slowvid.config import CfgNode, with_keys
from slowvid.config.fingerprint import SPLIT_KEYS, config_values
from slowvid.config.grid import Grid
from slowvid.config.schema import named_block
from slowvid.datasets.catalog.splitting import PLACE_KEYS
from slowvid.runs.files import SWEEP_VIDEOS_FILE
from slowvid.utils.errors import UserError, without_secrets

# Settings can be compared only on the same videos, so a grid cannot vary what chooses those.
_OPTIONS_OF_THE_SPLIT = (
    *SPLIT_KEYS,
    *(f"DATA.{name}" for name in PLACE_KEYS),
    *("DATA.SPLIT_RUN_DIR", "DATA.GROUP_COLUMN", "DATA.GROUP_PATTERN", "DATA.AUTO_GROUPS"),
    *("DATA.COLUMNS", "DATA.ANNOTATION_FPS", "DATA.POINT_EVENT_SECONDS"),
    *("DATA.SUMMARY_FILE", "VAL.MAX_SAMPLES", "TEST.MAX_SAMPLES", "VAL.SETS", "TEST.SETS"),
)
_UNSAFE_IN_FOLDER_NAMES = re.compile(r"[^A-Za-z0-9_.=,+-]+")
_MAX_FOLDER_NAME_LENGTH = 120


class PlannedRun(NamedTuple):
    """One setting with one seed."""

    #: The value of each of the grid's options, as text without secrets.
    setting: dict[str, str]
    #: The run's folder, relative to the sweep's.
    name: str
    #: All of the run's command-line overrides.
    overrides: list[str]
    cfg: CfgNode

    @property
    def sweep_cfg(self) -> CfgNode:
        """The run's config with the sweep's folder as its `OUTPUT_DIR`."""
        folder = os.path.dirname(os.path.dirname(self.cfg.OUTPUT_DIR))
        return with_keys(self.cfg, {"OUTPUT_DIR": folder})


def plan_runs(
    grid: Grid, num_seeds: int, overrides: Sequence[str], load: Callable[[list[str]], CfgNode]
) -> list[PlannedRun]:
    """Return the runs in their order: every setting with the first seed, then with the next.

    Args:
        grid: The values to try.
        num_seeds: How many seeds to use, from the config's `RNG_SEED` on.
        overrides: The overrides that all runs share.
        load: Takes overrides, and returns the checked config.
    """
    _check_grid(grid, overrides)
    runs_by_setting = []
    settings_by_config: dict[str, str] = {}
    for values in itertools.product(*grid.values()):
        typed = dict(zip(grid, values, strict=True))
        words = [*overrides, *itertools.chain.from_iterable(typed.items())]
        setting = {key: without_secrets(value) for key, value in typed.items()}
        title = " ".join(f"{key} {value}" for key, value in setting.items())
        try:
            cfg = load(words)
            _check_config(cfg, num_seeds)
        except UserError as error:
            raise UserError(f"With {title}: {error}" if title else str(error)) from None
        identity = repr(config_values(cfg))
        if identity in settings_by_config:
            raise UserError(f"{settings_by_config[identity]} and {title} are the same setting.")
        settings_by_config[identity] = title

        runs = []
        for seed in range(cfg.RNG_SEED, cfg.RNG_SEED + num_seeds):
            name = os.path.join(_folder_name(setting), f"seed_{seed}")
            run_words = [*words, "RNG_SEED", str(seed)]
            run_words += ["OUTPUT_DIR", os.path.join(cfg.OUTPUT_DIR, name)]
            run_words += ["DATA.SUMMARY_FILE", os.path.join(cfg.OUTPUT_DIR, SWEEP_VIDEOS_FILE)]
            runs.append(PlannedRun(setting, name, run_words, load(run_words)))
        runs_by_setting.append(runs)
    return [run for runs_of_seed in zip(*runs_by_setting, strict=True) for run in runs_of_seed]


def _check_grid(grid: Grid, overrides: Sequence[str]) -> None:
    for key in grid:
        if key == "RNG_SEED":
            raise UserError("For several seeds, use --seeds N in place of --grid RNG_SEED.")
        if key == "OUTPUT_DIR":
            raise UserError("A sweep names its runs' folders itself. Remove --grid OUTPUT_DIR.")
        if named_block(key)[1] in _OPTIONS_OF_THE_SPLIT:
            raise UserError(
                f"--grid {key} would give the runs different videos, so that their scores could "
                "not be compared. Make a sweep for each value. To vary the split, use `crossval`."
            )
        if key in overrides[::2]:
            raise UserError(f"{key} is both in --grid and an override. Remove the override.")


def _check_config(cfg: CfgNode, num_seeds: int) -> None:
    if not (cfg.TRAIN.ENABLE and cfg.TRAIN.EVAL_PERIOD):
        raise UserError(
            "A sweep trains its runs and ranks them by validation. It needs TRAIN.ENABLE True, and "
            "a TRAIN.EVAL_PERIOD above 0."
        )
    if cfg.TEST.CHECKPOINT_FILE_PATH:
        raise UserError("A sweep tests each run's own weights. Unset TEST.CHECKPOINT_FILE_PATH.")
    for split in ("VAL", "TEST"):
        if num_seeds > 1 and cfg[split].SHUFFLE and cfg[split].MAX_SAMPLES:
            raise UserError(
                f"With {split}.SHUFFLE and {split}.MAX_SAMPLES, each seed would be scored on other "
                f"videos. Set {split}.SHUFFLE False."
            )


def _folder_name(setting: Mapping[str, str]) -> str:
    """Return a name such as "SOLVER.BASE_LR=0.1,MODEL.ARCH=c2d", which no other setting has."""
    name = ",".join(f"{key}={value}" for key, value in sorted(setting.items())) or "config"
    safe_name = _UNSAFE_IN_FOLDER_NAMES.sub("_", name)[:_MAX_FOLDER_NAME_LENGTH]
    if safe_name == name:
        return name
    return f"{safe_name}-{hashlib.sha256(os.fsencode(name)).hexdigest()[:8]}"
