"""Finds groups of videos that must stay in one split, such as the clips of one recording.

A group has a name and a kind. The kind says how the group was found: "recordings" (by the file
name), "sub-folders", `DECLARED_BY_PATTERN`, `DECLARED_BY_COLUMN`, or "videos" for a lone video.
"""

import itertools
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from slowvid.datasets.identity.content import url_hash
from slowvid.utils.errors import UserError
from slowvid.utils.files import absolute, is_local, is_store

DECLARED_BY_PATTERN = "groups of DATA.GROUP_PATTERN"
DECLARED_BY_COLUMN = "listed groups"

_CLIP_NAMES = (
    r"(v_\w+_g\d+)_c\d+",  # UCF101's v_Archery_g01_c02.
    r"([\w-]{11})_\d{6}_\d{6}",  # Kinetics' YouTube id before two times.
)
_RECORDING = re.compile(rf"(?:^|/)(?:{'|'.join(_CLIP_NAMES)})(?:\.\w+)?$")
# What `predict --cut` adds to a video's name, as in lobby_12.000-15.500.mp4.
_CUT_SUFFIX = re.compile(r"_(?<=[^/]_)\d+\.\d{3}-\d+\.\d{3}(\.\w+)?$")
_WHOLE_NUMBER = re.compile(r"0*(\d+?)(?:\.0*)?")


class Grouping(NamedTuple):
    """Finds a video's group from its path, where no column of a list gives the group."""

    #: `DATA.GROUP_PATTERN`.
    pattern: str = ""
    #: Whether each path starts with a class folder.
    in_class_folders: bool = False
    #: `DATA.AUTO_GROUPS`.
    automatic: bool = True
    #: For each group that `fitted_to` merged with others, the name of the merged group.
    merged: Mapping[str, str] = {}
    #: `DATA.GROUP_COLUMN`.
    column: str = "group"

    def __call__(self, name: str) -> tuple[str, str]:
        """Return the name and kind of the group of the video with the path `name`."""
        group, kind = self.by_name(name)
        if group not in self.merged:
            return group, kind
        # A video from which clips were cut is a recording.
        return self.merged[group], "recordings" if kind == "videos" else kind

    def fitted_to(self, names: Sequence[str], *, in_class_folders: bool) -> "Grouping":
        """Return a copy that also merges the groups that belong together among these videos.

        These are the spellings of one group, and cut clips with the videos they may be cut from.
        """
        grouping = self._replace(in_class_folders=in_class_folders)
        links = []
        for clip, video in grouping.cuts(names, names):
            links += [(grouping.by_name(clip)[0], clip), (grouping.by_name(video)[0], clip)]
        groups = {group for group, kind in map(grouping.by_name, names) if kind != "videos"}
        for group, spelling in usual_spellings(groups).items():
            if group != spelling:
                links += [(group, spelling), (spelling, spelling)]
        return grouping._replace(merged=merge_groups([group for group, _ in links], links))

    def rules(self, names: Sequence[str]) -> dict[str, str]:
        """Return the kinds of group that are all found among `names`, each with its pattern."""
        if self.pattern:
            return {DECLARED_BY_PATTERN: self.pattern}
        if not self.automatic:
            return {}
        # A clip that is named for its recording is not grouped by its sub-folder.
        nested = filter(_is_in_sub_folder, names)
        if self.in_class_folders and all(self.by_name(name)[1] == "sub-folders" for name in nested):
            return {"recordings": "", "sub-folders": ""}
        return {"recordings": ""}

    def cuts(self, names: Sequence[str], videos: Sequence[str]) -> Iterator[tuple[str, str]]:
        """Pair each clip of `predict --cut` in `names` with the `videos` it may be cut from.

        Such a video's path ends in the name that the clip was given.
        """
        if self.pattern or not self.automatic:
            return
        clips_by_source = defaultdict(list)
        for clip in filter(_CUT_SUFFIX.search, names):
            uncut = _CUT_SUFFIX.sub("", clip)
            # A clip's class need not be its video's, and a list does not tell where `--cut` began.
            source = uncut.partition("/")[2] if self.in_class_folders else os.path.basename(uncut)
            clips_by_source[source].append(clip)
        if not clips_by_source:
            return
        for video in videos:
            # A clip's name keeps the extension only if two videos differ in nothing else.
            for tail in (video, os.path.splitext(video)[0]):
                while tail:
                    for clip in clips_by_source.get(tail, ()):
                        yield clip, video
                    tail = tail.partition("/")[2]

    def by_name(self, name: str) -> tuple[str, str]:
        """Return the group and its kind that follow from this path alone, before any merging."""
        if self.pattern:
            match = re.search(self.pattern, name)
            if not match:
                raise UserError(f"DATA.GROUP_PATTERN {self.pattern!r} finds nothing in {name}.")
            captured = [text for text in match.groups() if text]
            return "/".join(captured) if captured else match[0], DECLARED_BY_PATTERN
        if self.automatic:
            uncut = _CUT_SUFFIX.sub("", name)
            if match := _RECORDING.search(uncut):
                return "".join(match.groups("")), "recordings"
            # A camera's folder may be in several classes, so the group's name has no class in it.
            if self.in_class_folders and _is_in_sub_folder(name):
                return name.split("/")[1], "sub-folders"
            if uncut != name:
                return os.path.basename(uncut), "recordings"
        return video_key(name), "videos"


