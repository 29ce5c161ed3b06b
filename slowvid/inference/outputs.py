"""Which files a command's output may replace."""

import os
from collections.abc import Callable
from typing import IO

from slowvid.utils.errors import UserError
from slowvid.utils.files import pathmgr, require_writable


def require_replaceable(path: str, is_ours: Callable[[IO[bytes]], bool], command: str) -> None:
    """Refuse a path that cannot be written, or that holds anything but `command`'s own output."""
    require_writable(os.path.dirname(path))
    if pathmgr.exists(path) and not (pathmgr.isfile(path) and _is_empty_or(is_ours, path)):
        raise UserError(
            f"{path} exists, and may hold work of yours, which `slowvid {command}` does not "
            "replace. Remove it, or give --out another name."
        )


def _is_empty_or(is_ours: Callable[[IO[bytes]], bool], path: str) -> bool:
    with pathmgr.open(path, "rb") as file:
        if not file.read(1):
            return True
        file.seek(0)
        try:
            return is_ours(file)
        except Exception:  # Another kind of file can surface as nearly any exception.
            return False
