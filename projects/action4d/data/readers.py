"""Readers for the frames of a window list, from a tar archive or from a folder."""

import os
import posixpath
import re
import tarfile
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from slowvid.utils.errors import DecodeError, UserError
from slowvid.utils.files import pathmgr

from .lists import FRAME_LIMIT, WindowList, normalize_path
from .volumes import parse_volume

_FRAME_NAME = re.compile(r"([0-9]{6}|[1-9][0-9]{6,11})\.npz")
_DECOMPRESSOR_BY_MAGIC = {
    b"\x1f\x8b": "gunzip",
    b"BZh": "bunzip2",
    b"\xfd7zXZ": "unxz",
    b"(\xb5/": "unzstd",
}


class VolumeReader:
    """Reads frames by their position in `keys`.

    Args:
        path: The archive or folder.
        windows: The list that names the frames.
        keys: The sorted keys of all frames that the windows need. See `FRAME_LIMIT`.
    """

    def __init__(self, path: str, windows: WindowList, keys: np.ndarray) -> None:
        self.path, self.windows, self.keys = path, windows, keys
        #: For each of the `keys`, whether the frame's file exists.
        self.present = np.zeros(len(keys), bool)
        #: The name of any frame that exists, for the error message about missing frames.
        self.example = ""

    def read(self, position: int, grid: Sequence[int]) -> np.ndarray:
        """Return a frame as a bool array, X x Y x Z, or raise `DecodeError`."""
        name = self._location(position)
        try:
            return parse_volume(self.read_bytes(position), grid, name)
        except OSError as error:
            raise DecodeError(f"Cannot read {name}: {error.strerror or error}.") from None

    def read_bytes(self, position: int) -> bytes:
        """Return the content of a frame's file, or raise `OSError`."""
        raise NotImplementedError

    def _location(self, position: int) -> str:
        """Return where a frame's file is, as error messages show it."""
        raise NotImplementedError

    def _position(self, directory_index: int | None, file_name: str) -> int | None:
        """Return a file's position in `keys`, or None if no window needs the file."""
        match = _FRAME_NAME.fullmatch(file_name)
        if directory_index is None or not match:
            return None
        key = directory_index * FRAME_LIMIT + int(match[1])
        position = int(self.keys.searchsorted(key))
        if position < len(self.keys) and self.keys[position] == key:
            return position
        return None


class FolderReader(VolumeReader):
    """Reads frames that are separate files under a folder."""

    def __init__(self, path: str, windows: WindowList, keys: np.ndarray) -> None:
        super().__init__(path, windows, keys)
        for directory_index, directory in enumerate(windows.directories):
            folder = os.path.join(path, directory)
            if not pathmgr.isdir(folder):
                continue
            for file_name in pathmgr.ls(folder):
                if not self.example and file_name.endswith(".npz"):
                    self.example = f"{directory}/{file_name}"
                position = self._position(directory_index, file_name)
                if position is not None:
                    self.present[position] = True

    def read_bytes(self, position: int) -> bytes:
        with pathmgr.open(self._location(position), "rb") as file:
            return file.read()

    def _location(self, position: int) -> str:
        return os.path.join(self.path, self.windows.file_name(self.keys[position]))


class TarReader(VolumeReader):
    """Reads frames from an uncompressed tar archive.

    It scans the headers once, and keeps each frame's offset and size. No file stays open.
    """

    def __init__(self, path: str, windows: WindowList, keys: np.ndarray) -> None:
        super().__init__(path, windows, keys)
        self._file = pathmgr.get_local_path(path)
        self._spans = np.zeros((len(keys), 2), np.int64)  # The offset and size of each frame.
        index_by_directory = {name: index for index, name in enumerate(windows.directories)}
        positions_by_link_target = defaultdict(list)
        for name, member in self._members():
            directory, file_name = posixpath.split(name)
            if not self.example and file_name.endswith(".npz"):
                self.example = name
            position = self._position(index_by_directory.get(directory or "."), file_name)
            if position is None:
                continue
            if member.islnk() or member.issym():
                # A symbolic link is relative to its directory, and a hard link to the archive.
                relative_to = directory if member.issym() else ""
                target = normalize_path(posixpath.join(relative_to, member.linkname))
                positions_by_link_target[target].append(position)
            else:
                self._index_member(position, member)
        if positions_by_link_target:  # A second scan finds the links' targets.
            for name, member in self._members():
                for position in positions_by_link_target.get(name, ()):
                    self._index_member(position, member)

    def read_bytes(self, position: int) -> bytes:
        offset, size = self._spans[position].tolist()
        with open(self._file, "rb", buffering=0) as file:
            return os.pread(file.fileno(), size, offset)

    def _location(self, position: int) -> str:
        return f"{self.windows.file_name(self.keys[position])} in {self.path}"

    def _index_member(self, position: int, member: tarfile.TarInfo) -> None:
        if member.isreg():
            self.present[position] = True
            self._spans[position] = member.offset_data, member.size

    def _members(self) -> Iterator[tuple[str, tarfile.TarInfo]]:
        try:
            with tarfile.open(self._file, "r:") as archive:
                while member := archive.next():
                    # TarFile would keep every header in memory.
                    archive.members.clear()  # type: ignore[attr-defined]
                    yield normalize_path(member.name), member
        except OSError as error:
            raise UserError(f"Cannot read {self.path}: {error.strerror or error}.") from None
        except tarfile.TarError:
            raise UserError(self._why_unreadable()) from None

    def _why_unreadable(self) -> str:
        with open(self._file, "rb") as file:
            start = file.read(8)
        for magic, tool in _DECOMPRESSOR_BY_MAGIC.items():
            if start.startswith(magic):
                return f"{self.path} is compressed, so frames cannot be read singly. Run {tool}."
        return f"{self.path} is cut short, or is not a tar archive. Copy it again, or unpack it."
