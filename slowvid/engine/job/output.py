"""The output folder: its lock, its saved config and its final records."""

import contextlib
import os
from collections.abc import Iterator

from slowvid.checkpoint.files import read_checkpoint
from slowvid.checkpoint.store import CheckpointStore
from slowvid.config import CfgNode
from slowvid.config.loading import dump_config_without_secrets
from slowvid.config.origins import CONFIG_FILE, TEST_CONFIG_FILE
from slowvid.engine.hooks.records import (
    read_record,
)
from slowvid.runs.files import METRICS_FILE, fold_folder
from slowvid.utils.errors import UserError
from slowvid.utils.files import (
    LOCK_FILE,
    atomic_write,
    is_local,
    is_store,
    locked,
    pathmgr,
    read_text,
    require_writable,
)
from slowvid.utils.stores.lease import leased
from slowvid.utils.types import Record


@contextlib.contextmanager
def claim(folder: str) -> Iterator[None]:
    """Make the folder, and hold its lock."""
    if pathmgr.isfile(os.path.join(fold_folder(folder, 1), "lists", "train.csv")):
        raise UserError(f"OUTPUT_DIR {folder} holds a cross-validation. Choose another.")
    try:
        pathmgr.mkdirs(folder)
    except OSError as error:
        raise UserError(f"Cannot write to OUTPUT_DIR {folder}: {error.strerror}.") from None
    with contextlib.ExitStack() as stack:
        if is_local(folder):
            stack.enter_context(locked(os.path.join(folder, LOCK_FILE), f"OUTPUT_DIR {folder}"))
        elif is_store(folder):
            require_writable(folder)
            stack.enter_context(leased(os.path.join(folder, LOCK_FILE), f"OUTPUT_DIR {folder}"))
        yield


def save_config(cfg: CfgNode) -> None:
    if cfg.TRAIN.ENABLE and is_store(cfg.OUTPUT_DIR):
        # Only now, so that a job which is refused deletes nothing of one whose lease has lapsed.
        CheckpointStore(cfg.OUTPUT_DIR, cfg.TASK).remove_partial_files()
    name = CONFIG_FILE if cfg.TRAIN.ENABLE else TEST_CONFIG_FILE
    with atomic_write(os.path.join(cfg.OUTPUT_DIR, name), "w") as file:
        file.write(dump_config_without_secrets(cfg))


def save_test_config(cfg: CfgNode) -> None:
    """After training, the run's own config describes the test too."""
    if not cfg.TRAIN.ENABLE:
        save_config(cfg)
    elif pathmgr.isfile(outdated := os.path.join(cfg.OUTPUT_DIR, TEST_CONFIG_FILE)):
        pathmgr.rm(outdated)


def final_records(cfg: CfgNode) -> dict[str, Record]:
    """Return each set's last test, and its validation of the best weights or else the last."""
    path, best = (
        os.path.join(cfg.OUTPUT_DIR, METRICS_FILE),
        CheckpointStore(cfg.OUTPUT_DIR, cfg.TASK).best_path,
    )
    has_best = cfg.TRAIN.ENABLE and cfg.TRAIN.BEST_METRIC and pathmgr.isfile(best)
    step = read_checkpoint(best)["step"] if has_best else None
    kinds = {"val_epoch": "val" * cfg.TRAIN.ENABLE, "test_final": "test" * cfg.TEST.ENABLE}
    found = {}
    for record in map(read_record, read_text(path).splitlines() if pathmgr.isfile(path) else ()):
        split = kinds.get(record.get("_type", ""))
        if split == "test" or (split and step in (None, record["step"])):
            found[f"{record.get('set', '')} {split}".strip()] = record
    return found
