"""Finding a data folder's files and folders by name, in any letter case."""

import contextlib
import os
from collections.abc import Sequence

from slowvid.datasets.catalog.lists.cells import SPLIT_NAMES
from slowvid.utils.files import is_folder, is_local, is_store, pathmgr


def is_file(path: str) -> bool:
    try:
        return pathmgr.isfile(path)
    except NotImplementedError:  # A web server's folders cannot be looked into.
        return False


class Lookup:
    """Lists each folder once, as that takes a store a request for every thousand videos."""

    def __init__(self) -> None:
        self._spellings: dict[str, dict[str, str]] = {}

    def first_file(self, folder: str, names: Sequence[str]) -> str:
        return next(filter(is_file, self.paths_named(folder, names)), "")

    def first_folder(self, folder: str, split: str) -> str:
        return next(filter(is_folder, self.paths_named(folder, SPLIT_NAMES[split])), "")

    def paths_named(self, folder: str, names: Sequence[str]) -> list[str]:
        """Return the paths in `folder` that may have these names, in any letter case."""
        if not folder:
            return []
        if folder not in self._spellings and (is_local(folder) or is_store(folder)):
            with contextlib.suppress(OSError):
                self._spellings[folder] = {it.lower(): it for it in sorted(pathmgr.ls(folder))}
        spelt = self._spellings.get(folder, {name.lower(): name for name in names})
        return [os.path.join(folder, spelt[it.lower()]) for it in names if it.lower() in spelt]
