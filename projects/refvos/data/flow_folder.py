"""What a folder of flow pictures says of itself, so that it never mixes methods or videos."""

import json
import os
from collections.abc import Sequence

from slowvid.datasets.identity import identify
from slowvid.utils.errors import UserError
from slowvid.utils.files import atomic_write, pathmgr, require_writable

from .clips import StoredClip, visible_files
from .lists import read_json_object

METHODS = ("raft", "opencv")
_FORMAT_VERSION = 1
_SETTINGS_FILE, _SOURCE_FILE = "flow.json", ".source.json"
_ELSEWHERE = "Give --output a new folder."


def stored_method(folder: str) -> str | None:
    """Return None for pictures that the flow command did not write."""
    path = os.path.join(folder, _SETTINGS_FILE)
    return read_json_object(path).get("method") if pathmgr.isfile(path) else None


def check_folder(folder: str, sources: Sequence[str], method: str) -> None:
    """Refuse a folder that is not new, and that was not begun by this method on these videos."""
    require_writable(folder)
    # Before the settings are read: another process may be beginning the folder.
    present = {name for name in visible_files(folder) if not name.startswith(_SETTINGS_FILE)}
    if (earlier := stored_method(folder)) is None and present:
        raise UserError(
            f"{folder} has no {_SETTINGS_FILE}, so its files are another's. {_ELSEWHERE}"
        )
    if earlier not in (None, method):
        raise UserError(f"{folder} was begun with --method {earlier}. Use that. {_ELSEWHERE}")
    if present and present.isdisjoint(map(os.path.basename, sources)):
        raise UserError(f"{folder} holds the flow of another data set. {_ELSEWHERE}")


def begin_folder(folder: str, method: str, weights: str) -> None:
    """`weights` is a digest of the estimator's."""
    path = os.path.join(folder, _SETTINGS_FILE)
    if not pathmgr.isfile(path):
        _write(path, {"method": method, "weights": weights})
    elif read_json_object(path).get("weights", weights) != weights:
        raise UserError(f"{folder} was begun with other --raft-weights. Use those. {_ELSEWHERE}")


def begin_video(clip: StoredClip, overwrite: bool) -> None:
    """Refuse the pictures of another video of the same name, or with `overwrite` remove them."""
    path, content = os.path.join(clip.flow_folder, _SOURCE_FILE), identify(clip.media)[0]
    if pathmgr.isfile(path):
        if read_json_object(path).get("content") == content:
            return
        if not overwrite:
            raise UserError(
                f"{clip.flow_folder} holds the flow of another video than {clip.source} is now. "
                f"{_ELSEWHERE} Or replace it, with --overwrite."
            )
        for picture in filter(pathmgr.isfile, clip.flow_files()):
            pathmgr.rm(picture)
    _write(path, {"content": content})


def _write(path: str, settings: dict[str, object]) -> None:
    with atomic_write(path, "w") as file:
        json.dump({"format_version": _FORMAT_VERSION, **settings}, file)
