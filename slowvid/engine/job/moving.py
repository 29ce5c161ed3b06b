"""Moving files of the output folder into a numbered sub-folder, such as `earlier_run_1`."""

import itertools
import os
from collections.abc import Iterable

from slowvid.utils.files import move, pathmgr


def unused_folder(parent: str, stem: str) -> str:
    """Return the first of `parent/stem_1`, `parent/stem_2` and so on that does not exist."""
    paths = (os.path.join(parent, f"{stem}_{number}") for number in itertools.count(1))
    return next(path for path in paths if not pathmgr.exists(path))


def move_into(destination: str, paths: Iterable[str], output_dir: str) -> bool:
    """Move files to `destination`, where each keeps its path relative to `output_dir`.

    Paths that do not exist, or that lie outside `output_dir`, are skipped.

    Returns:
        Whether any file was moved.
    """
    has_moved = False
    for path in paths:
        relative_path = os.path.relpath(path, output_dir)
        is_inside = relative_path.split(os.sep)[0] not in (os.pardir, os.curdir)
        if is_inside and pathmgr.exists(path):
            move(path, os.path.join(destination, relative_path))
            has_moved = True
    return has_moved
