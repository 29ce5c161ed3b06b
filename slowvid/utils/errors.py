"""Errors that commands print as a short message, without a traceback."""

import contextlib
import difflib
import hashlib
import os
import re
from collections.abc import Iterable, Iterator

from slowvid.utils.stores import PROTOCOLS

__all__ = ["DecodeError", "UserError", "some_of"]

#: Signed URLs keep their token in the query, and some cameras take their password in the path.
SECRET_START = r"\?|pass\w*=|pwd="
# An object's key may hold a plain question mark.
_NOT_A_STORE = "".join(rf"(?<!\b{protocol})" for protocol in PROTOCOLS)
_BEFORE_SECRET = rf'{_NOT_A_STORE}://[^\s?"]*?(?:{SECRET_START})|://[^\s?"]*\?(?=[^\s"]*=)'
_SECRET_TAIL = re.compile(rf"""({_BEFORE_SECRET})[^\s"]*[^\s"'.,:;)\]}}]""", re.IGNORECASE)
# A proper login, or else one whose password holds a / ? or #: then `user:` has no port after it.
_LOGIN = re.compile(r"(?<=://)(?:[^\s/?#]*@|[^\s/?#:\[]+:(?!\d+(?:[/?#]|\s|$))\S*@)")
# What `public_name` puts in place of a secret.
_PUBLIC_TAIL = re.compile(r"REDACTED-[0-9a-f]{12}")
_PASSWORD_PARAMETER = re.compile(r"(?:pass\w*|pwd)=[^&]*", re.IGNORECASE)
_ANY_LOGIN = re.compile(
    r"""
    (?<=://) [\w.%+-]+ : (?!\d+\b) [^@\n]{0,64} @ (?:\S*@)?  # The password may hold spaces.
    | (?<![\w.%+-]) (?!(?:localhost|[\w-]+\.[\w.-]+):\d+/)   # Not a host and its port.
      [a-z_][\w.%+-]* : (?!//) \S* @                        # The scheme may be missing or wrong.
    """,
    re.IGNORECASE | re.VERBOSE,
)
_CREDENTIAL_PARAMETER = re.compile(
    r"""([?&][\w-]*(?:token|sig|key|secret|auth|pass|pwd)[\w-]*=)[^\s"]*[^\s"'.,:;)]""",
    re.IGNORECASE,
)


class UserError(Exception):
    """Something the user can fix. The message names the file, line or key, and the fix."""


class DecodeError(UserError):
    """A media file that cannot be read. It is the only error that a loader survives."""


class StoreError(UserError):
    """An object store did not answer, or refused. That says nothing of the file that was wanted."""


@contextlib.contextmanager
def ignoring_user_errors() -> Iterator[None]:
    """Suppress a `UserError`, but not that of a store: its files are neither bad nor missing."""
    try:
        yield
    except StoreError:
        raise
    except UserError:
        pass


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return ` Did you mean X?` for the nearest known word, or nothing if none is near."""
    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]}?" if nearest else ""


def some_of(items: Iterable[object], limit: int = 5, separator: str = ", ") -> str:
    """Join the first few items and count the rest."""
    texts = [str(item) for item in items]
    rest = [f"and {len(texts) - limit} more"] if len(texts) > limit else []
    return separator.join(texts[:limit] + rest)


def without_secrets(text: str) -> str:
    """Drop the login and the query of each URL in a text. For a video's name, use `public_name`."""
    if "://" not in text:
        return text
    return _SECRET_TAIL.sub(_redact_tail, _LOGIN.sub("", text))


def public_name(name: str) -> str:
    """Return the name of a video or group for a table: without secrets, but still distinct.

    Only URLs are changed. What is hidden of one is replaced by a hash of it, which leaves out
    passwords, because a short password could be guessed from its hash.
    """
    scheme, is_url, rest = name.partition("://")
    is_object = scheme in PROTOCOLS and "@" not in rest.partition("/")[0]
    if not (is_url and re.fullmatch(r"[\w+.-]+", scheme)) or is_object:
        return name
    # Unlike in a text, a space or a quote does not end the URL.
    login = _LOGIN.search(name)
    address = _LOGIN.sub("", name, count=1)
    shown, *hidden = re.split(f"(?is)({SECRET_START})", address, maxsplit=1)
    if not hidden or _PUBLIC_TAIL.fullmatch(hidden[1]):
        return address
    user = login[0].partition(":")[0] if login else ""
    digest = hashlib.sha256(os.fsencode(user + _PASSWORD_PARAMETER.sub("", address)))
    return f"{shown}{hidden[0]}REDACTED-{digest.hexdigest()[:12]}"


def safe_message(text: str) -> str:
    """Return an error or a warning without secrets, even if they are in a mistyped URL.

    Such a URL may look like a file's name, so this is too eager for anything but a message.
    """

    def hide(match: re.Match[str], replacement: str) -> str:
        start = text.rfind(" ", 0, match.start()) + 1
        word = text[start:].split()[0].strip("\"'.,:;()")
        return match[0] if os.path.exists(word) else match.expand(replacement)

    text = _ANY_LOGIN.sub(lambda match: hide(match, "REDACTED@"), text)
    text = _CREDENTIAL_PARAMETER.sub(lambda match: hide(match, r"\1REDACTED"), text)
    return without_secrets(text)


def _redact_tail(match: re.Match[str]) -> str:
    start, tail = match[1], match[0].removeprefix(match[1])
    return match[0] if _PUBLIC_TAIL.fullmatch(tail) else f"{start}REDACTED"
