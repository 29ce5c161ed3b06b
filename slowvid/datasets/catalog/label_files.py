"""Detects label or split files beside class folders, so that they are never silently ignored."""

import os
import re
from collections.abc import Iterator, Sequence

from slowvid.utils.errors import UserError, some_of
from slowvid.utils.files import is_store, list_folder
from slowvid.utils.stores.ranges import StoredObject

_TEXT_EXTENSIONS = (".csv", ".tsv", ".txt", ".lst", ".list", ".json", ".jsonl")
# These formats are not opened, so their names decide.
_BINARY_LABEL_FILE = re.compile(r".*(label|annot|metadata|split).*\.(parquet|xlsx?|ods)", re.I)
# How slowvid's saved splits, and the tables of `check` and `predict`, begin.
_SLOWVID_OUTPUT = re.compile(
    r'\{\s*"format_version"|split,path,status,|video,(\w+,){0,3}prediction'
)
# These files mark the output folders of `run`, `prepare` and `extract`.
_OUTPUT_FOLDER_MARKERS = {"stdout.log", "prepared.json", "extracted.json"}
_CLASS_FILES = ("classes.txt", "classind.txt")
_WORD_BREAK = re.compile(r"""[\s,;|:"'/\\\[\]{}]+""")
_LABEL_HEADER = re.compile(r"\W*(video_?|clip_?)?id\W.*\b(label|class|split)", re.I)
_MAX_DEPTH = 2
_MAX_FILES = 200
_MAX_BYTES_READ = 1 << 18
# A file that names this many videos is a label file, whatever else it holds.
_ENOUGH_VIDEOS = 10


def refuse_label_files(folder: str, videos: Sequence[str], skip: str) -> None:
    """Raise a `UserError` if a file in or just below `folder` seems to label or split the videos.

    `videos` are paths relative to `folder`, and `skip` is a folder to leave out.
    """
    candidates = _candidate_files(folder, set(videos), skip)
    paths = sorted(candidates, key=lambda path: path.count(os.sep))
    if not paths:
        return
    video_words = _words_for(videos)
    label_files = [path for path in paths[:_MAX_FILES] if _is_label_file(path, video_words)]
    if label_files:
        raise UserError(
            f"{some_of(label_files)} may give these videos their labels or splits, which folders "
            "would overrule. Name lists with DATA.TRAIN_LIST, DATA.VAL_LIST and DATA.TEST_LIST; "
            "one with a column `split` is enough. If the folders are right, set "
            "DATA.LABELS_FROM_FOLDERS True."
        )


def _words_for(videos: Sequence[str]) -> set[str]:
    """Return the words by which a table might refer to these videos."""
    words = set()
    for name in map(os.path.basename, videos):
        stem, extension = os.path.splitext(name)
        words.add(stem)
        if extension:
            words.add(_WORD_BREAK.split(name)[-1])
    # Any table has numbers, so a video that is named by a number proves nothing.
    return {word for word in words if not word.isdigit()}


def _candidate_files(root: str, videos: set[str], skip: str) -> Iterator[str]:
    """Yield the files below `root` whose names allow them to be label files."""
    skipped = os.path.realpath(skip)
    for folder, subfolders, files in _walk(root):
        relative = os.path.relpath(folder, root)
        depth = 0 if relative == "." else relative.count(os.sep) + 1
        if depth and (os.path.realpath(folder) == skipped or _OUTPUT_FOLDER_MARKERS & set(files)):
            subfolders.clear()
            continue
        # A sub-folder that is among `videos` holds the frames of one video.
        subfolders[:] = sorted(
            name
            for name in subfolders
            if depth < _MAX_DEPTH
            and not name.startswith(".")
            and os.path.normpath(f"{relative}/{name}") not in videos
        )
        tables = {name for name in files if _may_be_table(name)}
        if not tables:
            continue
        media_stems = {name.partition(".")[0] for name in files if name not in tables}
        for name in sorted(tables):
            # A file that is named like a video beside it describes only that video.
            is_sidecar = name.partition(".")[0] in media_stems
            if not (is_sidecar or name.startswith(".") or name.lower() in _CLASS_FILES):
                yield os.path.join(folder, name)


def _may_be_table(name: str) -> bool:
    return name.lower().endswith(_TEXT_EXTENSIONS) or bool(_BINARY_LABEL_FILE.fullmatch(name))


def _walk(folder: str) -> Iterator[tuple[str, list[str], list[str]]]:
    """As `os.walk`, but for object storage too. The caller may prune the list of sub-folders."""
    try:
        entries = list_folder(folder)
    except OSError:
        return
    subfolders = [name for name, is_folder in entries.items() if is_folder]
    files = [name for name, is_folder in entries.items() if not is_folder]
    yield folder, subfolders, files
    for name in subfolders:
        yield from _walk(os.path.join(folder, name))


def _first_bytes(path: str) -> bytes:
    if is_store(path):
        return StoredObject(path).read(0, _MAX_BYTES_READ)
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return b""
    with open(path, "rb") as file:
        return file.read(_MAX_BYTES_READ)


def _is_label_file(path: str, video_words: set[str]) -> bool:
    if _BINARY_LABEL_FILE.fullmatch(os.path.basename(path)):
        return True
    # Without its null bytes, UTF-16 spells most file names as UTF-8 does.
    text = _first_bytes(path).replace(b"\0", b"").decode(errors="ignore")
    if _SLOWVID_OUTPUT.match(text):
        return False
    lines = [line for line in text.splitlines() if line]
    videos_by_line = [video_words.intersection(_WORD_BREAK.split(line)) for line in lines]
    num_videos = len(set().union(*videos_by_line))
    num_lines_with_video = sum(1 for videos in videos_by_line if videos)
    is_table = num_videos > 1 and 2 * num_lines_with_video > len(lines)
    return is_table or num_videos >= _ENOUGH_VIDEOS or bool(_LABEL_HEADER.match(text))
