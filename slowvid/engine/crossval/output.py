"""The output folder of a cross-validation, which holds the folders of its runs."""

import contextlib
import os
from collections.abc import Iterator, Sequence

from slowvid.config import CfgNode
from slowvid.config.origins import TEST_CONFIG_FILE
from slowvid.runs.files import SPLITS_FOLDER, holds_checkpoints
from slowvid.utils.errors import UserError
from slowvid.utils.files import LOCK_FILE, is_local, locked
from slowvid.utils.provisional import new_files_removed_on_error


@contextlib.contextmanager
def claim(cfg: CfgNode) -> Iterator[None]:
    """Refuse the folder of an ordinary run or test. Shard 0 holds the folder's lock."""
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
    """After an error, take back the new split and lists, unless a run has been trained on them."""
    lists = [os.path.join(folder, "lists") for folder in run_folders]
    return new_files_removed_on_error(
        [os.path.join(output_dir, SPLITS_FOLDER), *lists],
        unless=lambda: any(map(holds_checkpoints, run_folders)),
    )
