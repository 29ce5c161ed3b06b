"""Noticing labels or splits that lie beside videos, before folders are taken for the classes."""

import os
import re
from collections.abc import Iterator, Sequence

from slowvid.utils.errors import UserError, some_of
from slowvid.utils.files import is_store, list_folder
from slowvid.utils.stores.ranges import StoredObject

_TEXT = (".csv", ".tsv", ".txt", ".lst", ".list", ".json", ".jsonl")
# These cannot be looked into, so their names decide.
_OTHER = re.compile(r".*(label|annot|metadata|split).*\.(parquet|xlsx?|ods)", re.I)
_OWN_OUTPUT = re.compile(r'\{\s*"format_version"|split,path,status,|video,(\w+,){0,3}prediction')
# The folders that `run`, `prepare` and `extract` fill.
_OWN_FOLDER_MARKS = {"stdout.log", "prepared.json", "extracted.json"}
_CLASS_FILES = ("classes.txt", "classind.txt")
_WORD_BREAK = re.compile(r"""[\s,;|:"'/\\\[\]{}]+""")
_HEADER = re.compile(r"\W*(video_?|clip_?)?id\W.*\b(label|class|split)", re.I)
_DEPTH, _MAX_FILES, _BYTES_READ = 2, 200, 1 << 18


def refuse_label_files(folder: str, videos: Sequence[str], skip: str) -> None:
    """`videos` are paths relative to `folder`, and `skip` is a folder to leave out."""
    paths = sorted(_side_files(folder, set(videos), skip), key=lambda path: path.count(os.sep))
    if not paths:
        return
    words = set()
    for name in map(os.path.basename, videos):
        stem = os.path.splitext(name)[0]
        words.add(_WORD_BREAK.split(name)[-1] if stem != name else name)
        words.add(stem)
    # Any table has numbers.
    words = {word for word in words if not word.isdigit()}
    if found := [path for path in paths[:_MAX_FILES] if _names_videos(path, words)]:
        raise UserError(
            f"{some_of(found)} may give these videos their labels or splits, which folders would "
            "overrule. Name lists with DATA.TRAIN_LIST, DATA.VAL_LIST and DATA.TEST_LIST; one with "
            "a column `split` is enough. If the folders are right, set DATA.LABELS_FROM_FOLDERS "
            "True."
        )


def _side_files(root: str, videos: set[str], skip: str) -> Iterator[str]:
    skipped = os.path.realpath(skip)
    for folder, below, files in _walk(root):
        place = os.path.relpath(folder, root)
        depth = 0 if place == "." else place.count(os.sep) + 1
        if depth and (os.path.realpath(folder) == skipped or _OWN_FOLDER_MARKS & set(files)):
            below.clear()
            continue
        below[:] = sorted(
            name
            for name in below
            if depth < _DEPTH
            and name[0] != "."
            and os.path.normpath(f"{place}/{name}") not in videos
        )
        wanted = [n for n in files if n.lower().endswith(_TEXT) or _OTHER.fullmatch(n)]
        # A file that is named like a video beside it is about that one alone.
        media = set(files).difference(wanted) if wanted else ()
        stems = {name.partition(".")[0] for name in media}
        for name in sorted(wanted):
            if (
                name[0] != "."
                and name.lower() not in _CLASS_FILES
                and name.partition(".")[0] not in stems
            ):
                yield os.path.join(folder, name)


def _walk(folder: str) -> Iterator[tuple[str, list[str], list[str]]]:
    """As `os.walk`, for stores too."""
    try:
        entries = list_folder(folder)
    except OSError:
        return
    below = [name for name in entries if entries[name]]
    yield folder, below, [name for name in entries if not entries[name]]
    for name in below:
        yield from _walk(os.path.join(folder, name))


def _start_of(path: str) -> bytes:
    if is_store(path):
        return StoredObject(path).read(0, _BYTES_READ)
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return b""
    with open(path, "rb") as file:
        return file.read(_BYTES_READ)


def _names_videos(path: str, words: set[str]) -> bool:
    if _OTHER.fullmatch(os.path.basename(path)):
        return True
    # Without its zeros, UTF-16 spells most file names as UTF-8 does.
    text = _start_of(path).replace(b"\0", b"").decode(errors="ignore")
    if _OWN_OUTPUT.match(text):
        return False
    named = [words.intersection(_WORD_BREAK.split(line)) for line in text.splitlines() if line]
    count = len(set().union(*named))
    is_table = count > 1 and 2 * sum(map(bool, named)) > len(named)
    return is_table or count >= 10 or bool(_HEADER.match(text))
