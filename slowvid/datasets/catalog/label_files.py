"""Detects label or split files beside class folders, so that they are never silently ignored."""

import contextlib
import os
import re
import zipfile
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from slowvid.datasets.tables.sheets import SHEET_EXTENSIONS, read_sheets
from slowvid.utils.errors import UserError, ignoring_user_errors, some_of
from slowvid.utils.files import is_store, list_folder
from slowvid.utils.stores.ranges import StoredObject

#: No labels are read from hidden folders, or from those into which a command moved old outputs.
UNREAD_FOLDER_PREFIXES = (".", "earlier_output_")

_TEXT_EXTENSIONS = (".csv", ".tsv", ".txt", ".lst", ".list", ".json", ".jsonl")
# A file with such a name is a label file, whatever it holds.
_BINARY_LABEL_FILE = re.compile(r".*(label|annot|metadata|split).*\.(parquet|xlsx?|ods)", re.I)
# The files of spreadsheets and annotation tools, which only `DATA.STRICT_TABLES` looks into.
_TOOL_EXTENSIONS = (*SHEET_EXTENSIONS, ".xml", ".eaf", ".boris", ".zip")
# What only the files of ELAN, CVAT, Label Studio, VIA and BORIS hold. These count even if they are
# about a single video.
_TOOL_SIGNATURE = re.compile(
    r'<ANNOTATION_DOCUMENT|<annotations>\s*<(version|meta)>|"was_cancelled"|"fid_list"'
    r'|"behaviors_conf"|^\W*Observation id\b'
)
# How slowvid's saved splits, the tables of `check` and `predict`, and the tasks that `predict`
# writes for Label Studio, begin.
_SLOWVID_OUTPUT = re.compile(
    r'\{\s*"format_version"|split,path,status,|video,(\w+,){0,3}prediction'
    r'|\[\s*\{\s*"data": \{[^}]*\},\s*"predictions": \[\s*\{\s*"model_version": "slowvid"'
)
# These files mark the output folders of `run`, `prepare` and `extract`.
_OUTPUT_FOLDER_MARKERS = {"stdout.log", "prepared.json", "extracted.json"}
_CLASS_FILES = ("classes.txt", "classind.txt")
_WORD_BREAK = re.compile(r"""[\s,;|:"'<>=/\\\[\]{}]+""")
_LABEL_HEADER = re.compile(r"\W*(video_?|clip_?)?id\W.*\b(label|class|split)", re.I)
_MAX_DEPTH = 2
_MAX_FILES = 200
_MAX_BYTES_READ = 1 << 18
# A file that names this many videos is a label file, whatever else it holds.
_ENOUGH_VIDEOS = 10


class _Candidate(NamedTuple):
    """A file that may be a label file. The likeliest sort first."""

    #: A file that is named like a video beside it describes only that video.
    is_sidecar: bool
    depth: int
    path: str


