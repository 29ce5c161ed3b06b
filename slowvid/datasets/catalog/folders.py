"""Finding videos in folders."""

import logging
import os
import re
from collections.abc import Iterable, Iterator

from slowvid.datasets.catalog.listing import Listing
from slowvid.datasets.decoder.frame_folder import IMAGE_SUFFIXES
from slowvid.utils.errors import StoreError, UserError, some_of
from slowvid.utils.files import list_folder

logger = logging.getLogger(__name__)


def _extensions(words: str) -> tuple[str, ...]:
    return tuple(f".{word}" for word in words.split())


VIDEO_EXTENSIONS = _extensions(
    "3g2 3gp asf avi dav divx dv f4v flv gif h264 h265 hevc ivf m2ts m2v m4v mjpeg mkv mov mp4 "
    "mpeg mpg mts mxf nut ogv qt rm rmvb ts vob webm wmv y4m"
)
VIDEO_EXTENSION = re.compile(rf"\.(?i:{'|'.join(e[1:] for e in VIDEO_EXTENSIONS)})\b")
_SIDE_FILES = _extensions("csv db ini json log md srt tsv txt vtt xml yaml yml")
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "lost+found", "$RECYCLE.BIN", "System Volume Information")


def find_videos(root: str, skip: str = "", strict: bool = True) -> Iterator[str]:
    """Yield the video files and folders of frames below `root`, relative to it, in a fixed order.

    `skip` is a folder to leave out, such as the run's own output. Unless `strict`, a folder that
    cannot be listed is yielded, to fail as one video.
    """
    skipped = os.path.realpath(skip) if skip else ""
    unknown: list[str] = []

    def walk(folder: str, above: tuple[str, ...]) -> Iterator[str]:
        real = os.path.realpath(os.path.join(root, folder))
        if real in above or (folder and real == skipped):  # A link may lead in a circle.
            return
        try:
            entries = _entries(os.path.join(root, folder))
        except UserError as error:
            if strict or isinstance(error, StoreError):
                raise
            yield from filter(None, [folder.rstrip("/")])
            return
        has_videos = has_images = False
        for entry, is_folder in entries:
            name, lower = folder + entry, entry.lower()
            if is_folder:
                for video in walk(f"{name}/", (*above, real)):
                    has_videos = True
                    yield video
            elif lower.endswith(VIDEO_EXTENSIONS):
                has_videos = True
                yield name
            elif lower.endswith(IMAGE_SUFFIXES):
                has_images = True
            elif folder and not lower.endswith(_SIDE_FILES):
                unknown.append(name)
        if folder and has_images and not has_videos:
            yield folder.rstrip("/")

    yield from walk("", ())
    if unknown:
        logger.warning(
            f"Left out of {root}, as they are not named like videos: {some_of(unknown)}. "
            "A list may name any file."
        )


def class_of(name: str) -> str:
    """Return the top folder of a relative path, or nothing if it has none."""
    folder, slash, _ = name.partition("/")
    return folder if slash else ""


def folder_listing(root: str, names: Iterable[str]) -> Listing:
    listing = Listing(root, root, from_folders=True)
    for name in names:
        listing.add(name, class_of(name))
    return listing


def _entries(folder: str) -> list[tuple[str, bool]]:
    try:
        entries = list_folder(folder).items()
    except OSError as error:
        raise UserError(f"Cannot list {folder}: {error.strerror}.") from None
    shown = [entry for entry in entries if entry[0][0] != "." and entry[0] not in _SYSTEM_FOLDERS]
    return sorted(shown, key=lambda entry: os.fsencode(entry[0]))
