"""Reading occupancy volumes from npz files, and bit-packing them for the trip to the device."""

import io
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from slowvid.utils.errors import DecodeError
from slowvid.utils.files import pathmgr

# The limit on a file's unpacked size: twice what a full grid needs as a sparse matrix of 64-bit
# values and coordinates.
_MAX_BYTES_PER_CELL = 48
_MAX_OTHER_BYTES = 1 << 20


class GridMismatch(DecodeError):
    """A readable file whose size is not `ACTION4D.GRID`, so the option is probably wrong."""

    @classmethod
    def at(cls, name: str, found: str, grid: Sequence[int]) -> "GridMismatch":
        return cls(f"{name} holds {found}, but ACTION4D.GRID is {list(grid)}. Make them agree.")


def check_grid(read_frame: Callable[[], object]) -> None:
    """Read one frame, so that a wrong `ACTION4D.GRID` is an error before the job starts."""
    try:
        read_frame()
    except GridMismatch:
        raise
    except DecodeError:
        pass  # The loader reports a damaged frame when it gets there.


def read_volume(path: str, grid: Sequence[int]) -> np.ndarray:
    """Read an npz file as a bool array, X x Y x Z, or raise `DecodeError`."""
    try:
        with pathmgr.open(path, "rb") as file:
            return parse_volume(file.read(), grid, path)
    except OSError as error:
        raise DecodeError(f"Cannot read {path}: {error.strerror or error}.") from None


def parse_volume(content: bytes, grid: Sequence[int], name: str) -> np.ndarray:
    """Decode an npz file that holds a SciPy sparse matrix, or a dense array named `data`.

    Args:
        content: The file's bytes.
        grid: The expected size: X, Y and Z.
        name: What error messages call the file.

    Returns:
        A bool array, X x Y x Z, which is true where the stored value is positive.
    """
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as file:
            size = sum(member.file_size for member in file.zip.infolist())
            if size > _MAX_BYTES_PER_CELL * math.prod(grid) + _MAX_OTHER_BYTES:
                raise GridMismatch.at(name, f"{size:,} bytes", grid)
            array = _sparse_matrix(content) if "format" in file.files else file["data"]
        # Any flat or 2-D shape is in C order. Three axes in another order would be misread.
        sides = [side for side in array.shape if side > 1]
        has_other_axes = len(sides) > 2 and sides != list(grid)
        if math.prod(array.shape) != math.prod(grid) or has_other_axes:
            raise GridMismatch.at(name, f"an array of {list(array.shape)}", grid)
        dense = array if isinstance(array, np.ndarray) else array.toarray()
        return dense.reshape(grid) > 0
    except GridMismatch:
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
    """Pack eight cells into each byte: bool ... x Z becomes uint8 ... x ceil(Z / 8)."""
    return np.packbits(volumes, axis=-1, bitorder="little")


def unpack(packed: Tensor, height: int) -> Tensor:
    """Undo `pack` on the tensor's device, and return bool ... x `height`."""
    bit_positions = torch.arange(8, dtype=torch.uint8, device=packed.device)
    return ((packed[..., None] >> bit_positions) & 1).flatten(-2)[..., :height].bool()
