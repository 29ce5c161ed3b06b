"""Errors that commands print as a short message, without a traceback."""

import contextlib
import difflib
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


class UserError(Exception):
    """Something the user can fix. The message names the file, line or key, and the fix."""


class DecodeError(UserError):
    """A media file that cannot be read. It is the only error that a loader survives."""


class StoreError(UserError):
    """An object store did not answer, or refused. That says nothing of the file that was wanted."""


@contextlib.contextmanager
def passing_over_bad_input() -> Iterator[None]:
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
    """Drop the password and the query of each URL."""
    if "://" not in text:
        return text
    text = re.sub(r"(?<=://)[^\s/?#]*@", "", text)
    return _SECRET_TAIL.sub(r"\1REDACTED", text)
