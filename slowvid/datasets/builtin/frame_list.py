"""Reading PySlowFast's frame lists, which have a line for each image of each video."""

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
_FORMAT_ADVICE = (
    "A frame list has a line for each image: video name, video number, frame number, path and "
    'labels, as in `abc 0 0 abc/0001.jpg "3,7"`. Put a path with spaces in double quotes.'
)
_LABEL_SEPARATOR = re.compile(r"[,;\s\[\]']+")


class FrameList:
    """The videos, image paths and labels in one or more frame lists.

    They are kept in flat arrays, which forked workers share. Each worker would end up with its own
    copy of a list of Python strings. A video's frames are in the order of their lines.

    Args:
        paths: The frame lists.
        root: The folder at which the listed paths start.
        problems: Collects the mistakes in the lists.
    """

    def __init__(self, paths: Sequence[str], root: str, problems: Problems) -> None:
        self.root = root
        videos: dict[str, int] = {}
        label_codes: dict[tuple[str, ...], int] = {}
        #: The distinct lists of labels, each with the file and line where it first occurs.
        self.label_sets: list[tuple[list[int], str]] = []
        # All image paths end to end, and the offset at which each path ends.
        path_bytes, path_ends = bytearray(), array("q", [0])
        # For each line, the index of its video, and the index of its labels in `label_sets`.
        row_videos, row_codes = array("i"), array("i")
        for path in paths:
            table = Table(path)
            num_earlier_videos = len(videos)
            for line, cells in read_columns(table, _COLUMNS, required=4):
                if len(cells) < 4:
                    problems.add(table.at(line), f"there are {len(cells)} columns", _FORMAT_ADVICE)
                    continue
                video = videos.setdefault(cells[0], len(videos))
                if video < num_earlier_videos:
                    problem = f"video {cells[0]} is in an earlier list too"
                    problems.add(table.at(line), problem, "Keep each video in one frame list.")
                    continue
                label_cells = tuple(cells[4:])
                if label_cells not in label_codes:
                    label_codes[label_cells] = len(self.label_sets)
                    self.label_sets.append(_read_labels(label_cells, table.at(line), problems))
                path_bytes += os.fsencode(cells[3])
                path_ends.append(len(path_bytes))
                row_videos.append(video)
                row_codes.append(label_codes[label_cells])
        self._path_bytes, self._path_ends = path_bytes, np.asarray(path_ends)
        self._codes = np.asarray(row_codes)
        self._names = np.array(list(videos), dtype=str)
        #: How many frames each video has.
        self.lengths = np.bincount(row_videos, minlength=len(videos))
        self._starts = np.cumsum(self.lengths) - self.lengths
        video_of_row = np.asarray(row_videos)
        # The rows need sorting only if the lines of different videos are interleaved.
        is_interleaved = (video_of_row[1:] < video_of_row[:-1]).any()
        self._order = np.argsort(video_of_row, kind="stable") if is_interleaved else None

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
        start, end = self._path_ends[row], self._path_ends[row + 1]
        listed = os.fsdecode(bytes(self._path_bytes[start:end]))
        return os.path.join(self.root, os.path.normpath(listed.replace("\\", "/")))

    def identifying_images(self, video: int) -> list[str]:
        """Return the first, middle and last image, by which a video is recognised."""
        length = int(self.lengths[video])
        return [self.image(video, frame) for frame in (0, length // 2, length - 1)]

    def label_codes(self, video: int, start: int, stop: int) -> np.ndarray:
        """Return the distinct indices in `label_sets` of the frames from `start` to `stop`."""
        return np.unique(self._codes[self._rows(video, start, stop)])

    def labels_text(self, video: int) -> str:
        """Return, as text, each frame at which a video's labels change, with the new labels."""
        codes = self._codes[self._rows(video, 0, self.lengths[video])]
        changes = np.flatnonzero(np.diff(codes, prepend=-1))
        return " ".join(f"{frame}:{self.label_sets[codes[frame]][0]}" for frame in changes)

    def missing_image(self, video: int, check_remote: bool) -> str | None:
        """Return the path of a video's first or last image if it is missing, or else None.

        Checking every image would take minutes on a network drive. Images in object storage are
        checked only with `check_remote`.
        """
        for frame in (0, self.lengths[video] - 1):
            path = self.image(video, frame)
            if (check_remote or is_local(path)) and is_missing(path):
                return path
        return None

    def fingerprint(self) -> str:
        """Return a hash of the videos, their lengths and their labels, but not their paths."""
        label_lists = [labels for labels, _ in self.label_sets]
        hasher = hashlib.sha256(repr([self.names, label_lists]).encode())
        hasher.update(self.lengths.astype("<i8").tobytes() + self._codes.astype("<i4").tobytes())
        return hasher.hexdigest()

    def _rows(self, video: int, start: int, stop: int) -> np.ndarray:
        """Return the rows of the flat arrays that hold a video's frames from `start` to `stop`."""
        rows = self._starts[video] + np.arange(start, stop)
        return rows if self._order is None else self._order[rows]


class ListedVideo(Video):
    """One video of a frame list. With `bgr`, its frames have blue first."""

    def __init__(self, frames: FrameList, video: int, short_side: int, bgr: bool = False) -> None:
        super().__init__(frames.name(video), short_side)
        self.frames, self.video, self.bgr = frames, video, bgr
        #: The range from the first to the last frame that the latest read returned.
        self.span_read = range(0)

    def timing(self, on_frame: Callable[[], None] = lambda: None) -> Timing:
        return Timing(int(self.frames.lengths[self.video]))

    def pick(self, indices: list[int]) -> Iterator[np.ndarray]:
        last = self.timing().num_frames - 1
        indices = [min(index, last) for index in indices]
        self.span_read = range(indices[0], indices[-1] + 1)
        # A frame folder reads and resizes the images. It is given only the wanted files.
        # Black bars would depend on the first wanted file, and would move AVA's boxes.
        folder = FrameFolder(self.path, self.short_side, as_stored=True)
        folder.files = [_readable_path(self.frames.image(self.video, index)) for index in indices]
        images = folder.pick(list(range(len(indices))))
        return (image[..., ::-1] if self.bgr else image for image in images)


def _readable_path(path: str) -> str:
    """Return a path that `read_image` can open. A URL is downloaded first."""
    try:
        return path if is_local(path) or is_store(path) else pathmgr.get_local_path(path)
    except OSError as error:
        raise DecodeError(f"{path}: cannot be fetched ({error}).") from None


def _read_labels(cells: Sequence[str], where: str, problems: Problems) -> tuple[list[int], str]:
    """Parse the label cells of a line. Returns the labels, and `where` unchanged."""
    numbers = [whole_number(word) for word in _LABEL_SEPARATOR.split(" ".join(cells)) if word]
    labels = [number for number in numbers if number is not None and number >= 0]
    if len(labels) < len(numbers):
        problems.add(
            where, f"the labels {' '.join(cells)!r} are not whole numbers from 0", _FORMAT_ADVICE
        )
    return labels, where
