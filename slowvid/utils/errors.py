"""Errors that commands print without a traceback, and helpers for messages that hide secrets."""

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
# A URL from its :// to where its secret starts.
_BEFORE_SECRET = rf'{_NOT_A_STORE}://[^\s?"]*?(?:{SECRET_START})|://[^\s?"]*\?(?=[^\s"]*=)'
# That part of a URL as group 1, and then the secret, without any punctuation that follows the URL.
_SECRET_TAIL = re.compile(rf"""({_BEFORE_SECRET})[^\s"]*[^\s"'.,:;)\]}}]""", re.IGNORECASE)
# The `user:password@` of a URL. The second alternative matches a password that holds a / ? or #,
# and tells `user:` from `host:` because no port number follows it.
_LOGIN = re.compile(r"(?<=://)(?:[^\s/?#]*@|[^\s/?#:\[]+:(?!\d+(?:[/?#]|\s|$))\S*@)")
# What `public_name` puts in place of a secret.
_PUBLIC_TAIL = re.compile(r"REDACTED-[0-9a-f]{12}")
_PASSWORD_PARAMETER = re.compile(r"(?:pass\w*|pwd)=[^&]*", re.IGNORECASE)
# A login even in a mistyped URL.
_ANY_LOGIN = re.compile(
    r"""
    (?<=://) [\w.%+-]+ : (?!\d+\b) [^@\n]{0,64} @ (?:\S*@)?  # The password may hold spaces.
    | (?<![\w.%+-]) (?!(?:localhost|[\w-]+\.[\w.-]+):\d+/)   # Not a host and its port.
      [a-z_][\w.%+-]* : (?!//) \S* @                        # The scheme may be missing or wrong.
    """,
    re.IGNORECASE | re.VERBOSE,
)
# A query parameter whose name suggests a credential, as group 1, and all that follows it.
_CREDENTIAL_PARAMETER = re.compile(
    r"""([?&][\w-]*(?:token|sig|key|secret|auth|pass|pwd)[\w-]*=)[^\s"]*[^\s"'.,:;)]""",
    re.IGNORECASE,
)


class UserError(Exception):
    """An error that the user can fix. Commands print its message without a traceback.

    The message should name the file, line or config option at fault, and say how to fix it.
    """


class DecodeError(UserError):
    """Raised for a media file that cannot be read. It is the only error that a loader survives."""


class MissingSplitError(UserError):
    """Raised if the data has no such split. A run can do without a validation or a test split."""


class StoreError(UserError):
    """Raised if object storage is down or denies access. The wanted file may well be fine."""


@contextlib.contextmanager
def ignoring_user_errors() -> Iterator[None]:
    """Suppress a `UserError`, except a `StoreError`, which does not mean that a file is bad."""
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


def counted(number: int, noun: str) -> str:
    """Return text such as "1 video" or "1,200 videos"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some_of(items: Iterable[object], limit: int = 5, separator: str = ", ") -> str:
    """Join the first few items for a message, and count the rest.

    Args:
        items: The items, which are converted with `str`.
        limit: How many items to show at most.
        separator: What to put between them.

    Returns:
        Text such as "a, b, and 3 more".
    """
    texts = [str(item) for item in items]
    shown = texts[:limit]
    if len(texts) > limit:
        shown.append(f"and {len(texts) - limit} more")
    return separator.join(shown)


def without_secrets(text: str) -> str:
    """Drop the login and the query of each URL in a text. For a video's name, use `public_name`."""
    if "://" not in text:
        return text
    return _SECRET_TAIL.sub(_redact_tail, _LOGIN.sub("", text))


def public_name(name: str) -> str:
    """Return the name of a video or group for a table: without secrets, but still distinct.

    Only URLs are changed. A URL's hidden part is replaced by a hash. That hash leaves out
    passwords, because a short password could be guessed from its hash.
    """
    scheme, separator, rest = name.partition("://")
    is_url = separator and re.fullmatch(r"[\w+.-]+", scheme)
    is_object_path = scheme in PROTOCOLS and "@" not in rest.partition("/")[0]
    if not is_url or is_object_path:
        return name
    login = _LOGIN.search(name)
    address = _LOGIN.sub("", name, count=1)
    # Unlike in running text, a space or a quote does not end the URL.
    pieces = re.split(f"(?is)({SECRET_START})", address, maxsplit=1)
    if len(pieces) == 1:
        return address
    shown, secret_start, secret = pieces
    if _PUBLIC_TAIL.fullmatch(secret):  # It is already redacted.
        return address
    user = login[0].partition(":")[0] if login else ""
    hasher = hashlib.sha256(os.fsencode(user + _PASSWORD_PARAMETER.sub("", address)))
    return f"{shown}{secret_start}REDACTED-{hasher.hexdigest()[:12]}"


def safe_message(text: str) -> str:
    """Return an error or a warning without secrets, even if they are in a mistyped URL.

    Such a URL may look like a file's name, so this hides too much to be used on stored names.
    """

    def hide(match: re.Match[str], replacement: str) -> str:
        """Replace a match, unless the word that it is in names an existing file."""
        start = text.rfind(" ", 0, match.start()) + 1
        word = text[start:].split()[0].strip("\"'.,:;()")
        return match[0] if os.path.exists(word) else match.expand(replacement)

    text = _ANY_LOGIN.sub(lambda match: hide(match, "REDACTED@"), text)
    text = _CREDENTIAL_PARAMETER.sub(lambda match: hide(match, r"\1REDACTED"), text)
    return without_secrets(text)


def _redact_tail(match: re.Match[str]) -> str:
    """Replace the secret in a match of `_SECRET_TAIL`, unless `public_name` already did."""
    start, tail = match[1], match[0].removeprefix(match[1])
    return match[0] if _PUBLIC_TAIL.fullmatch(tail) else f"{start}REDACTED"
