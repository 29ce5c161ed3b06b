"""Forking safely from a process that may hold CUDA tensors."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def garbage_frozen() -> Iterator[None]:
    """Keep a child that is forked in this block from garbage-collecting its parent's objects.

    Freeing one of the parent's CUDA tensors would abort the child.
    """
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
