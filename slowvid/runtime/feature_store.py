"""Features on disk. The probe's cache, localisation's cache and `slowvid extract` share this."""

import io
import os
import struct
import zipfile
from collections.abc import Mapping
from typing import IO, Any, NamedTuple

import numpy as np

from slowvid.datasets import ClipPipeline
from slowvid.datasets.identity.versions import feature_code_version
from slowvid.utils.files import atomic_write

# The fixed part of a zip member's header, which ends in the lengths of the two fields after it.
_ZIP_MEMBER_HEADER = struct.Struct("<26xHH")


class FeatureKey(NamedTuple):
    """Identifies the features of one video."""

    #: The path of the `.npz` file, relative to the store's folder.
    file: str
    #: A hash of what the features were computed from. A file that records another hash is stale.
    origin: str


class InvalidFeaturesError(Exception):
    """A video's file is missing, damaged or stale."""


class FeatureStore:
    """A folder with an `.npz` file for each video, which is never served when damaged or stale.

    A file holds "features", any other arrays that were written with them, and its key's "origin".
    The zip format has a checksum for each array. Several processes may write at once.
    """

    def __init__(self, folder: str) -> None:
        self.folder = folder

    def path(self, key: FeatureKey) -> str:
        """Return where a video's file is, or will be."""
        return os.path.join(self.folder, key.file)

    def has(self, key: FeatureKey) -> bool:
        """Tell whether a video's file is intact and current. This reads the whole file."""
        try:
            self.read(key)
        except InvalidFeaturesError:
            return False
        return True

    def read(self, key: FeatureKey, memory_map: bool = False) -> dict[str, np.ndarray]:
        """Return a video's arrays by name.

        Args:
            key: The video's key.
            memory_map: Map "features" instead of reading them, which skips their checksum.

        Raises:
            InvalidFeaturesError: The file is missing, damaged or stale.
        """
        path, arrays = self.path(key), {}
        try:
            with open(path, "rb") as file, zipfile.ZipFile(file) as archive:
                for member in archive.infolist():
                    name = member.filename.removesuffix(".npy")
                    if memory_map and name == "features":
                        arrays[name] = _memory_map(file, member)
                    else:
                        arrays[name] = np.load(io.BytesIO(archive.read(member)))
        except Exception as error:  # Damage can surface as nearly any exception.
            raise InvalidFeaturesError(path) from error
        if str(arrays.pop("origin", None)) != key.origin:
            raise InvalidFeaturesError(path)
        return arrays

    def write(self, key: FeatureKey, arrays: Mapping[str, np.ndarray]) -> None:
        """Store a video's "features" and any other arrays, whole or not at all."""
        # The origin comes last, so that a file whose list of members is cut short lacks it.
        members: dict[str, Any] = {**arrays, "origin": key.origin}
        with atomic_write(self.path(key)) as file:
            np.savez(file, **members)


def preprocessing_version(pipeline: ClipPipeline) -> dict[str, Any]:
    """Return what decides a video's features besides the video and the network."""
    return {
        "code": feature_code_version(),
        "views": repr([pipeline.views, pipeline.decoding_short_side, pipeline.normalize]),
        "as_stored": pipeline.as_stored,
    }


def _memory_map(file: IO[bytes], member: zipfile.ZipInfo) -> np.ndarray:
    """Map an array inside an uncompressed `.npz` file, which `np.load` cannot do."""
    file.seek(member.header_offset)
    name_length, extra_length = _ZIP_MEMBER_HEADER.unpack(file.read(_ZIP_MEMBER_HEADER.size))
    file.seek(name_length + extra_length, os.SEEK_CUR)
    np.lib.format.read_magic(file)
    shape, is_fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
    if dtype.hasobject:
        raise ValueError("An array of Python objects cannot be mapped.")
    order: Any = "F" if is_fortran_order else "C"
    return np.memmap(file, dtype, mode="r", offset=file.tell(), shape=shape, order=order)
