"""Reading a pickle of plain data and NumPy arrays, without running any code in it.

A pickle can only call what `find_class` hands it. Even NumPy's own constructors are kept from it,
as they would build arrays of object pointers from the file's bytes.
"""

import collections
import io
import pickle
from typing import Any

import numpy as np

from slowvid.utils.errors import UserError

__all__ = ["load_plain_pickle"]


class UnsafePickle(UserError):
    """The file asks for a class or function that is not plain data."""


def load_plain_pickle(data: bytes, path: str) -> Any:
    """Return the containers, numbers, texts and arrays in a pickle of Python 2 or 3.

    Anything else raises `UnsafePickle`, and damage raises `UserError`. `path` is for messages.
    """
    try:
        return _plain(_Unpickler(io.BytesIO(data), encoding="latin1").load())
    except UnsafePickle as error:
        raise UnsafePickle(
            f"{path} holds Python objects ({error}), and reading them could run code. "
            "Save only its numbers, texts and arrays to a new file."
        ) from None
    except Exception:  # Damage can surface as nearly any exception.
        raise UserError(f"{path} is damaged, or is not a pickle.") from None


class _DType:
    def __init__(self, code: str, *_: Any) -> None:
        self.dtype = np.dtype(str(code))
        if self.dtype.kind not in "biufcSU":
            raise UnsafePickle(f"an array of type {code}")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array(np.ndarray):
    def __setstate__(self, state: Any) -> None:
        *_, shape, kind, is_fortran, data = state
        super().__setstate__((1, shape, _dtype(kind), is_fortran, data))


def _dtype(kind: Any) -> np.dtype:
    return np.dtype(kind.dtype.str)


def _empty_array(*_: Any) -> _Array:
    return _Array(0)


def _array_from_buffer(data: Any, kind: Any, shape: Any, order: Any, axes: Any = None) -> _Array:
    values = np.frombuffer(bytearray(data), _dtype(kind))
    if axes is not None:
        return values.reshape(shape).transpose(axes).view(_Array)
    return values.reshape(shape, order=order).view(_Array)


def _scalar(kind: Any, data: str | bytes) -> Any:
    return np.frombuffer(_bytes(data), _dtype(kind))[0].item()


def _bytes(data: str | bytes = b"", *_: Any) -> bytes:
    return data.encode("latin1") if isinstance(data, str) else data


_STAND_INS: dict[str, Any] = {
    "_codecs.encode": _bytes,
    "builtins.bytes": _bytes,
    "builtins.frozenset": frozenset,
    "builtins.set": set,
    "collections.OrderedDict": collections.OrderedDict,
    "numpy.core.multiarray._reconstruct": _empty_array,
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _array_from_buffer,
    "numpy.dtype": _DType,
    "numpy.ndarray": None,  # Only ever an argument of `_reconstruct`.
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        known = f"{module}.{name}".replace("._core.", ".core.").replace("__builtin__", "builtins")
        if known not in _STAND_INS:
            raise UnsafePickle(f"{module}.{name}")
        return _STAND_INS[known]


def _plain(value: Any) -> Any:
    if isinstance(value, _Array):
        return value.view(np.ndarray)
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_plain, value))
    return value
