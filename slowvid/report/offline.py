"""Keeping a run that came from someone else off the network."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from slowvid.utils.errors import UserError
from slowvid.utils.stores.client import AUDIT_EVENT, bucket_of

_EVENTS = frozenset({"socket.getaddrinfo", "socket.gethostbyname", "socket.connect"})
# While offline, the connections that were tried.
_attempts: ContextVar[list[str] | None] = ContextVar("attempts", default=None)
_buckets: ContextVar[frozenset[str]] = ContextVar("buckets", default=frozenset())
_REFUSAL = (
    "The run names a URL, which is never fetched unasked. If you trust it, add "
    "--opts DATA.ALLOW_URLS True."
)


@contextlib.contextmanager
def offline(*typed: object) -> Iterator[None]:
    """Refuse connections inside. Any key can name a URL, and so can any list that a key names.

    The buckets of the paths that the user has `typed` stay open.
    """
    _watch_sockets()
    attempts: list[str] = []
    _buckets.set(frozenset(bucket_of(str(word)) for word in typed))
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
    is_out = event in _EVENTS or (event == AUDIT_EVENT and arguments[0] not in _buckets.get())
    if is_out and (attempts := _attempts.get()) is not None:
        attempts.append(event)
        raise UserError(_REFUSAL)
