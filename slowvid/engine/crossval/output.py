"""The output folder of a cross-validation, which holds the output folder of each fold."""

import contextlib
import os
from collections.abc import Iterator, Sequence

from slowvid.config import CfgNode
from slowvid.runs.files import FOLD_LISTS_FOLDER, SPLITS_FOLDER, TEST_CONFIG_FILE, holds_checkpoints
from slowvid.utils.errors import UserError
from slowvid.utils.files import LOCK_FILE, is_local, locked
from slowvid.utils.provisional import new_files_removed_on_error


@contextlib.contextmanager
def claim(cfg: CfgNode) -> Iterator[None]:
    """Lock `OUTPUT_DIR` from the first node. Raise an error if it holds an ordinary run or test."""
    folder = cfg.OUTPUT_DIR
    holds_test = os.path.isfile(os.path.join(folder, TEST_CONFIG_FILE))
    if not is_local(folder) or holds_test or holds_checkpoints(folder):
        raise UserError(f"crossval needs a local OUTPUT_DIR that holds no run, unlike {folder}.")
    with contextlib.ExitStack() as stack:
        if cfg.SHARD_ID == 0:
            os.makedirs(folder, exist_ok=True)
            stack.enter_context(locked(os.path.join(folder, LOCK_FILE), f"OUTPUT_DIR {folder}"))
        yield


def provisional_lists(
    output_dir: str, run_folders: Sequence[str]
) -> contextlib.AbstractContextManager[None]:
    """Return a context that deletes the new split and fold lists if its body raises an error.

    The files are kept if any of `run_folders` has a checkpoint, which was trained on them.
    """
    list_folders = [os.path.join(folder, FOLD_LISTS_FOLDER) for folder in run_folders]
    return new_files_removed_on_error(
        [os.path.join(output_dir, SPLITS_FOLDER), *list_folders],
        unless=lambda: any(holds_checkpoints(folder) for folder in run_folders),
    )
