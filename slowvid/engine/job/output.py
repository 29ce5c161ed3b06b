"""A job's use of its output folder: locking it, saving the config, and reading the final scores."""

import contextlib
import os
from collections.abc import Iterator

from slowvid.checkpoint.files import read_checkpoint
from slowvid.checkpoint.store import CheckpointStore
from slowvid.config import CfgNode
from slowvid.config.loading import dump_config_without_secrets
from slowvid.runs.files import CONFIG_FILE, TEST_CONFIG_FILE, folder_use
from slowvid.runs.folder import RunFolder
from slowvid.utils.errors import UserError
from slowvid.utils.files import (
    LOCK_FILE,
    atomic_write,
    is_local,
    is_store,
    locked,
    pathmgr,
    require_writable,
)
from slowvid.utils.stores.lease import leased
from slowvid.utils.types import Record


@contextlib.contextmanager
def lock_output_dir(folder: str) -> Iterator[None]:
    """Create the output folder, and hold its lock, so that no second job writes there."""
    if use := folder_use(folder):
        raise UserError(f"OUTPUT_DIR {folder} holds {use}. Choose another.")
    try:
        pathmgr.mkdirs(folder)
    except OSError as error:
        raise UserError(f"Cannot write to OUTPUT_DIR {folder}: {error.strerror}.") from None
    lock_path = os.path.join(folder, LOCK_FILE)
    with contextlib.ExitStack() as stack:
        if is_local(folder):
            stack.enter_context(locked(lock_path, f"OUTPUT_DIR {folder}"))
        elif is_store(folder):
            require_writable(folder)
            stack.enter_context(leased(lock_path, f"OUTPUT_DIR {folder}"))
        yield


def save_config(cfg: CfgNode) -> None:
    """Write the job's resolved config. A job that only tests writes to a separate file."""
    if cfg.TRAIN.ENABLE and is_store(cfg.OUTPUT_DIR):
        # A job whose lease has lapsed may still be saving. Its partial files are deleted only now
        # that this job has passed all checks, and so is sure to take over.
        CheckpointStore(cfg.OUTPUT_DIR, cfg.TASK).remove_partial_files()
    name = CONFIG_FILE if cfg.TRAIN.ENABLE else TEST_CONFIG_FILE
    with atomic_write(os.path.join(cfg.OUTPUT_DIR, name), "w") as file:
        file.write(dump_config_without_secrets(cfg))


def save_test_config(cfg: CfgNode) -> None:
    """Make the configs in the output folder describe the test that is about to run."""
    test_config_path = os.path.join(cfg.OUTPUT_DIR, TEST_CONFIG_FILE)
    if not cfg.TRAIN.ENABLE:
        save_config(cfg)
    elif pathmgr.isfile(test_config_path):
        # The training config describes this test too, so an earlier test's config is outdated.
        pathmgr.rm(test_config_path)


def final_records(cfg: CfgNode) -> dict[str, Record]:
    """Return the job's final validation and test records, as `run_job` documents them.

    The validation is that of the best checkpoint if the run keeps one, and otherwise the last.
    """
    kinds = []
    if cfg.TRAIN.ENABLE:
        kinds.append("val_epoch")
    if cfg.TEST.ENABLE:
        kinds.append("test_final")
    best_step = _step_of_best_checkpoint(cfg)
    records = {}
    for record in RunFolder(cfg.OUTPUT_DIR).records(*kinds):
        split = "test" if record["_type"] == "test_final" else "val"
        if split == "test" or best_step is None or record["step"] == best_step:
            records[f"{record.get('set', '')} {split}".strip()] = record
    return records


def _step_of_best_checkpoint(cfg: CfgNode) -> int | None:
    path = CheckpointStore(cfg.OUTPUT_DIR, cfg.TASK).best_path
    if cfg.TRAIN.ENABLE and cfg.TRAIN.BEST_METRIC and pathmgr.isfile(path):
        return int(read_checkpoint(path)["step"])
    return None
