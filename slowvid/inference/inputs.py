"""The videos that a command was given, as files and folders."""

import os
from collections.abc import Sequence

from slowvid.datasets.catalog.folders import find_videos
from slowvid.utils.files import is_folder


def list_videos(inputs: Sequence[str], skip: str = "") -> list[str]:
    """Replace each folder by the videos below it, leaving out the folder `skip`.

    A folder with no videos is kept: it is a video of frames, or else a bad one to report.
    """
    videos = []
    for path in map(os.path.expanduser, inputs):
        found = find_videos(path, skip, strict=False) if is_folder(path) else ()
        videos += [os.path.join(path, name) for name in found] or [path]
    distinct: dict[str, str] = {}
    for video in videos:
        distinct.setdefault(os.path.abspath(video), video)
    return list(distinct.values())
