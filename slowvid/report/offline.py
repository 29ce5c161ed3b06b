"""Blocking network access while a run's config is used, since the run may be someone else's.

Any config option can name a URL, and so can any list that an option names. So connections are
blocked as they are made, by a Python audit hook, and not by inspecting the config.
"""

import contextlib
import functools
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from slowvid.utils.errors import UserError
from slowvid.utils.stores.client import AUDIT_EVENT, bucket_of

_SOCKET_EVENTS = frozenset({"socket.getaddrinfo", "socket.gethostbyname", "socket.connect"})
# Inside `offline`, the connections that were blocked. Outside, it is None.
_blocked: ContextVar[list[str] | None] = ContextVar("blocked", default=None)
_allowed_buckets: ContextVar[frozenset[str]] = ContextVar("allowed_buckets", default=frozenset())
_MESSAGE = (
    "The run names a URL, which is never fetched unasked. If you trust it, add "
    "--opts DATA.ALLOW_URLS True."
)


@contextlib.contextmanager
def offline(*arguments: object) -> Iterator[None]:
    """Raise a `UserError` for any network connection that is tried inside this context.

    Args:
        arguments: Words from the user's command line. Buckets that they name stay accessible.
    """
    _install_audit_hook()
    blocked: list[str] = []
    _allowed_buckets.set(frozenset(bucket_of(str(word)) for word in arguments))
    token = _blocked.set(blocked)
    try:
        yield
    finally:
        _blocked.reset(token)
        if blocked:  # The code inside may have caught the error and taken it for a missing file.
            raise UserError(_MESSAGE)


@functools.cache  # An audit hook cannot be removed, so it is added only once.
def _install_audit_hook() -> None:
    sys.addaudithook(_block_connection)


def _block_connection(event: str, arguments: tuple[Any, ...]) -> None:
    is_other_bucket = event == AUDIT_EVENT and arguments[0] not in _allowed_buckets.get()
    if event in _SOCKET_EVENTS or is_other_bucket:
        blocked = _blocked.get()
        if blocked is not None:
            blocked.append(event)
            raise UserError(_MESSAGE)
