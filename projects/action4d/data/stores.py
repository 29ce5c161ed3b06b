"""Where the frames of a list are: in a tar archive, or in a folder.

A store is given the sorted keys of the frames that are wanted, and reads by position among them.
"""

import os
import posixpath
import re
import tarfile
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from slowvid.utils.errors import DecodeError, UserError
from slowvid.utils.files import pathmgr

from .lists import FRAME_LIMIT, WindowList, normal_name
from .volumes import parse_volume

_FRAME_NAME = re.compile(r"([0-9]{6}|[1-9][0-9]{6,11})\.npz")
_COMPRESSORS = {b"\x1f\x8b": "gunzip", b"BZh": "bunzip2", b"\xfd7zXZ": "unxz", b"(\xb5/": "unzstd"}


class Store:
    def __init__(self, path: str, windows: WindowList, keys: np.ndarray) -> None:
        self.path, self.windows, self.keys = path, windows, keys
        #: Which of the wanted frames exist.
        self.present = np.zeros(len(keys), bool)
        #: The name of some frame that is there, to show beside those that are not.
        self.example = ""

    def read(self, position: int, grid: Sequence[int]) -> np.ndarray:
        """Return bool X x Y x Z, or raise `DecodeError`."""
        name = self._name(position)
        try:
            return parse_volume(self.content(position), grid, name)
        except OSError as error:
            raise DecodeError(f"Cannot read {name}: {error.strerror or error}.") from None

    def content(self, position: int) -> bytes:
        """Return a frame's file, or raise `OSError`."""
        raise NotImplementedError

    def _name(self, position: int) -> str:
        raise NotImplementedError

    def _position(self, directory: int | None, name: str) -> int | None:
        match = _FRAME_NAME.fullmatch(name)
        if directory is None or not match:
            return None
        key = directory * FRAME_LIMIT + int(match[1])
        position = int(self.keys.searchsorted(key))
        return position if position < len(self.keys) and self.keys[position] == key else None


class Folder(Store):
    def __init__(self, path: str, windows: WindowList, keys: np.ndarray) -> None:
        super().__init__(path, windows, keys)
        for index, directory in enumerate(windows.directories):
            folder = os.path.join(path, directory)
            for name in pathmgr.ls(folder) if pathmgr.isdir(folder) else []:
                if name.endswith(".npz"):
                    self.example = self.example or f"{directory}/{name}"
                if (position := self._position(index, name)) is not None:
                    self.present[position] = True

    def content(self, position: int) -> bytes:
        with pathmgr.open(self._name(position), "rb") as file:
            return file.read()

    def _name(self, position: int) -> str:
        return os.path.join(self.path, self.windows.member(self.keys[position]))


class Archive(Store):
    """Walks the headers once and keeps an offset and a size for each frame. No file stays open."""

    def __init__(self, path: str, windows: WindowList, keys: np.ndarray) -> None:
        super().__init__(path, windows, keys)
        self._file = pathmgr.get_local_path(path)
        self._spans = np.zeros((len(keys), 2), np.int64)
        indices = {directory: index for index, directory in enumerate(windows.directories)}
        links = defaultdict(list)
        for name, member in self._members():
            directory, base = posixpath.split(name)
            if base.endswith(".npz"):
                self.example = self.example or name
            if (position := self._position(indices.get(directory or "."), base)) is None:
                continue
            if member.islnk() or member.issym():
                start = directory if member.issym() else ""
                links[normal_name(posixpath.join(start, member.linkname))].append(position)
            else:
                self._note(position, member)
        for name, member in self._members() if links else ():
            for position in links.get(name, ()):
                self._note(position, member)

    def content(self, position: int) -> bytes:
        offset, size = self._spans[position].tolist()
        with open(self._file, "rb", buffering=0) as file:
            return os.pread(file.fileno(), size, offset)

    def _name(self, position: int) -> str:
        return f"{self.windows.member(self.keys[position])} in {self.path}"

    def _note(self, position: int, member: tarfile.TarInfo) -> None:
        if member.isreg():
            self.present[position] = True
            self._spans[position] = member.offset_data, member.size

    def _members(self) -> Iterator[tuple[str, tarfile.TarInfo]]:
        try:
            with tarfile.open(self._file, "r:") as archive:
                while member := archive.next():
                    archive.members.clear()  # type: ignore[attr-defined]  # It would keep them all.
                    yield normal_name(member.name), member
        except OSError as error:
            raise UserError(f"Cannot read {self.path}: {error.strerror or error}.") from None
        except tarfile.TarError:
            raise UserError(self._why_unreadable()) from None

    def _why_unreadable(self) -> str:
        with open(self._file, "rb") as file:
            start = file.read(8)
        for magic, tool in _COMPRESSORS.items():
            if start.startswith(magic):
                return f"{self.path} is compressed, so frames cannot be read singly. Run {tool}."
        return f"{self.path} is cut short, or is not a tar archive. Copy it again, or unpack it."
