"""What the reader of an annotation format is given, and what it yields."""

import functools
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from slowvid.config import CfgNode
from slowvid.config.tasks import task_traits
from slowvid.datasets.catalog.data_folder import DataFolder
from slowvid.datasets.catalog.folders import VIDEO_EXTENSIONS, find_videos
from slowvid.datasets.catalog.listing import resolve
from slowvid.datasets.catalog.lists.cells import WHOLE_VIDEO, BadRow
from slowvid.datasets.catalog.lists.finder import VideoFinder
from slowvid.datasets.catalog.lists.times import VideoClock
from slowvid.utils.errors import UserError
from slowvid.utils.files import absolute, is_folder, is_local


class Annotation(NamedTuple):
    """One label of a span or of a whole video. Without a label, it says that a video has none."""

    #: The file, and the line, task or track in it, for messages.
    place: str
    #: The video, as the file names it.
    video: str
    label: str = ""
    #: The start and end in seconds. They are equal for a point event.
    span: tuple[float, float] = WHOLE_VIDEO
    #: The tier, control or attribute that holds the label, if the format has such things.
    tier: str = ""
    #: Tiers of one type hold the same kind of label. None for notes, which are no labels.
    tier_type: str | None = ""
    #: Further facts, such as the subject, by the name of their column.
    columns: Mapping[str, str] = MappingProxyType({})


class AnnotationSource:
    """Finds the videos that an annotation file names, and collects what its reader leaves out.

    Tools name a video by its path on the annotator's machine, or by its file name alone.

    Args:
        path: The annotation file, or a folder of such files.
        cfg: The config.
    """

    def __init__(self, path: str, cfg: CfgNode) -> None:
        self._path = path
        self.cfg = cfg
        self.localises = task_traits(cfg).predicts == "segments"
        self.clock = VideoClock(cfg)
        #: What was left out, by the reason for it.
        self.left_out: dict[str, list[str]] = defaultdict(list)
        self._videos_below: dict[str, dict[str, list[str]]] = {}
        self._folders_below: dict[str, set[str]] = {}
        self._paths: dict[str, str] = {}

    @property
    def root(self) -> str:
        """The folder at which the names from `listed_name` start."""
        return self._searched[0] if self._searched else self._finders[0].root

    def find(self, video: str) -> str:
        """Return the full path of a video that the file names, or "" if it is not found."""
        if video not in self._paths:
            self._paths[video] = self._find_as_named(video) or self._search(video)
        return self._paths[video]

    def listed_name(self, video: str) -> str:
        """Return the path that a list in `root` would give for a video."""
        if self.cfg.LOCALISATION.FEATURE_DIR:  # Features are named like their video's file.
            return _parts(video)[-1]
        return (self.find(video) or video).removeprefix(os.path.join(self.root, ""))

    def frame_onset(self, video: str, frame: int, place: str) -> float:
        """Return the time at which a video's frame, counted from 0, appears."""
        if not (self.cfg.LOCALISATION.FEATURE_DIR or self.find(video)):
            return frame / self.cfg.DATA.TARGET_FPS  # The row is reported as missing, or left out.
        try:
            return self.clock.onset(self.find(video) or video, frame)
        except BadRow as error:
            raise UserError(f"{place}: {'. '.join(error.args)}") from None

    def duration(self, video: str) -> float | None:
        """Return a video's length in seconds, or None if it is missing or unreadable."""
        return self.clock.duration(self.find(video)) if self.find(video) else None

    @functools.cached_property
    def _finders(self) -> list[VideoFinder]:
        return [VideoFinder(root) for root in DataFolder(self.cfg).video_roots(self._path, "train")]

    @functools.cached_property
    def _searched(self) -> list[str]:
        """The folders to search at any depth. Searching the working directory may take hours."""
        if self.cfg.DATA.PATH_PREFIX:
            folders = [finder.root for finder in self._finders]
        else:
            own_folder = self._path if is_folder(self._path) else os.path.dirname(self._path)
            folders = [absolute(self.cfg.DATA.PATH_TO_DATA_DIR), own_folder]
        return [folder for folder in dict.fromkeys(folders) if folder and is_folder(folder)]

    def _find_as_named(self, video: str) -> str:
        if is_local(video):
            for finder in self._finders:
                if name := finder.find(video) or finder.find_by_stem(video):
                    path = resolve(finder.root, name)
                    return os.path.normpath(path) if is_local(path) else path
        return ""

    def _search(self, video: str) -> str:
        """Return the file of this name, at any depth, whose path ends most like the given one."""
        parts = _parts(video)
        for root in self._searched:
            if root not in self._videos_below:
                self._index(root)
            candidates = self._videos_below[root].get(_stem(parts[-1]), [])
            folder = parts[-2] if len(parts) > 1 else None
            if folder in self._folders_below[root]:  # cam1/a.mp4 is not cam2/a.mp4.
                candidates = [name for name in candidates if _parts(name)[-2:-1] == [folder]]
            likeness = {
                name: len(os.path.commonprefix([_parts(name)[::-1], parts[::-1]]))  # noqa: RUF071
                for name in candidates
            }
            best = [name for name in candidates if likeness[name] == max(likeness.values())]
            if len(best) > 1:
                raise UserError(
                    f"{video} may be {' or '.join(best)} in {root}. Keep one of them there, or "
                    "name the folder that holds the annotated videos with DATA.PATH_PREFIX."
                )
            if best:
                return os.path.join(root, best[0])
        return ""

    def _index(self, root: str) -> None:
        self._videos_below[root], self._folders_below[root] = defaultdict(list), set()
        for name in find_videos(root, self.cfg.OUTPUT_DIR):
            *folders, file_name = _parts(name)
            stem = _stem(file_name)
            # Label Studio also drops punctuation from an upload's name, as in "clip (1).mp4".
            for spelling in {stem, re.sub(r"[^-.\w]", "", stem)}:
                self._videos_below[root][spelling].append(name)
            self._folders_below[root].update(folders[-1:])


def _parts(path: str) -> list[str]:
    path = path if is_local(path) else path.partition("?")[0]
    return re.split(r"[/\\]", unicodedata.normalize("NFC", path))


def _stem(file_name: str) -> str:
    """Label Studio writes an underscore for each space in the name of an uploaded file."""
    has_extension = file_name.lower().endswith(VIDEO_EXTENSIONS)
    return (os.path.splitext(file_name)[0] if has_extension else file_name).replace(" ", "_")
