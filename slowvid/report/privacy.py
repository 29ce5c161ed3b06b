"""What a page that is passed on may say of paths and URLs."""

import re
from typing import Any

from slowvid.utils.errors import without_secrets

# From a root to the last separator that a name follows, since folders may hold spaces.
_ABSOLUTE_FOLDERS = re.compile(
    r"""(?<![^\s=,;'"(\[])(?:file://)?(?:/|[A-Za-z]:[\\/]|\\\\)(?:.*[\\/])?(?=[^\\/])""", re.DOTALL
)


def public(value: Any) -> Any:
    """Return a setting or a name with `…/` for the folders of an absolute path, and no secret."""
    if isinstance(value, list):
        return [public(item) for item in value]
    if isinstance(value, dict):
        return {key: public(item) for key, item in value.items()}
    return _ABSOLUTE_FOLDERS.sub("…/", without_secrets(value)) if isinstance(value, str) else value
