"""Expanding the files and folders that a command was given into a list of videos."""

import os
from collections.abc import Sequence

from slowvid.datasets.catalog.folders import find_videos
from slowvid.utils.files import is_folder


def list_videos(inputs: Sequence[str], skip: str = "") -> list[str]:
    """Replace each folder by the videos below it, and drop repeated paths.

    The folder `skip` is left out. A folder without videos stays in the list: it is either a folder
    of frames, or a mistake that reading it will report.
    """
    videos = []
    for path in map(os.path.expanduser, inputs):
        found = list(find_videos(path, skip, strict=False)) if is_folder(path) else []
        if found:
            videos += [os.path.join(path, name) for name in found]
        else:
            videos.append(path)
    by_absolute_path: dict[str, str] = {}
    for video in videos:
        by_absolute_path.setdefault(os.path.abspath(video), video)
    return list(by_absolute_path.values())
