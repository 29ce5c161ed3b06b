"""PySlowFast's frame lists: a line for each image of each video."""

import hashlib
import os
import re
from array import array
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from slowvid.datasets.decoder import Timing, Video
from slowvid.datasets.decoder.frame_folder import FrameFolder
from slowvid.datasets.tables.columns import read_columns
from slowvid.datasets.tables.table import Problems, Table, whole_number
from slowvid.utils.errors import DecodeError
from slowvid.utils.files import is_local, is_missing, is_store, pathmgr

_COLUMNS = ("original_vide?o_id", "video_id", "frame_id", "path", "labels?")
_FORM = (
    "A frame list has a line for each image: video name, video number, frame number, path and "
    'labels, as in `abc 0 0 abc/0001.jpg "3,7"`. Put a path with spaces in double quotes.'
)
_LABEL_SEPARATOR = re.compile(r"[,;\s\[\]']+")


class FrameList:
    """Flat arrays, which forked workers share. Each would copy lists of Python strings.

    A video's frames are in the order of their lines. Mistakes go to `problems`.
    """

    def __init__(self, paths: Sequence[str], root: str, problems: Problems) -> None:
        self.root = root
        videos: dict[str, int] = {}
        label_codes: dict[tuple[str, ...], int] = {}
        #: The distinct lists of labels, each with where it first stands.
        self.label_sets: list[tuple[list[int], str]] = []
        images, ends, owners, codes = bytearray(), array("q", [0]), array("i"), array("i")
        for table in map(Table, paths):
            earlier = len(videos)
            for line, cells in read_columns(table, _COLUMNS, required=4):
                if len(cells) < 4:
                    problems.add(table.at(line), f"there are {len(cells)} columns", _FORM)
                    continue
                video = videos.setdefault(cells[0], len(videos))
                if video < earlier:
                    what = f"video {cells[0]} is in an earlier list too"
                    problems.add(table.at(line), what, "Keep each video in one frame list.")
                    continue
                if (text := tuple(cells[4:])) not in label_codes:
                    label_codes[text] = len(self.label_sets)
                    self.label_sets.append(_read_labels(text, table.at(line), problems))
                images += os.fsencode(cells[3])
                ends.append(len(images))
                owners.append(video)
                codes.append(label_codes[text])
        self._images, self._ends = images, np.asarray(ends)
        self._codes = np.asarray(codes)
        self._names = np.array(list(videos), dtype=str)
        #: How many frames each video has.
        self.lengths = np.bincount(owners, minlength=len(videos))
        self._starts = np.cumsum(self.lengths) - self.lengths
        owner_of = np.asarray(owners)
        mixed = (owner_of[1:] < owner_of[:-1]).any()
        self._order = np.argsort(owner_of, kind="stable") if mixed else None

    def __len__(self) -> int:
        return len(self._names)

    @property
    def names(self) -> list[str]:
        return self._names.tolist()

    def name(self, video: int) -> str:
        return str(self._names[video])

    def image(self, video: int, frame: int) -> str:
        """Return an image's path. It is remote only if `root` is: a list cannot name a URL."""
        row = self._rows(video, frame, frame + 1)[0]
        listed = os.fsdecode(bytes(self._images[self._ends[row] : self._ends[row + 1]]))
        return os.path.join(self.root, os.path.normpath(listed.replace("\\", "/")))

    def spread(self, video: int) -> list[str]:
        """Return the first, middle and last image, by which a video is recognised."""
        length = int(self.lengths[video])
        return [self.image(video, frame) for frame in (0, length // 2, length - 1)]

    def label_codes(self, video: int, start: int, stop: int) -> np.ndarray:
        """Return where in `label_sets` the labels of these frames are."""
        return np.unique(self._codes[self._rows(video, start, stop)])

    def labels_text(self, video: int) -> str:
        """Return each frame at which a video's labels change, with the new ones."""
        codes = self._codes[self._rows(video, 0, self.lengths[video])]
        changes = np.flatnonzero(np.diff(codes, prepend=-1))
        return " ".join(f"{frame}:{self.label_sets[codes[frame]][0]}" for frame in changes)

    def missing_image(self, video: int, in_stores: bool) -> str | None:
        """Look for the first and last image only: all would take minutes on a network drive."""
        ends = (self.image(video, frame) for frame in (0, self.lengths[video] - 1))
        return next((it for it in ends if (in_stores or is_local(it)) and is_missing(it)), None)

    def fingerprint(self) -> str:
        """Return a digest of the videos, their lengths and their labels, but not their paths."""
        digest = hashlib.sha256(repr([self.names, [s for s, _ in self.label_sets]]).encode())
        digest.update(self.lengths.astype("<i8").tobytes() + self._codes.astype("<i4").tobytes())
        return digest.hexdigest()

    def _rows(self, video: int, start: int, stop: int) -> np.ndarray:
        rows = self._starts[video] + np.arange(start, stop)
        return rows if self._order is None else self._order[rows]


class ListedVideo(Video):
    """One video of a frame list. With `bgr`, its frames have blue first."""

    def __init__(self, frames: FrameList, video: int, short_side: int, bgr: bool = False) -> None:
        super().__init__(frames.name(video), short_side)
        self.frames, self.video, self.bgr = frames, video, bgr
        #: From the first to the last frame of the latest read.
        self.span_read = range(0)

    def timing(self, on_frame: Callable[[], None] = lambda: None) -> Timing:
        return Timing(int(self.frames.lengths[self.video]))

    def pick(self, indices: list[int]) -> Iterator[np.ndarray]:
        last = self.timing().num_frames - 1
        indices = [min(index, last) for index in indices]
        self.span_read = range(indices[0], indices[-1] + 1)
        folder = FrameFolder(self.path, self.short_side)
        folder.files = [_local(self.frames.image(self.video, index)) for index in indices]
        pictures = folder.pick(list(range(len(indices))))
        return (picture[..., ::-1] if self.bgr else picture for picture in pictures)


def _local(path: str) -> str:
    try:
        return path if is_local(path) or is_store(path) else pathmgr.get_local_path(path)
    except OSError as error:
        raise DecodeError(f"{path}: cannot be fetched ({error}).") from None


def _read_labels(cells: Sequence[str], where: str, problems: Problems) -> tuple[list[int], str]:
    numbers = [whole_number(word) for word in _LABEL_SEPARATOR.split(" ".join(cells)) if word]
    labels = [number for number in numbers if number is not None and number >= 0]
    if len(labels) < len(numbers):
        problems.add(where, f"the labels {' '.join(cells)!r} are not whole numbers from 0", _FORM)
    return labels, where
