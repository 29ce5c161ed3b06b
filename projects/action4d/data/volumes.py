"""Occupancy volumes: out of npz files, and as one bit a cell on their way to the device."""

import io
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from slowvid.utils.errors import DecodeError
from slowvid.utils.files import pathmgr

# Twice what a full grid needs as a sparse matrix of 64-bit values and coordinates.
_MAX_BYTES_PER_CELL = 48
_MAX_OTHER_BYTES = 1 << 20


class OtherGrid(DecodeError):
    """A sound file of another size than the config's, which is then likely to be wrong."""

    @classmethod
    def at(cls, name: str, found: str, grid: Sequence[int]) -> "OtherGrid":
        return cls(f"{name} holds {found}, but ACTION4D.GRID is {list(grid)}. Make them agree.")


def check_grid(read_frame: Callable[[], object]) -> None:
    """Refuse a wrong grid size at the start. A damaged frame is left for the loader to report."""
    try:
        read_frame()
    except DecodeError as error:
        if isinstance(error, OtherGrid):
            raise


def read_volume(path: str, grid: Sequence[int]) -> np.ndarray:
    try:
        with pathmgr.open(path, "rb") as file:
            return parse_volume(file.read(), grid, path)
    except OSError as error:
        raise DecodeError(f"Cannot read {path}: {error.strerror or error}.") from None


def parse_volume(content: bytes, grid: Sequence[int], name: str) -> np.ndarray:
    """Return bool X x Y x Z from the npz of a SciPy sparse matrix, or of an array named `data`."""
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as file:
            size = sum(member.file_size for member in file.zip.infolist())
            if size > _MAX_BYTES_PER_CELL * math.prod(grid) + _MAX_OTHER_BYTES:
                raise OtherGrid.at(name, f"{size:,} bytes", grid)
            array = _sparse_matrix(content) if "format" in file.files else file["data"]
        # Any flat or 2-D shape is in C order. Three axes in another order would be misread.
        sides = [side for side in array.shape if side > 1]
        if math.prod(array.shape) != math.prod(grid) or (len(sides) > 2 and sides != list(grid)):
            raise OtherGrid.at(name, f"an array of {list(array.shape)}", grid)
        return (array if isinstance(array, np.ndarray) else array.toarray()).reshape(grid) > 0
    except OtherGrid:
        raise
    except Exception:  # Damage can surface as nearly any exception.
        raise DecodeError(
            f"{name} is damaged, or is not an npz of a sparse matrix or of numbers named `data`."
        ) from None


def _sparse_matrix(content: bytes) -> Any:
    from scipy import sparse  # Slow to import.

    matrix = sparse.load_npz(io.BytesIO(content))
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)  # SciPy would write wherever a bad index points.
    return matrix


def pack(volumes: np.ndarray) -> np.ndarray:
    """Turn bool ... x Z into uint8 ... x ceil(Z / 8): a thirtieth of float32's size."""
    return np.packbits(volumes, axis=-1, bitorder="little")


def unpack(packed: Tensor, height: int) -> Tensor:
    """Undo `pack`, on the tensor's own device."""
    places = torch.arange(8, dtype=torch.uint8, device=packed.device)
    return ((packed[..., None] >> places) & 1).flatten(-2)[..., :height].bool()
