"""Keeping a run that came from someone else off the network."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from slowvid.utils.errors import UserError

_EVENTS = frozenset({"socket.getaddrinfo", "socket.gethostbyname", "socket.connect"})
# While offline, the connections that were tried.
_attempts: ContextVar[list[str] | None] = ContextVar("attempts", default=None)
_REFUSAL = (
    "The run names a URL, which is never fetched unasked. If you trust it, add "
    "--opts DATA.ALLOW_URLS True."
)


@contextlib.contextmanager
def offline() -> Iterator[None]:
    """Refuse connections inside. Any key can name a URL, and so can any list that a key names."""
    _watch_sockets()
    attempts: list[str] = []
    token = _attempts.set(attempts)
    try:
        yield
    finally:
        _attempts.reset(token)
        if attempts:  # The code inside may have taken the refusal for a missing file.
            raise UserError(_REFUSAL)


@functools.cache  # Such a hook cannot be removed.
def _watch_sockets() -> None:
    sys.addaudithook(_refuse)


def _refuse(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _EVENTS and (attempts := _attempts.get()) is not None:
        attempts.append(event)
        raise UserError(_REFUSAL)