def _is_in_sub_folder(name: str) -> bool:
    """An absolute path or a URL is from an extra list, and lies in no class folder."""
    return name.count("/") > 1 and is_local(name) and not os.path.isabs(name)


def group_key(group: str) -> str:
    """Return one text for all spellings of a group, such as Anna and anna, or 7, 07 and 7.0."""
    # A table that slowvid writes has an apostrophe before text that starts like a formula.
    text = " ".join(unicodedata.normalize("NFC", group).casefold().split()).removeprefix("'")
    number = _WHOLE_NUMBER.fullmatch(text)
    return number[1] if number else text


def usual_spellings(groups: Iterable[str]) -> dict[str, str]:
    """Map each group name to the first of its spellings in alphabetical order."""
    first_spelling: dict[str, str] = {}
    usual = {}
    for group in sorted(set(groups)):
        usual[group] = first_spelling.setdefault(group_key(group), group)
    return usual


def cut_source(name: str) -> str:
    """Return the stem of the video that a clip of `predict --cut` is named after, or else ""."""
    return os.path.basename(_CUT_SUFFIX.sub("", name)) if _CUT_SUFFIX.search(name) else ""


def merge_groups(names: Sequence[str], links: Iterable[tuple[str, Hashable]]) -> dict[str, str]:
    """Merge names that share a key, directly or through other names.

    Args:
        names: The videos or groups to merge.
        links: Pairs of a name and any key, such as a recording or a content hash.

    Returns:
        For each name, the alphabetically first name in its merged group. Splits are drawn by this
        name, so it must not depend on the order of `links`.
    """
    first_with_key: dict[Hashable, str] = {}
    pairs = []
    for name, key in links:
        first = first_with_key.setdefault(key, name)
        if first != name:
            pairs.append((first, name))
    group_of = {name: name for name in names}
    if pairs:
        from scipy.cluster.hierarchy import DisjointSet  # Slow to import, and often not needed.

        linked = DisjointSet(itertools.chain.from_iterable(pairs))
        for first, second in pairs:
            linked.merge(first, second)
        for members in linked.subsets():
            group_of.update(dict.fromkeys(members, min(members)))
    return group_of


def video_key(name: str) -> str:
    """Return one spelling for a video's path. A URL is hashed, to keep its secret token out."""
    if is_store(name):
        return absolute(name)
    return os.path.normpath(name) if is_local(name) else f"url {url_hash(name)}"
