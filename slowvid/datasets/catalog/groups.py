"""Groups: videos that are too alike to be in two splits, such as the clips of one recording."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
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
_CUT = re.compile(r"_(?<=[^/]_)\d+\.\d{3}-\d+\.\d{3}(\.\w+)?$")
_WHOLE_NUMBER = re.compile(r"0*(\d+?)(?:\.0*)?")


class Grouping(NamedTuple):
    """Finds the group of a video that no column gives one."""

    pattern: str = ""
    #: Whether names are those below class folders.
    in_class_folders: bool = False
    automatic: bool = True
    #: Groups that `among` found to be parts of one, each with that one's name.
    merged: Mapping[str, str] = {}
    #: The column that names the groups of a list that has it.
    column: str = "group"

    def __call__(self, name: str) -> tuple[str, str]:
        """Return the group, and a word for its kind. A video is at least a group of its own."""
        group, kind = self.by_name(name)
        if group in self.merged:
            return self.merged[group], "recordings" if kind == "videos" else kind
        return group, kind

    def among(self, names: Sequence[str], *, in_class_folders: bool) -> "Grouping":
        """Also join the spellings of a group, and cut clips with the videos they may be from."""
        own = self._replace(in_class_folders=in_class_folders)
        links = [(own.by_name(name)[0], cut[0]) for cut in own.cuts(names, names) for name in cut]
        named = {group for group, kind in map(own.by_name, names) if kind != "videos"}
        for group, spelling in usual_spellings(named).items():
            if group != spelling:
                links += [(group, spelling), (spelling, spelling)]
        return own._replace(merged=merge_groups([group for group, _ in links], links))

    def rules(self, names: Sequence[str]) -> dict[str, str]:
        """Return the kinds of group that it finds in full among `names`, each with its setting."""
        if self.pattern:
            return {DECLARED_BY_PATTERN: self.pattern}
        if not self.automatic:
            return {}
        # A clip that is named for its recording is not grouped by its sub-folder.
        nested = (name for name in names if name.count("/") > 1)
        if self.in_class_folders and all(self.by_name(name)[1] == "sub-folders" for name in nested):
            return {"recordings": "", "sub-folders": ""}
        return {"recordings": ""}

    def cuts(self, names: Sequence[str], videos: Sequence[str]) -> Iterator[tuple[str, str]]:
        """Pair each clip in `names` with the `videos` whose paths end in the name it was given."""
        if self.pattern or not self.automatic:
            return
        clips = defaultdict(list)
        for clip in filter(_CUT.search, names):
            uncut = _CUT.sub("", clip)
            # A clip's class need not be its video's, and a list does not tell where `--cut` began.
            own = uncut.partition("/")[2] if self.in_class_folders else os.path.basename(uncut)
            clips[own].append(clip)
        for name in videos if clips else ():
            # Only videos that differ in nothing else keep their extension in a clip's name.
            for tail in (name, os.path.splitext(name)[0]):
                while tail:
                    yield from ((clip, name) for clip in clips.get(tail, ()))
                    tail = tail.partition("/")[2]

    def by_name(self, name: str) -> tuple[str, str]:
        """Return the group and its kind as this name alone tells them."""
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


def group_key(group: str) -> str:
    """Return one text for all spellings of a group, such as Anna and anna, or 7, 07 and 7.0."""
    # A table that slowvid writes has an apostrophe before text that starts like a formula.
    text = " ".join(unicodedata.normalize("NFC", group).casefold().split()).removeprefix("'")
    number = _WHOLE_NUMBER.fullmatch(text)
    return number[1] if number else text


def usual_spellings(groups: Iterable[str]) -> dict[str, str]:
    """Map each name to the first of its spellings in alphabetical order."""
    first: dict[str, str] = {}
    return {group: first.setdefault(group_key(group), group) for group in sorted(set(groups))}


def cut_source(name: str) -> str:
    """Return the stem of the video that a clip of `predict --cut` is named after, or nothing."""
    return os.path.basename(_CUT.sub("", name)) if _CUT.search(name) else ""


def merge_groups(names: Sequence[str], links: Iterable[tuple[str, Hashable]]) -> dict[str, str]:
    """Return a name for each one's whole group. Names that share any key in `links` are in one."""
    parents = {name: name for name in names}
    firsts: dict[Hashable, str] = {}

    def root(name: str) -> str:
        while parents[name] != name:
            parents[name] = name = parents[parents[name]]
        return name

    for name, key in links:
        least, most = sorted((root(name), root(firsts.setdefault(key, name))))
        parents[most] = least
    return {name: root(name) for name in names}


def video_key(name: str) -> str:
    """Return one spelling for a video. A URL's may not hold its token, which also expires."""
    if is_store(name):
        return absolute(name)
    return os.path.normpath(name) if is_local(name) else f"url {address_digest(name)}"
