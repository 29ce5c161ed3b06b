"""Removing the files that a command wrote if it fails before anything depends on them."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence

from slowvid.utils.errors import StoreError
from slowvid.utils.files import pathmgr


@contextlib.contextmanager
def new_files_removed_on_error(
    folders: Sequence[str], unless: Callable[[], bool]
) -> Iterator[None]:
    """On an error, delete the files that the block added to `folders`, if `unless()` is false.

    For example, every later command in a folder must follow the split that is saved there. A split
    saved by a failed command would get in the way of the corrected command.
    """
    before = _files_in(folders)
    try:
        yield
    except StoreError:
        raise  # Nothing can be deleted from object storage that is down.
    except BaseException:
        with contextlib.suppress(OSError, StoreError):  # The first error is the one to report.
            if not unless():
                for path in _files_in(folders) - before:
                    with contextlib.suppress(FileNotFoundError):  # Another process was faster.
                        pathmgr.rm(path)
        raise


def _files_in(folders: Sequence[str]) -> set[str]:
    return {
        os.path.join(folder, name)
        for folder in folders
        if pathmgr.isdir(folder)
        for name in pathmgr.ls(folder)
    }
