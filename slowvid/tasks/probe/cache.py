"""A folder of features that runs share, with a file for each video."""

import hashlib
import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from slowvid.datasets import VideoDataset
from slowvid.datasets.identity.content import identify_together
from slowvid.datasets.upkeep.result_folder import file_version
from slowvid.utils.errors import UserError
from slowvid.utils.files import atomic_write, is_local, require_writable

_FORMAT_VERSION = 1


class FeatureCache:
    """Building it is a collective.

    A file's name follows from all that decides its content, so nothing in it is ever out of date.
    `settings` are the part of that which all videos share. A remote video cannot be checked for
    changes, so its features serve only the run in the folder `run`.
    """

    def __init__(
        self, root: str, settings: Mapping[str, Any], videos: VideoDataset, run: str
    ) -> None:
        if not is_local(root):
            raise UserError(f"PROBE.CACHE_DIR {root} is not a local folder.")
        home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
        root = os.path.expanduser(root or os.path.join(home, "slowvid", "features"))
        self._settings = json.dumps({"format_version": _FORMAT_VERSION, **settings}, indent=1)
        self.folder = os.path.join(root, _digest(self._settings)[:16])
        contents = identify_together(videos.media, len(videos))[:, 0].tolist()
        self._names = np.array(
            [_name(videos, index, content, run) for index, content in enumerate(contents)], "S32"
        )

    def open_for_writing(self) -> None:
        try:
            require_writable(self.folder)
        except UserError as error:
            raise UserError(f"{error} Set PROBE.CACHE_DIR.") from None
        with atomic_write(os.path.join(self.folder, "settings.json"), "w") as file:
            print(self._settings, file=file)

    def has(self, index: int) -> bool:
        return os.path.isfile(self._path(index))

    def read(self, index: int, mapped: bool = False) -> np.ndarray:
        try:
            return np.load(self._path(index), "r" if mapped else None)
        except (OSError, ValueError, EOFError):
            raise UserError(
                f"{self._path(index)} is damaged or gone. Delete it, and start the command again."
            ) from None

    def write(self, index: int, features: np.ndarray) -> None:
        with atomic_write(self._path(index)) as file:
            np.save(file, features)

    def _path(self, index: int) -> str:
        name = self._names[index].decode()
        return os.path.join(self.folder, name[:2], f"{name}.npy")


def _name(videos: VideoDataset, index: int, content: int, run: str) -> str:
    """The content's digest covers only parts of a file, so its time counts too."""
    versions = [
        file_version(it) if is_local(it) else (it, os.path.abspath(run))
        for it in videos.media(index)
    ]
    # Where the content is not known, only the name tells videos apart.
    return _digest(repr([content or videos.name(index), versions, videos.catalog.span(index)]))


def _digest(text: str) -> str:
    return hashlib.blake2b(os.fsencode(text), digest_size=16).hexdigest()
