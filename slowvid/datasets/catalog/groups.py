"""Groups: videos that are too alike to be in two splits, such as the clips of one recording."""

import os
import re
from typing import NamedTuple

from slowvid.datasets.identity.content import address_digest
from slowvid.utils.errors import UserError
from slowvid.utils.files import absolute, is_local, is_store

_CLIP_NAMES = (
    r"(v_\w+_g\d+)_c\d+",  # UCF101's v_Archery_g01_c02.
    r"([\w-]{11})_\d{6}_\d{6}",  # Kinetics' YouTube id before two times.
)
_RECORDING = re.compile(rf"(?:^|/)(?:{'|'.join(_CLIP_NAMES)})(?:\.\w+)?$")
# What `predict --cut` adds to a video's name.
_CUT = re.compile(r"(?<=[^/])_\d+\.\d{3}-\d+\.\d{3}(\.\w+)?$")


class Grouping(NamedTuple):
    """Finds the group of a video that no column gives one."""

    pattern: str = ""
    #: Whether names are those below class folders.
    in_class_folders: bool = False
    automatic: bool = True

    def __call__(self, name: str) -> tuple[str, str]:
        """Return the group, and a word for its kind. A video is at least a group of its own."""
        if self.pattern:
            if not (match := re.search(self.pattern, name)):
                raise UserError(f"DATA.GROUP_PATTERN {self.pattern!r} finds nothing in {name}.")
            return "/".join(filter(None, match.groups())) or match[0], DECLARED_BY_PATTERN
        uncut = _CUT.sub("", name)
        if self.automatic and (match := _RECORDING.search(uncut)):
            return "".join(match.groups("")), "recordings"
        # A camera's folder may be in several classes, so the class is no part of its name.
        if self.automatic and self.in_class_folders and name.count("/") > 1:
            return name.split("/")[1], "sub-folders"
        if self.automatic and uncut != name:
            return os.path.basename(uncut), "recordings"
        return video_key(name), "videos"


DECLARED_BY_PATTERN, DECLARED_BY_COLUMN = "groups of DATA.GROUP_PATTERN", "listed groups"


def video_key(name: str) -> str:
    """Return one spelling for a video. A URL's may not hold its token, which also expires."""
    if is_store(name):
        return absolute(name)
    return os.path.normpath(name) if is_local(name) else f"url {address_digest(name)}"
