"""Loading again the model and the config with which a run was tested."""

import os
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from slowvid.checkpoint import read_checkpoint
from slowvid.config import CfgNode, config_for_set
from slowvid.config.defaults.weights import is_used_as_published
from slowvid.config.loading import stored_config
from slowvid.config.sources import override_settings
from slowvid.results.runs import SavedRun
from slowvid.runs.files import CHECKPOINTS_FOLDER
from slowvid.tasks.loaded_model import LoadedModel, with_weights
from slowvid.utils.errors import UserError
from slowvid.utils.files import is_file, read_text

# The options of the DATA section that may name a path inside DATA.PATH_TO_DATA_DIR.
_PATH_OPTIONS = ("PATH_PREFIX", "TRAIN_LIST", "VAL_LIST", "TEST_LIST", "CLASS_FILE")


def tested_model(run: SavedRun, set_name: str, cfg: CfgNode) -> LoadedModel:
    """Load the weights that a set was tested with. `cfg` is from `tested_config`."""
    if is_used_as_published(cfg):
        return with_weights(cfg.MODEL.BACKBONE, {}, cfg)
    return with_weights(*_read_tested_checkpoint(run, set_name), cfg)


def tested_config(run: SavedRun, set_name: str, overrides: Sequence[Any] = ()) -> CfgNode:
    """Return the config with which a set was tested, changed by the user's `--opts`.

    If `DATA.PATH_TO_DATA_DIR` is overridden, the paths inside the old folder move with it.
    """
    if not run.config_path:
        raise UserError(f"{run.folder.path} has no config.")
    text = read_text(run.config_path)
    user_settings = override_settings(overrides)
    extra_overrides = ["OUTPUT_DIR", run.folder.path, "TRAIN.ENABLE", False, "TEST.ENABLE", True]
    for setting in user_settings:
        # A named set's own DATA options would otherwise win over the user's.
        if set_name and setting.key.startswith("DATA."):
            extra_overrides += [f"SETS.{set_name}.{setting.key}", setting.value]
    cfg = stored_config(text, run.config_path, [*overrides, *extra_overrides])
    cfg = config_for_set(cfg, set_name)

    folder_of_set = run.settings.get(f"SETS.{set_name}.DATA.PATH_TO_DATA_DIR")
    old_folder = folder_of_set or run.settings.get("DATA.PATH_TO_DATA_DIR")
    if not old_folder:
        return cfg
    overridden_keys = {setting.key for setting in user_settings}
    for name in _PATH_OPTIONS:
        path = PurePath(cfg.DATA[name])
        is_in_old_folder = cfg.DATA[name] and path.is_relative_to(str(old_folder))
        if is_in_old_folder and f"DATA.{name}" not in overridden_keys:
            relative_parts = path.relative_to(str(old_folder)).parts
            cfg.DATA[name] = os.path.join(cfg.DATA.PATH_TO_DATA_DIR, *relative_parts)
    return cfg


def _read_tested_checkpoint(run: SavedRun, set_name: str) -> tuple[str, dict[str, Any]]:
    """Return the path and the content of the checkpoint that a test used."""
    path = _find_tested_checkpoint(run, set_name)
    checkpoint = read_checkpoint(path)
    tested_step = run.latest("test_final")[set_name]["step"]
    if "format_version" in checkpoint and checkpoint.get("step", tested_step) != tested_step:
        raise UserError(f"{path} has been saved again since it was tested.")
    return path, checkpoint


def _find_tested_checkpoint(run: SavedRun, set_name: str) -> str:
    recorded = str(run.latest("test_final")[set_name].get("checkpoint", ""))
    in_run_folder = os.path.join(run.folder.path, CHECKPOINTS_FOLDER, os.path.basename(recorded))
    if recorded == run.settings.get("TEST.CHECKPOINT_FILE_PATH"):
        candidates = (recorded, in_run_folder)
    else:  # The run's folder may have been moved or copied since, so look there first.
        candidates = (in_run_folder, recorded)
    for path in candidates:
        if is_file(path):
            return path
    raise UserError(f"The weights that were tested, {recorded}, are not here.")
