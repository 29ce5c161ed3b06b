"""Output folders that a command fills video by video, and that a second command resumes."""

import contextlib
import glob
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

from slowvid.utils.errors import UserError, some_of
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
    """Lock an output folder, which must be new or have been begun with the same settings.

    Files that were only partly written are deleted at the end.

    Args:
        folder: A local folder, which is created if necessary.
        settings_file: The name of the JSON file in the folder that records the settings.
        settings: What decides the results, with a "format_version". A setting that an earlier
            release did not record is recorded now.
    """
    if not is_local(folder):
        raise UserError(f"{folder} is not a local folder. Write to one, then upload it.")
    require_writable(folder)
    path = os.path.join(folder, settings_file)
    os.makedirs(folder, exist_ok=True)
    files = [name for name in os.listdir(folder) if not name.endswith((LOCK_FILE, PARTIAL_SUFFIX))]
    if files and not os.path.isfile(path):
        raise UserError(f"{folder} holds other files. Choose a new or empty folder.")
    with locked(os.path.join(folder, LOCK_FILE), folder):
        stored = _stored_settings(path)
        current = json.loads(json.dumps(settings))  # Tuples become lists, as in the file.
        changed = [key for key in current if key in stored and stored[key] != current[key]]
        if changed:
            changes = some_of(f"{key} was {stored[key]} and is {current[key]}" for key in changed)
            raise UserError(
                f"{folder} was begun with other settings: {changes}. "
                "Use the same settings, or another folder."
            )
        if current.keys() - stored.keys():
            with atomic_write(path, "w") as file:
                print(json.dumps(stored | current), file=file)
        try:
            yield
        finally:
            for partial in glob.glob(f"{glob.escape(folder)}/**/*{PARTIAL_SUFFIX}", recursive=True):
                os.remove(partial)


def _stored_settings(path: str) -> dict[str, Any]:
    if not os.path.isfile(path):
        return {}
    with contextlib.suppress(UserError):
        settings = read_json(path)
        if isinstance(settings, dict) and "format_version" in settings:
            return settings
    raise UserError(f"{path} does not say how its folder was begun. Choose another folder.")
