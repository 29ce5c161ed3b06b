"""The output folder: one job at a time, and no run mixed up with an earlier one."""

import contextlib
import itertools
import logging
import os
from collections.abc import Iterator, Mapping, Sequence

from slowvid.checkpoint.files import read_checkpoint
from slowvid.checkpoint.run_files import EVALUATIONS_FILE, METRICS_FILE, fold_folder
from slowvid.checkpoint.store import CheckpointStore
from slowvid.config import CfgNode
from slowvid.config.loading import stored_text
from slowvid.config.origins import CONFIG_FILE, TEST_CONFIG_FILE
from slowvid.engine.hooks.pictures import TRAIN_FOLDER, VAL_FOLDER
from slowvid.engine.hooks.records import (
    VAL_ITER_FOLDER,
    read_record,
    tensorboard_folder,
)
from slowvid.utils.errors import UserError
from slowvid.utils.files import (
    LOCK_FILE,
    atomic_write,
    is_folder,
    is_local,
    is_store,
    locked,
    move,
    pathmgr,
    read_text,
    require_writable,
)
from slowvid.utils.stores import client
from slowvid.utils.types import Record

logger = logging.getLogger(__name__)

_TEST_FILES = ("test_predictions", TEST_CONFIG_FILE, "report.html", "detections")


@contextlib.contextmanager
def claim(folder: str) -> Iterator[None]:
    """Make the folder, and hold its lock."""
    if pathmgr.isdir(os.path.join(fold_folder(folder, 1), "lists")):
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
            stack.callback(client.release, os.path.join(folder, LOCK_FILE))
        yield


def save_config(cfg: CfgNode) -> None:
    if cfg.TRAIN.ENABLE and is_store(cfg.OUTPUT_DIR):
        # Only now, so that a job which is refused, or only tests, ends no other.
        client.take_over(os.path.join(cfg.OUTPUT_DIR, LOCK_FILE))
        CheckpointStore(cfg.OUTPUT_DIR, cfg.TASK).remove_partial_files()
    name = CONFIG_FILE if cfg.TRAIN.ENABLE else TEST_CONFIG_FILE
    with atomic_write(os.path.join(cfg.OUTPUT_DIR, name), "w") as file:
        file.write(stored_text(cfg))


def set_earlier_run_aside(cfg: CfgNode, store: CheckpointStore) -> None:
    """Before a fresh start: old checkpoints would pass for this run's newest."""
    folder = cfg.OUTPUT_DIR
    paths = [*store.paths(), *store.shard_folders()]
    for section in ("TRAIN", "TEST"):
        named = cfg[section].CHECKPOINT_FILE_PATH
        if named and os.path.realpath(named) in map(os.path.realpath, paths):
            raise UserError(
                f"{section}.CHECKPOINT_FILE_PATH belongs to an earlier run in OUTPUT_DIR, which a "
                "fresh start would move aside. Choose another OUTPUT_DIR."
            )
    if pathmgr.isfile(os.path.join(folder, METRICS_FILE)):
        paths += _files(folder, METRICS_FILE, EVALUATIONS_FILE, CONFIG_FILE, *_TEST_FILES)
        paths += _files(os.path.join(folder, TRAIN_FOLDER), "iter_")
        paths += _files(tensorboard_folder(cfg), "events.out.tfevents", VAL_ITER_FOLDER)
        if is_folder(os.path.join(folder, VAL_FOLDER)):
            paths.append(os.path.join(folder, VAL_FOLDER))
    if paths:
        aside = _move_aside(paths, folder, "earlier_run")
        logger.warning(f"This run starts afresh. An earlier run's files were moved to {aside}.")


def make_room_for_test(cfg: CfgNode, sets: Mapping[str, tuple[str, int]]) -> None:
    """Move a test of other videos aside. `sets` gives each set's digest and number of videos."""
    folder, path = cfg.OUTPUT_DIR, os.path.join(cfg.OUTPUT_DIR, METRICS_FILE)
    lines = read_text(path).splitlines(keepends=True) if pathmgr.isfile(path) else []
    tests = {line: it for line in lines if (it := read_record(line)).get("_type") == "test_final"}

    def is_of_others(record: Record) -> bool:
        count = record.get("num_videos", 0) + record.get("num_skipped", 0)
        digest, expected = sets.get(record.get("set", ""), (record.get("videos_digest"), count))
        return record.get("videos_digest", digest) != digest or count != expected

    if any(map(is_of_others, tests.values())):
        pickle = filter(None, [cfg.TEST.SAVE_RESULTS_PATH])
        aside = _move_aside(_files(folder, *_TEST_FILES, *pickle), folder, "earlier_test")
        for place, is_test in ((aside, True), (folder, False)):
            with atomic_write(os.path.join(place, METRICS_FILE), "w") as file:
                file.writelines(line for line in lines if (line in tests) == is_test)
        logger.warning(f"An earlier test was of other videos. Its results were moved to {aside}.")
    if not cfg.TRAIN.ENABLE:
        save_config(cfg)
    elif pathmgr.isfile(outdated := os.path.join(folder, TEST_CONFIG_FILE)):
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


def _move_aside(paths: Sequence[str], folder: str, stem: str) -> str:
    names = (os.path.join(folder, f"{stem}_{number}") for number in itertools.count(1))
    aside = next(name for name in names if not pathmgr.exists(name))
    for path in paths:
        if not (inside := os.path.relpath(path, folder)).startswith(".."):
            move(path, os.path.join(aside, inside))
    return aside


def _files(folder: str, *prefixes: str) -> list[str]:
    names = pathmgr.ls(folder) if pathmgr.isdir(folder) else []
    return [os.path.join(folder, name) for name in names if name.startswith(prefixes)]
