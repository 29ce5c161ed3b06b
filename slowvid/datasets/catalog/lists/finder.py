"""Telling whether the paths in a list exist."""

import os
import unicodedata
from collections.abc import Iterator

from slowvid.datasets.catalog.folders import VIDEO_EXTENSIONS
from slowvid.datasets.catalog.listing import resolve
from slowvid.utils.errors import UserError
from slowvid.utils.files import is_local, list_folder, shares_bucket


class Finder:
    """Lists each folder once, as a lookup for each video takes minutes on a network drive."""

    def __init__(self, root: str) -> None:
        self.root = root
        self._folders: dict[str, set[str] | None] = {}
        self._stems: dict[str, dict[str, list[str]]] = {}

    def find(self, name: str) -> str | None:
        """Return the spelling under which `name` exists. URLs are taken on trust."""
        if self._exists(name):
            return name
        return next((other for other in _spellings(name) if self._exists(other)), None)

    def find_by_stem(self, name: str) -> str | None:
        """Return the video that `name` stands for, if it lacks only the extension."""
        for spelling in _spellings(name):
            folder, slash, leaf = spelling.rpartition("/")
            if (folder := folder + slash) not in self._stems:
                stems = self._stems.setdefault(folder, {})
                for entry in sorted(self._entries(folder) or ()):
                    if entry.lower().endswith(VIDEO_EXTENSIONS):
                        stems.setdefault(entry.rpartition(".")[0], []).append(entry)
            entries = self._stems[folder].get(leaf, [])
            if len(entries) > 1:
                raise UserError(
                    f"{name} may be {' or '.join(entries)} in {os.path.join(self.root, folder)}. "
                    "Give the extension in the list, or keep one of the files there."
                )
            if entries:
                return folder + entries[0]
        return None

    def _entries(self, folder: str) -> set[str] | None:
        if folder not in self._folders:
            self._folders[folder] = self._list(folder)
        return self._folders[folder]

    def _exists(self, name: str) -> bool:
        folder, slash, leaf = name.rstrip("/").rpartition("/")
        entries = self._entries(folder + slash)
        if entries is None:
            path = resolve(self.root, name)
            return not is_local(path) or os.path.exists(path)
        return leaf in entries

    def _list(self, folder: str) -> set[str] | None:
        """Return None for a folder that may exist but cannot be listed."""
        path = resolve(self.root, folder)
        # No request goes to a bucket that only the list names.
        if not (is_local(path) or shares_bucket(path, self.root)):
            return None
        try:
            if not is_local(path):
                return set(list_folder(path))
            with os.scandir(path) as entries:
                return {e.name for e in entries if not e.is_symlink() or os.path.exists(e.path)}
        except PermissionError:
            return None
        except (OSError, ValueError):
            return set()


def _spellings(name: str) -> Iterator[str]:
    """Yield what a name may stand for if it was padded, or written on Windows or macOS."""
    name = name.strip().strip("'").replace("\\", "/")
    yield name
    if not name.isascii():
        for form in ("NFC", "NFD"):
            yield os.fsdecode(unicodedata.normalize(form, name).encode(errors="surrogateescape"))
