"""Finds video files and folders of frames on disk, and takes their classes from their folders."""

import logging
import os
import re
from collections.abc import Iterable, Iterator

from slowvid.datasets.catalog.listing import Listing
from slowvid.datasets.decoder.frame_folder import IMAGE_SUFFIXES
from slowvid.datasets.decoder.probing import is_video_file
from slowvid.utils.errors import StoreError, UserError, some_of
from slowvid.utils.files import list_folder

logger = logging.getLogger(__name__)


def _extensions(words: str) -> tuple[str, ...]:
    return tuple(f".{word}" for word in words.split())


#: The lower-case extensions, with their dots, by which a file counts as a video unopened.
VIDEO_EXTENSIONS = _extensions(
    "3g2 3gp asf avi dav divx dv f4v flv gif h264 h265 hevc ivf m2ts m2v m4v mjpeg mkv mov mp4 "
    "mpeg mpg mts mxf nut ogv qt rm rmvb ts vob webm wmv y4m"
)
#: Finds any of these extensions in a text, in any letter case.
VIDEO_EXTENSION = re.compile(rf"\.(?i:{'|'.join(suffix[1:] for suffix in VIDEO_EXTENSIONS)})\b")
# Files that are expected beside videos, and are left out without a warning.
_SIDE_FILES = _extensions(
    "boris csv db eaf ini json log md npy ods pfsx srt tsv txt vtt xls xlsx xml yaml yml"
)
# FFmpeg may read these as video, but they are archives, unfinished downloads, or the small copies
# that action cameras store beside each video, which would put one recording into two splits.
_NEVER_VIDEOS = _extensions("7z crdownload gz lrf lrv npz part partial pt pth pyth rar tar zip")
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "lost+found", "$RECYCLE.BIN", "System Volume Information")


def find_videos(root: str, skip: str = "", strict: bool = True) -> Iterator[str]:
    """Yield the video files and folders of frames below `root`, relative to it, in a fixed order.

    Args:
        root: The folder to search.
        skip: A folder to leave out, such as the run's output folder.
        strict: Raise an error for a folder that cannot be listed. Otherwise that folder is yielded
            as a video, and fails when it is opened.
    """
    skipped = os.path.realpath(skip) if skip else ""
    unknown_files: list[str] = []

    def walk(folder: str, parents: tuple[str, ...]) -> Iterator[str]:
        # `folder` is relative to `root` and ends in a slash. It is empty for `root` itself.
        real_path = os.path.realpath(os.path.join(root, folder))
        is_link_cycle = real_path in parents
        if is_link_cycle or (folder and real_path == skipped):
            return
        try:
            entries = _visible_entries(os.path.join(root, folder))
        except UserError as error:
            if strict or isinstance(error, StoreError):
                raise
            if folder:
                yield folder.rstrip("/")
            return
        has_videos = has_images = False
        for entry, is_folder in entries:
            name, lower_case = folder + entry, entry.lower()
            if is_folder:
                for video in walk(f"{name}/", (*parents, real_path)):
                    has_videos = True
                    yield video
            elif lower_case.endswith(VIDEO_EXTENSIONS):
                has_videos = True
                yield name
            elif lower_case.endswith(IMAGE_SUFFIXES):
                has_images = True
            elif lower_case.endswith(_SIDE_FILES):
                continue
            elif not lower_case.endswith(_NEVER_VIDEOS) and is_video_file(os.path.join(root, name)):
                has_videos = True
                yield name
            elif folder:
                unknown_files.append(name)
        if folder and has_images and not has_videos:  # The images are the frames of one video.
            yield folder.rstrip("/")

    yield from walk("", ())
    if unknown_files:
        logger.warning(
            f"Left out of {root}, as they are not readable videos, or only previews or unfinished "
            f"copies of videos: {some_of(unknown_files)}. A list may name any file."
        )


def class_of(name: str) -> str:
    """Return the top folder of a relative path, or an empty string if the path has no folder."""
    folder, slash, _ = name.partition("/")
    return folder if slash else ""


def folder_listing(root: str, names: Iterable[str]) -> Listing:
    """Return a row for each video below `root`, with its top folder as its label."""
    listing = Listing(root, root, from_folders=True)
    for name in names:
        listing.add(name, class_of(name))
    return listing


def _visible_entries(folder: str) -> list[tuple[str, bool]]:
    """Return the names in a folder, each with whether it is a folder, sorted by their bytes."""
    try:
        entries = list_folder(folder)
    except OSError as error:
        raise UserError(f"Cannot list {folder}: {error.strerror}.") from None
    names = [name for name in entries if not name.startswith(".") and name not in _SYSTEM_FOLDERS]
    return [(name, entries[name]) for name in sorted(names, key=os.fsencode)]
