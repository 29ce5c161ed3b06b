"""Forking safely from a process that may hold CUDA tensors."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def garbage_frozen() -> Iterator[None]:
    """A child forked in here never collects our garbage: freeing CUDA tensors would abort it."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
