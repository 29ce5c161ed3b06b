"""Finding the checkpoint that a user means by a file's path or by a run's folder."""

import contextlib
import fnmatch
import os
import re
from typing import Any

from slowvid.checkpoint.files import read_checkpoint
from slowvid.checkpoint.store import CheckpointStore
from slowvid.config.sources import text_settings
from slowvid.runs.files import (
    CONFIG_FILE,
    CROSS_VALIDATION,
    TEST_CONFIG_FILE,
    final_folder,
    folder_use,
)
from slowvid.utils.errors import UserError
from slowvid.utils.files import is_file, is_folder, list_folder, read_text


def find_checkpoint(source: str) -> tuple[str, dict[str, Any]]:
    """Return a checkpoint's path and content. For a run's folder, take its best, or its latest."""
    run = os.path.expanduser(source).rstrip("/") or source
    if os.path.basename(run) == "checkpoints" and is_folder(run):
        run = os.path.dirname(run)
    if not is_folder(os.path.join(run, "checkpoints")):
        test_config = os.path.join(run, TEST_CONFIG_FILE)
        if is_file(test_config):
            raise UserError(
                f"The run in {source} saved no weights. Name those that it tested, and add "
                f"--cfg {test_config}."
            )
        if folder_use(run) == CROSS_VALIDATION:
            raise UserError(
                f"{source} holds a cross-validation, which has a model for each fold. Name "
                f"{final_folder(run)}, which `crossval --final` trains on all the videos."
            )
        return source, read_checkpoint(source)
    store = CheckpointStore(run, _task_prefix(run))
    if found := store.to_score():
        return found
    raise UserError(f"{store.folder} has no checkpoint of a run. Name a weights file.")


def checkpoint_path(source: str) -> str:
    """Return the path of the checkpoint in a run's folder, and any other `source` unchanged."""
    is_run = "checkpoints" in (os.path.basename(source), *_names_in(source))
    return find_checkpoint(source)[0] if is_run else source


def _names_in(folder: str) -> list[str]:
    with contextlib.suppress(OSError):
        return [name for name in list_folder(folder or ".") if name[0] != "."]
    return []


def _task_prefix(run: str) -> str:
    """Return the `TASK` with which the run's checkpoint names begin.

    Runs with different `TASK`s may share a folder. The folder's config is that of the latest run.
    """
    config = os.path.join(run, CONFIG_FILE)
    if is_file(config):
        settings = text_settings(read_text(config), config)
        return next((setting.text for setting in settings if setting.key == "TASK"), "")
    names = fnmatch.filter(_names_in(os.path.join(run, "checkpoints")), "*checkpoint_*.pyth")
    prefixes = {re.sub(r"_?checkpoint_.*", "", name) for name in names}
    if len(prefixes) > 1:
        raise UserError(f"{run} has checkpoints of several tasks. Name one of the files.")
    return next(iter(prefixes), "")
