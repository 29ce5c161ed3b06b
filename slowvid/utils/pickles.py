"""Reading a pickle of plain data and NumPy arrays, without running any code in it.

A pickle can call only what `find_class` hands it, and that is one of the stand-ins below. It does
not even get NumPy's constructors, as they would build arrays of object pointers from its bytes.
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
    """Load a Python 2 or 3 pickle of containers, numbers, strings and NumPy arrays.

    Args:
        data: The pickle's bytes.
        path: The file that they come from, for error messages.

    Returns:
        The pickled value.

    Raises:
        UserError: If the pickle is damaged, or holds any other kind of object.
    """
    try:
        return _without_stand_ins(_RestrictedUnpickler(io.BytesIO(data), encoding="latin1").load())
    except UnsafePickle as error:
        raise UnsafePickle(
            f"{path} holds Python objects ({error}), and reading them could run code. "
            "Save only its numbers, texts and arrays to a new file."
        ) from None
    except Exception:  # Damage can surface as nearly any exception.
        raise UserError(f"{path} is damaged, or is not a pickle.") from None


class _DTypeStandIn:
    """Stands in for `np.dtype`, and allows only numeric, boolean and string dtypes."""

    def __init__(self, code: str, *_: Any) -> None:
        self.dtype = np.dtype(str(code))
        if self.dtype.kind not in "biufcSU":
            raise UnsafePickle(f"an array of type {code}")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _ArrayStandIn(np.ndarray):
    """Stands in for `np.ndarray`, and takes its dtype only from a `_DTypeStandIn`."""

    def __setstate__(self, state: Any) -> None:
        *_, shape, dtype, is_fortran, data = state
        super().__setstate__((1, shape, _real_dtype(dtype), is_fortran, data))


def _real_dtype(stand_in: Any) -> np.dtype:
    """Return the NumPy dtype that a `_DTypeStandIn` stands for."""
    return np.dtype(stand_in.dtype.str)


def _empty_array(*_: Any) -> _ArrayStandIn:
    return _ArrayStandIn(0)


def _array_from_buffer(
    data: Any, dtype: Any, shape: Any, order: Any, axes: Any = None
) -> _ArrayStandIn:
    values = np.frombuffer(bytearray(data), _real_dtype(dtype))
    if axes is not None:
        return values.reshape(shape).transpose(axes).view(_ArrayStandIn)
    return values.reshape(shape, order=order).view(_ArrayStandIn)


def _scalar(dtype: Any, data: str | bytes) -> Any:
    return np.frombuffer(_bytes(data), _real_dtype(dtype))[0].item()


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
    "numpy.dtype": _DTypeStandIn,
    "numpy.ndarray": None,  # Only ever an argument of `_reconstruct`.
}


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # NumPy 2 and Python 2 have other names for the same modules.
        canonical_module = f"{module}.".replace("._core.", ".core.")
        canonical_name = canonical_module.replace("__builtin__", "builtins") + name
        if canonical_name not in _STAND_INS:
            raise UnsafePickle(f"{module}.{name}")
        return _STAND_INS[canonical_name]


def _without_stand_ins(value: Any) -> Any:
    """Turn every `_ArrayStandIn` in nested containers into a plain array."""
    if isinstance(value, _ArrayStandIn):
        return value.view(np.ndarray)
    if isinstance(value, dict):
        return {key: _without_stand_ins(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_without_stand_ins(item) for item in value)
    return value
