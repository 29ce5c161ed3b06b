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

from slowvid.utils.errors import UserError, some_of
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
    """Hold a folder that is new, or that was begun with the same settings."""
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
        if not (stored := file.read().strip()):
            print(json.dumps(settings), file=file, flush=True)
        elif changes := _changes(stored, json.loads(json.dumps(settings))):
            raise UserError(
                f"{folder} was begun with other settings: {changes}. "
                "Use the same settings, or another folder."
            )
        try:
            yield
        finally:
            for partial in glob.glob(f"{glob.escape(folder)}/**/*{PARTIAL_SUFFIX}", recursive=True):
                os.remove(partial)


def _changes(stored: str, settings: Mapping[str, Any]) -> str:
    try:
        before = dict(json.loads(stored))
    except (ValueError, TypeError):
        before = {}
    changed = (key for key, value in settings.items() if before.get(key) != value)
    return some_of(f"{key} was {before.get(key)} and is {settings[key]}" for key in changed)


def result_name(path: str, suffix: str) -> str:
    """Return a name that recalls the video at `path`, is its alone, and changes when it does."""
    version = ""
    with contextlib.suppress(OSError):
        # A folder's own time does not change when its frames are written over.
        frames = sorted(os.listdir(path)) if os.path.isdir(path) else []
        statuses = map(os.stat, [path, *(os.path.join(path, name) for name in frames)])
        version = " ".join(f"{status.st_size} {status.st_mtime_ns}" for status in statuses)
    digest = hashlib.blake2b(os.fsencode(f"{path}\0{version}"), digest_size=6).hexdigest()
    parent, name = os.path.split(path.rstrip("/"))
    parts = os.path.basename(parent), os.path.splitext(name)[0]
    group, stem = (re.sub(r"[^\w-]", "_", part)[:48] or "_" for part in parts)
    return f"videos/{group}/{stem}-{digest}{suffix}"
