"""Telling the user what the decoder skipped or had to assume in a video that it can still read."""

import contextlib
import functools
import logging
from collections.abc import Iterator

# The lists that get the notices in place of the log.
_COLLECTORS: list[list[str]] = []


def report_notice(path: str, text: str) -> None:
    """Log a warning about a video, once in each process. `text` is a sentence in lower case."""
    if not _COLLECTORS:
        _warn_once(f"{path}: {text}")
    elif text not in _COLLECTORS[-1]:
        _COLLECTORS[-1].append(text)


@functools.lru_cache(maxsize=10_000)
def _warn_once(message: str) -> None:
    logging.getLogger(__name__).warning(message)


@contextlib.contextmanager
def collected_notices() -> Iterator[list[str]]:
    """Collect the texts of the notices of the `with` block, and keep them out of the log."""
    _COLLECTORS.append([])
    try:
        yield _COLLECTORS[-1]
    finally:
        _COLLECTORS.pop()
