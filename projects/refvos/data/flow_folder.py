"""The metadata of a folder of flow images, which keeps it from mixing methods or videos.

The folder's flow.json names the method and its weights. Each video's subfolder has a .source.json
with a hash of the video.
"""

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
_NEW_FOLDER_ADVICE = "Give --output a new folder."


def stored_method(folder: str) -> str | None:
    """Return the method that computed the folder, or None if the flow command did not write it."""
    path = os.path.join(folder, _SETTINGS_FILE)
    return read_json_object(path).get("method") if pathmgr.isfile(path) else None


def check_folder(folder: str, sources: Sequence[str], method: str) -> None:
    """Raise an error unless the folder is new, or was begun with `method` on these videos."""
    require_writable(folder)
    # List the files before reading the settings. Another process that begins the folder meanwhile
    # writes the settings first, so its files are never seen without them.
    present = {name for name in visible_files(folder) if not name.startswith(_SETTINGS_FILE)}
    earlier_method = stored_method(folder)
    if earlier_method is None and present:
        raise UserError(
            f"{folder} has no {_SETTINGS_FILE}, so this command did not write its files. "
            f"{_NEW_FOLDER_ADVICE}"
        )
    if earlier_method is not None and earlier_method != method:
        raise UserError(
            f"{folder} was begun with --method {earlier_method}. Use that. {_NEW_FOLDER_ADVICE}"
        )
    video_names = {os.path.basename(source) for source in sources}
    if present and present.isdisjoint(video_names):
        raise UserError(f"{folder} holds the flow of another data set. {_NEW_FOLDER_ADVICE}")


def begin_folder(folder: str, method: str, weights_hash: str) -> None:
    """Write a new folder's settings, or check that an existing folder used the same weights."""
    path = os.path.join(folder, _SETTINGS_FILE)
    if not pathmgr.isfile(path):
        _write_json(path, {"method": method, "weights": weights_hash})
    elif read_json_object(path).get("weights", weights_hash) != weights_hash:
        raise UserError(
            f"{folder} was begun with other --raft-weights. Use those. {_NEW_FOLDER_ADVICE}"
        )


def begin_video(clip: StoredClip, overwrite: bool) -> None:
    """Record which video a subfolder belongs to.

    Flow images of another video with the same name are an error, or with `overwrite` are removed.
    """
    path = os.path.join(clip.flow_folder, _SOURCE_FILE)
    content_hash = identify(clip.media)[0]
    if pathmgr.isfile(path):
        if read_json_object(path).get("content") == content_hash:
            return
        if not overwrite:
            raise UserError(
                f"{clip.flow_folder} holds the flow of another video than {clip.source} is now. "
                f"{_NEW_FOLDER_ADVICE} Or replace it, with --overwrite."
            )
        for flow_file in clip.flow_files():
            if pathmgr.isfile(flow_file):
                pathmgr.rm(flow_file)
    _write_json(path, {"content": content_hash})


def _write_json(path: str, settings: dict[str, object]) -> None:
    with atomic_write(path, "w") as file:
        json.dump({"format_version": _FORMAT_VERSION, **settings}, file)
