"""Names the files that are made from videos, and finds the prepared copy of a video again."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from slowvid.datasets.identity.content import identify
from slowvid.datasets.identity.versions import file_version
from slowvid.utils.errors import without_secrets

# The end of a prepared copy's path, as `result_name` gives it.
_COPY_NAME = re.compile(r"/videos/[^/]+/(?P<stem>[^/]+)-[0-9a-f]{12}\.mp4$")


def result_name(path: str, suffix: str, display_path: str = "") -> str:
    """Return the relative path of a video's result, as "videos/FOLDER/STEM-HASH" and the suffix.

    The hash covers the video's path and version, so a video that changes gets a new name.

    Args:
        path: The video's path.
        suffix: The result's file extension, with its dot.
        display_path: If given, FOLDER and STEM are taken from this instead of from `path`.
    """
    identity = os.fsencode(f"{path}\0{file_version(path)}")
    video_hash = hashlib.blake2b(identity, digest_size=6).hexdigest()
    parent, name = os.path.split(without_secrets(display_path or path).rstrip("/"))
    folder, stem = os.path.basename(parent), os.path.splitext(name)[0]
    return f"videos/{_safe_name(folder)}/{_safe_name(stem)}-{video_hash}{suffix}"


def _safe_name(name: str) -> str:
    """Return a short, non-empty name that any file system accepts."""
    return re.sub(r"[^\w-]", "_", name)[:48] or "_"


def prepared_copies(originals: Iterable[str], paths: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield each of `originals` that has a prepared copy among `paths`, with that copy's path."""
    copies_by_stem = defaultdict(list)
    for path in paths:
        if match := _COPY_NAME.search(path):
            copies_by_stem[match["stem"]].append(path)
    if not copies_by_stem:
        return
    for original in originals:
        stem = _safe_name(os.path.splitext(os.path.basename(original.rstrip("/")))[0])
        if candidates := copies_by_stem.get(stem):
            own_name = result_name(os.path.normpath(original), ".mp4")
            copies = [copy for copy in candidates if copy.endswith(own_name)]
            # A copy's name depends on its original's path, so moved videos are matched by content.
            if not copies and (content_hash := identify([original])[0]):
                copies = [copy for copy in candidates if identify([copy])[0] == content_hash]
            if copies:
                yield original, copies[0]
