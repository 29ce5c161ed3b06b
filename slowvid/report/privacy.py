"""Removing local folders and credentials from the text of a page, which may be passed on."""

import re
from typing import Any

from slowvid.utils.errors import without_secrets

# Matches the folders of an absolute POSIX, Windows or file:// path. It reaches from the root to
# the last separator that a name follows, because a folder's name may contain spaces.
_ABSOLUTE_FOLDERS = re.compile(
    r"""(?<![^\s=,;'"(\[])(?:file://)?(?:/|[A-Za-z]:[\\/]|\\\\)(?:.*[\\/])?(?=[^\\/])""", re.DOTALL
)
# The same within sentences, where a folder's name ends at the latest with its clause.
_ABSOLUTE_FOLDERS_IN_SENTENCES = re.compile(
    r"""(?<![^\s=,;'"(\[])(?:file://)?/(?:(?:(?![,:;.]\s|\s/).)*/)?(?=[^/\s])"""
)


def redact_sentences(text: str) -> str:
    """Return a logged message without credentials, and with `…/` for each path's folders."""
    return _ABSOLUTE_FOLDERS_IN_SENTENCES.sub("…/", without_secrets(text))


def redact(value: Any) -> Any:
    """Return a config value or a name without credentials, and with `…/` for absolute folders."""
    if isinstance(value, list):
        return [redact(item) for item in value]
    if isinstance(value, dict):
        return {key: redact(item) for key, item in value.items()}
    if isinstance(value, str):
        return _ABSOLUTE_FOLDERS.sub("…/", without_secrets(value))
    return value
