"""Checks that the videos in a list exist, allowing for small differences in their spelling."""

import os
import unicodedata
from collections.abc import Iterator

from slowvid.datasets.catalog.folders import VIDEO_EXTENSIONS
from slowvid.datasets.catalog.listing import resolve
from slowvid.utils.errors import UserError
from slowvid.utils.files import is_local, list_folder, shares_bucket


class VideoFinder:
    """Finds videos by their paths relative to `root`.

    Each folder is listed once, because a lookup for each video takes minutes on a network drive.
    """

    def __init__(self, root: str) -> None:
        self.root = root
        self._entries_by_folder: dict[str, set[str] | None] = {}
        self._stems_by_folder: dict[str, dict[str, list[str]]] = {}

    def find(self, name: str) -> str | None:
        """Return the spelling under which `name` exists. A web URL is assumed to exist."""
        if self._exists(name):
            return name
        return next((spelling for spelling in _spellings(name) if self._exists(spelling)), None)

    def find_by_stem(self, name: str) -> str | None:
        """Return the video that `name` stands for, if `name` lacks only the extension."""
        for spelling in _spellings(name):
            folder, stem = _split_folder(spelling)
            files = self._videos_by_stem(folder).get(stem, [])
            if len(files) > 1:
                raise UserError(
                    f"{name} may be {' or '.join(files)} in {os.path.join(self.root, folder)}. "
                    "Give the extension in the list, or keep one of the files there."
                )
            if files:
                return folder + files[0]
        return None

    def _videos_by_stem(self, folder: str) -> dict[str, list[str]]:
        if folder not in self._stems_by_folder:
            by_stem: dict[str, list[str]] = {}
            for entry in sorted(self._entries(folder) or ()):
                if entry.lower().endswith(VIDEO_EXTENSIONS):
                    by_stem.setdefault(entry.rpartition(".")[0], []).append(entry)
            self._stems_by_folder[folder] = by_stem
        return self._stems_by_folder[folder]

    def _entries(self, folder: str) -> set[str] | None:
        if folder not in self._entries_by_folder:
            self._entries_by_folder[folder] = self._list(folder)
        return self._entries_by_folder[folder]

    def _exists(self, name: str) -> bool:
        folder, file_name = _split_folder(name.rstrip("/"))
        entries = self._entries(folder)
        if entries is None:
            path = resolve(self.root, name)
            return not is_local(path) or os.path.exists(path)
        return file_name in entries

    def _list(self, folder: str) -> set[str] | None:
        """Return the names in a folder, or None if the folder may exist but cannot be listed."""
        path = resolve(self.root, folder)
        # No request goes to a bucket that only the list names.
        if not (is_local(path) or shares_bucket(path, self.root)):
            return None
        try:
            if not is_local(path):
                return set(list_folder(path))
            with os.scandir(path) as entries:
                return {entry.name for entry in entries if not _is_broken_link(entry)}
        except PermissionError:
            return None
        except (OSError, ValueError):
            return set()


def _is_broken_link(entry: os.DirEntry[str]) -> bool:
    return entry.is_symlink() and not os.path.exists(entry.path)


def _split_folder(name: str) -> tuple[str, str]:
    """Split a path into its folder, with any final slash, and its last part."""
    folder, slash, last_part = name.rpartition("/")
    return folder + slash, last_part


def _spellings(name: str) -> Iterator[str]:
    """Yield what a name may stand for if it was padded, or written on Windows or macOS."""
    name = name.strip().strip("'").replace("\\", "/")
    yield name
    if not name.isascii():
        for form in ("NFC", "NFD"):
            yield os.fsdecode(unicodedata.normalize(form, name).encode(errors="surrogateescape"))
