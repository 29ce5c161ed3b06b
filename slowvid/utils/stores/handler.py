"""The iopath handler through which `pathmgr` reaches object storage."""

import contextlib
import io
from collections.abc import Sequence
from typing import IO, Any

from iopath.common.file_io import PathHandler

from slowvid.utils.errors import UserError
from slowvid.utils.stores import PROTOCOLS, client


class StoreHandler(PathHandler):
    """Reads and writes whole objects."""

    def __init__(self, protocols: Sequence[str] = PROTOCOLS) -> None:
        super().__init__()
        self._protocols = protocols

    def _get_supported_prefixes(self) -> list[str]:
        # The longest prefix wins, so a user's own handler for `s3://` comes before this one.
        return [f"{protocol}:/" for protocol in self._protocols]

    def _open(
        self, path: str, mode: str = "r", buffering: int = -1, **text_options: Any
    ) -> IO[Any]:
        if mode.strip("bt") not in ("r", "w", "a"):
            raise ValueError(f"An object cannot be opened with the mode {mode!r}.")
        file = io.BytesIO(client.get(path)) if "r" in mode else _Upload(path, "a" in mode)
        if "b" in mode:
            return file
        text_options.setdefault("encoding", "utf-8")
        return io.TextIOWrapper(file, **text_options)

    def _exists(self, path: str) -> bool:
        return bool(client.kind_of(path))

    def _isfile(self, path: str) -> bool:
        return client.kind_of(path) == "file"

    def _isdir(self, path: str) -> bool:
        return client.kind_of(path) == "directory"

    def _ls(self, path: str) -> list[str]:
        return list(client.entries(path))

    def _mkdirs(self, path: str) -> None:
        """Do nothing: a folder exists once it holds an object.

        fsspec's `mkdirs` would create a new bucket if the bucket's name had a typo.
        """

    def _rm(self, path: str) -> None:
        client.remove(path)

    def _get_local_path(self, path: str, force: bool = False) -> str:
        raise UserError(f"{path} is in an object store, but this needs a local copy.")


class _Upload(io.BytesIO):
    """A buffer that is uploaded when it is closed. With `appends`, it starts as the old object."""

    def __init__(self, path: str, appends: bool) -> None:
        self._path = ""  # If the download fails, closing must not replace the object.
        with contextlib.suppress(FileNotFoundError):
            self.write(client.get(path) if appends else b"")
        self._path = path

    def close(self) -> None:
        path, self._path = self._path, ""
        if path:
            client.put(path, self.getvalue())
        super().close()
