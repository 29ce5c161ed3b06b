"""The output folder of a cross-validation, which holds the output folder of each fold."""

import contextlib
import os
from collections.abc import Sequence

from slowvid.runs.files import FOLD_LISTS_FOLDER, SPLITS_FOLDER, holds_checkpoints
from slowvid.utils.provisional import new_files_removed_on_error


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
