"""Output folders that a command fills video by video, and can go on filling after a stop."""

import contextlib
import fcntl
import glob
import hashlib
import json
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any

from slowvid.utils.errors import UserError, some_of, without_secrets
from slowvid.utils.files import PARTIAL_SUFFIX, is_local


def require_writable(folder: str) -> None:
    """Refuse, before any work, a local folder that cannot be made or written to. Makes nothing."""
    if not is_local(folder):
        return
    nearest = os.path.abspath(folder)
    while not os.path.lexists(nearest):
        nearest = os.path.dirname(nearest)
    try:
        # With content, as a full disk still takes an empty file.
        with tempfile.TemporaryFile(dir=nearest) as probe:
            probe.write(bytes(1024))
    except OSError as error:
        raise UserError(f"Cannot write to {folder or '.'}: {error.strerror}.") from None


@contextlib.contextmanager
def claim(folder: str, settings_file: str, settings: Mapping[str, Any]) -> Iterator[None]:
    """Hold a folder that is new, or that was begun with the same settings.

    A setting that an earlier release did not record is recorded now.
    """
    if not is_local(folder):
        raise UserError(f"{folder} is not a local folder. Write to one, then upload it.")
    require_writable(folder)
    path = os.path.join(folder, settings_file)
    try:
        os.makedirs(folder, exist_ok=True)
        if os.listdir(folder) and not os.path.isfile(path):
            raise UserError(f"{folder} holds other files. Choose a new or empty folder.")
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    except OSError as error:
        raise UserError(f"Cannot write to {folder}: {error.strerror}.") from None
    with open(descriptor, "r+", errors="replace") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise UserError(f"Another slowvid command is writing to {folder}.") from None
        before, now = _parsed(file.read(), path), json.loads(json.dumps(settings))
        if changed := [key for key in now if before.get(key, now[key]) != now[key]]:
            changes = some_of(f"{key} was {before[key]} and is {now[key]}" for key in changed)
            raise UserError(
                f"{folder} was begun with other settings: {changes}. "
                "Use the same settings, or another folder."
            )
        if now.keys() - before.keys():
            # In place, as the lock is on this file.
            file.seek(0)
            print(json.dumps(before | now), file=file, flush=True)
            file.truncate()
        try:
            yield
        finally:
            for partial in glob.glob(f"{glob.escape(folder)}/**/*{PARTIAL_SUFFIX}", recursive=True):
                os.remove(partial)


def _parsed(stored: str, path: str) -> dict[str, Any]:
    folder, name = os.path.split(path)
    if not stored.strip() and os.listdir(folder) == [name]:
        return {}
    with contextlib.suppress(ValueError):
        if isinstance(settings := json.loads(stored), dict) and "format_version" in settings:
            return settings
    raise UserError(f"{path} does not say how its folder was begun. Choose another folder.")


def result_name(path: str, suffix: str, called: str = "") -> str:
    """Return a name that recalls the video at `path`, is its alone, and changes when it does.

    `called` is what to recall instead.
    """
    version = ""
    with contextlib.suppress(OSError):
        # A folder's own time does not change when its frames are written over.
        frames = sorted(os.listdir(path)) if os.path.isdir(path) else []
        statuses = map(os.stat, [path, *(os.path.join(path, name) for name in frames)])
        version = " ".join(f"{status.st_size} {status.st_mtime_ns}" for status in statuses)
    digest = hashlib.blake2b(os.fsencode(f"{path}\0{version}"), digest_size=6).hexdigest()
    parent, name = os.path.split(without_secrets(called or path).rstrip("/"))
    parts = os.path.basename(parent), os.path.splitext(name)[0]
    group, stem = (re.sub(r"[^\w-]", "_", part)[:48] or "_" for part in parts)
    return f"videos/{group}/{stem}-{digest}{suffix}"