def refuse_label_files(
    folder: str, videos: Sequence[str], skip: str, strict: bool = True, in_use: Collection[str] = ()
) -> None:
    """Raise a `UserError` if a file in or just below `folder` seems to label or split the videos.

    `videos` are paths relative to `folder`, and `skip` is a folder to leave out. `strict` is
    `DATA.STRICT_TABLES`. `in_use` are the paths of label files that the job does read.
    """
    used = set(map(os.path.realpath, in_use))
    files = _candidate_files(folder, set(videos), skip)
    if used:
        files = (file for file in files if os.path.realpath(file.path) not in used)
    candidates = sorted(files)[:_MAX_FILES]
    if not candidates:
        return
    video_words = _words_for(videos)
    label_files = [file.path for file in candidates if _is_label_file(file, video_words, strict)]
    if label_files:
        raise UserError(
            f"{some_of(label_files)} may give these videos their labels or splits, which folders "
            "would overrule. Name lists with DATA.TRAIN_LIST, DATA.VAL_LIST and DATA.TEST_LIST; "
            "one with a column `split` is enough, and so is a folder of a tool's exports. If the "
            "folders are right, set DATA.LABELS_FROM_FOLDERS True."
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


def _candidate_files(root: str, videos: set[str], skip: str) -> Iterator[_Candidate]:
    """Yield the files below `root` whose names allow them to be label files."""
    skipped = os.path.realpath(skip)
    for folder, subfolders, files in walk(root):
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
            and not name.startswith(UNREAD_FOLDER_PREFIXES)
            and os.path.normpath(f"{relative}/{name}") not in videos
        )
        tables = {name for name in files if _may_be_table(name)}
        if not tables:
            continue
        media_stems = {name.partition(".")[0] for name in files if name not in tables}
        for name in sorted(tables):
            is_sidecar = name.partition(".")[0] in media_stems and not name.endswith(".eaf")
            if not (name.startswith((".", "~$")) or name.lower() in _CLASS_FILES):
                yield _Candidate(is_sidecar, depth, os.path.join(folder, name))


def _may_be_table(name: str) -> bool:
    extensions = _TEXT_EXTENSIONS + _TOOL_EXTENSIONS
    return name.lower().endswith(extensions) or bool(_BINARY_LABEL_FILE.fullmatch(name))


def walk(folder: str) -> Iterator[tuple[str, list[str], list[str]]]:
    """As `os.walk`, but for object storage too. The caller may prune the list of sub-folders."""
    try:
        entries = list_folder(folder)
    except OSError:
        return
    subfolders = [name for name, is_folder in entries.items() if is_folder]
    files = [name for name, is_folder in entries.items() if not is_folder]
    yield folder, subfolders, files
    for name in subfolders:
        yield from walk(os.path.join(folder, name))


def _first_bytes(path: str) -> bytes:
    if is_store(path):
        return StoredObject(path).read(0, _MAX_BYTES_READ)
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return b""
    with open(path, "rb") as file:
        return file.read(_MAX_BYTES_READ)


def _text_of(path: str) -> str:
    """Return the start of a file as text, in whichever form the file holds it."""
    if path.lower().endswith(SHEET_EXTENSIONS):
        with ignoring_user_errors():
            rows = [row for sheet in read_sheets(path).values() for row in sheet]
            return "\n".join(",".join(row) for row in rows if any(row))
        return ""
    if path.lower().endswith(".zip"):  # CVAT packs its export.
        with (
            contextlib.suppress(OSError, KeyError, zipfile.BadZipFile),
            zipfile.ZipFile(path) as archive,
            archive.open("annotations.xml") as file,
        ):
            return file.read(_MAX_BYTES_READ).decode(errors="ignore")
        return ""
    # Without its null bytes, UTF-16 spells most file names as UTF-8 does.
    return _first_bytes(path).replace(b"\0", b"").decode(errors="ignore")


def _is_label_file(file: _Candidate, video_words: set[str], strict: bool) -> bool:
    if _BINARY_LABEL_FILE.fullmatch(os.path.basename(file.path)) and not file.is_sidecar:
        return True
    if not strict and (file.is_sidecar or not file.path.lower().endswith(_TEXT_EXTENSIONS)):
        return False
    text = _text_of(file.path)
    if strict and _TOOL_SIGNATURE.search(text):
        return True
    if file.is_sidecar or _SLOWVID_OUTPUT.match(text):
        return False
    lines = [line for line in text.splitlines() if line]
    videos_by_line = [video_words.intersection(_WORD_BREAK.split(line)) for line in lines]
    num_videos = len(set().union(*videos_by_line))
    num_lines_with_video = sum(1 for videos in videos_by_line if videos)
    is_table = num_videos > 1 and 2 * num_lines_with_video > len(lines)
    return is_table or num_videos >= _ENOUGH_VIDEOS or bool(_LABEL_HEADER.match(text))
