"""Output folders that a command fills video by video, and can go on filling after a stop."""

import contextlib
import glob
import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from slowvid.datasets.identity.versions import file_version
from slowvid.utils.errors import UserError, some_of, without_secrets
from slowvid.utils.files import (
    LOCK_FILE,
    PARTIAL_SUFFIX,
    atomic_write,
    is_local,
    locked,
    read_json,
    require_writable,
)


@contextlib.contextmanager
def claim(folder: str, settings_file: str, settings: Mapping[str, Any]) -> Iterator[None]:
    """Hold a folder that is new, or that was begun with the same settings.

    A setting that an earlier release did not record is recorded now.
    """
    if not is_local(folder):
        raise UserError(f"{folder} is not a local folder. Write to one, then upload it.")
    require_writable(folder)
    path = os.path.join(folder, settings_file)
    os.makedirs(folder, exist_ok=True)
    others = [it for it in os.listdir(folder) if not it.endswith((LOCK_FILE, PARTIAL_SUFFIX))]
    if others and not os.path.isfile(path):
        raise UserError(f"{folder} holds other files. Choose a new or empty folder.")
    with locked(os.path.join(folder, LOCK_FILE), folder):
        before, now = _stored(path), json.loads(json.dumps(settings))
        if changed := [key for key in now if before.get(key, now[key]) != now[key]]:
            changes = some_of(f"{key} was {before[key]} and is {now[key]}" for key in changed)
            raise UserError(
                f"{folder} was begun with other settings: {changes}. "
                "Use the same settings, or another folder."
            )
        if now.keys() - before.keys():
            with atomic_write(path, "w") as file:
                print(json.dumps(before | now), file=file)
        try:
            yield
        finally:
            for partial in glob.glob(f"{glob.escape(folder)}/**/*{PARTIAL_SUFFIX}", recursive=True):
                os.remove(partial)


def _stored(path: str) -> dict[str, Any]:
    if not os.path.isfile(path):
        return {}
    with contextlib.suppress(UserError):
        if isinstance(settings := read_json(path), dict) and "format_version" in settings:
            return settings
    raise UserError(f"{path} does not say how its folder was begun. Choose another folder.")


def result_name(path: str, suffix: str, called: str = "") -> str:
    """Return a name that recalls the video at `path`, is its alone, and changes when it does.

    `called` is what to recall instead.
    """
    digest = hashlib.blake2b(
        os.fsencode(f"{path}\0{file_version(path)}"), digest_size=6
    ).hexdigest()
    parent, name = os.path.split(without_secrets(called or path).rstrip("/"))
    parts = os.path.basename(parent), os.path.splitext(name)[0]
    group, stem = (re.sub(r"[^\w-]", "_", part)[:48] or "_" for part in parts)
    return f"videos/{group}/{stem}-{digest}{suffix}"
