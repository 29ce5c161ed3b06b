"""Finding a data folder's files and folders by name, in any letter case."""

import os
from collections.abc import Sequence

from slowvid.datasets.catalog.lists.cells import SPLIT_NAMES
from slowvid.utils.files import is_local, pathmgr


def absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path)) if path and is_local(path) else path


def is_file(path: str) -> bool:
    try:
        return pathmgr.isfile(path)
    except NotImplementedError:  # A web server's folders cannot be looked into.
        return False


def first_file(folder: str, names: Sequence[str]) -> str:
    return next((path for path in paths_named(folder, names) if is_file(path)), "")


def first_folder(folder: str, split: str) -> str:
    return next(
        (path for path in paths_named(folder, SPLIT_NAMES[split]) if os.path.isdir(path)), ""
    )


def paths_named(folder: str, names: Sequence[str]) -> list[str]:
    """Return the paths in `folder` that may have these names, in any letter case."""
    spelt = {name.lower(): name for name in names}
    if os.access(folder, os.R_OK):
        spelt |= {entry.lower(): entry for entry in sorted(os.listdir(folder))}
    return [os.path.join(folder, spelt[name.lower()]) for name in names] if folder else []
