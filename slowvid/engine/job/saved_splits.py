"""Reusing the train, validation and test splits of the run that saved a checkpoint."""

import os

from slowvid.checkpoint.metadata import CheckpointMetadata
from slowvid.config import CfgNode, with_keys
from slowvid.config.origins import is_on_command_line, origin_of
from slowvid.datasets.catalog.splitting import PLACE_KEYS
from slowvid.runs.files import SPLITS_FOLDER
from slowvid.utils.files import absolute, is_folder


def with_splits_of_run(metadata: CheckpointMetadata, cfg: CfgNode) -> CfgNode:
    """Return a config that splits class folders in the same way as the checkpoint's run did.

    A `DATA.SPLIT_RUN_DIR` that the user has set is kept, and so is an empty override.
    """
    is_set_by_user = cfg.DATA.SPLIT_RUN_DIR and origin_of(cfg, "DATA.SPLIT_RUN_DIR") != "default"
    is_set_by_user = is_set_by_user or is_on_command_line(cfg, "DATA.SPLIT_RUN_DIR")
    run = metadata.split_run or metadata.run
    has_saved_splits = run and is_folder(os.path.join(run, SPLITS_FOLDER))
    if has_saved_splits and not is_set_by_user:
        return with_keys(cfg, {"DATA.SPLIT_RUN_DIR": run})
    return cfg


def uses_splits_of_run(metadata: CheckpointMetadata, cfg: CfgNode) -> bool:
    """Return whether a test reads the same data and splits as the checkpoint's run did."""
    has_same_paths = all(cfg.DATA[key] == metadata.values.get(f"DATA.{key}") for key in PLACE_KEYS)
    return has_same_paths or metadata.run == absolute(cfg.OUTPUT_DIR)
