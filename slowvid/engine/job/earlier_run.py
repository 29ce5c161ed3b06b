"""Moving an earlier run's files aside, when a new run starts in the same output folder.

Files are recognised by their exact names or by the test manifest, so the user's files stay.
"""

import contextlib
import logging
import os
import re

from slowvid.checkpoint.store import CheckpointStore
from slowvid.config import CfgNode
from slowvid.engine.hooks.tensorboard import tensorboard_folder
from slowvid.engine.job.moving import move_into, unused_folder
from slowvid.engine.job.result_files import ResultFiles
from slowvid.runs.files import (
    CONFIG_FILE,
    EVALUATIONS_FILE,
    METRICS_FILE,
    TEST_MANIFEST_FILE,
    TRACKER_ID_FILE,
    TRAIN_VISUALS_FOLDER,
    VAL_VISUALS_FOLDER,
    code_record_path,
)
from slowvid.runs.folder import RunFolder
from slowvid.utils.errors import UserError
from slowvid.utils.files import pathmgr

logger = logging.getLogger(__name__)


def set_earlier_run_aside(cfg: CfgNode, store: CheckpointStore) -> None:
    """Move an earlier run's checkpoints, logs and results to `OUTPUT_DIR/earlier_run_N`.

    Call this before a fresh start. Otherwise a later resume would load the old checkpoints.
    """
    folder = cfg.OUTPUT_DIR
    paths = [*store.paths(), *store.shard_folders()]
    _require_named_checkpoints_to_stay(cfg, paths)
    paths += _matching_files(store.folder, rf"{re.escape(store.stem)}_[a-z]+_\d+\.pyth\.damaged")
    val_images: list[str] = []
    if RunFolder(folder).has_log():
        val_folder = os.path.join(folder, VAL_VISUALS_FOLDER)
        val_images = _matching_files(val_folder, r"\d+-\d+\.png", depth=2)
        paths += _logs_and_results(cfg) + val_images
    if not paths:
        return
    destination = unused_folder(folder, "earlier_run")
    move_into(destination, paths, folder)
    for image_folder in {os.path.dirname(path) for path in val_images}:
        with contextlib.suppress(OSError):  # The folder is not empty, or is not on a disk.
            os.removedirs(image_folder)
    logger.warning(f"This run starts afresh. An earlier run's files were moved to {destination}.")


def _require_named_checkpoints_to_stay(cfg: CfgNode, paths_to_move: list[str]) -> None:
    real_paths = {os.path.realpath(path) for path in paths_to_move}
    for section in ("TRAIN", "TEST"):
        named_path = cfg[section].CHECKPOINT_FILE_PATH
        if named_path and os.path.realpath(named_path) in real_paths:
            raise UserError(
                f"{section}.CHECKPOINT_FILE_PATH belongs to an earlier run in OUTPUT_DIR, which a "
                "fresh start would move aside. Choose another OUTPUT_DIR."
            )


def _logs_and_results(cfg: CfgNode) -> list[str]:
    """Return the paths of the earlier run's logs, test results and training images."""
    folder = cfg.OUTPUT_DIR
    results = ResultFiles(folder)
    names = (METRICS_FILE, EVALUATIONS_FILE, CONFIG_FILE, TEST_MANIFEST_FILE, TRACKER_ID_FILE)
    paths = [os.path.join(folder, name) for name in names]
    paths += [code_record_path(folder, cfg.TASK), *results.files_of(results.set_names)]
    paths += _matching_files(os.path.join(folder, TRAIN_VISUALS_FOLDER), r"iter_\d+\.png")
    # Runs of version 0.1 have further events in the sub-folder val_iter.
    for event_folder in (
        tensorboard_folder(cfg),
        os.path.join(tensorboard_folder(cfg), "val_iter"),
    ):
        paths += _matching_files(event_folder, r"events\.out\.tfevents\..*")
    return paths


def _matching_files(folder: str, pattern: str, depth: int = 0) -> list[str]:
    """Return the files whose names match `pattern`, down to `depth` levels of sub-folders."""
    if not pathmgr.isdir(folder):
        return []
    paths = []
    for name in pathmgr.ls(folder):
        path = os.path.join(folder, name)
        if re.fullmatch(pattern, name):
            paths.append(path)
        elif depth:
            paths += _matching_files(path, pattern, depth - 1)
    return paths
