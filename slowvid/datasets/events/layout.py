"""Finds the splits of whole videos in annotations that have a row for each event."""

import functools
import os
from array import array
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from slowvid.config import CfgNode
from slowvid.datasets.catalog.data_folder import list_option
from slowvid.datasets.catalog.folders import VIDEO_EXTENSIONS, find_videos
from slowvid.datasets.catalog.groups import video_key
from slowvid.datasets.catalog.layout import DatasetLayout
from slowvid.datasets.catalog.listing import Listing, resolve
from slowvid.datasets.catalog.lists.base import ListReader
from slowvid.datasets.catalog.lists.cells import WHOLE_VIDEO
from slowvid.datasets.catalog.lists.reader import VideoList
from slowvid.datasets.catalog.stratified_split import SPLITS, rarest_classes
from slowvid.datasets.events.published import AnnotatedVideo, PublishedList, is_published_list
from slowvid.utils.errors import UserError, some_of
from slowvid.utils.files import absolute, is_folder

#: The extensions of ready-made feature files, in the order in which they are looked for.
FEATURE_EXTENSIONS = (".npy", ".npz", ".pt")
_EXPECTED_TABLE = "a table with the header video,start,end,label"

#: Maps a video's id in the annotations to its file's relative path, and whether that file exists.
_FileFinder = Callable[[str], tuple[str, bool]]


class Annotations(NamedTuple):
    """The events of one split, or of the one list that is split automatically."""

    #: A row for each event, and one for each video without events.
    rows: Listing
    #: For each video's file, the indices of its rows.
    rows_of_video: dict[str, list[int]]
    #: For each video's file, what the annotations call the video.
    ids: dict[str, str]
    #: The entries of ActivityNet or THUMOS14 annotations by id. Empty for a table.
    published: dict[str, AnnotatedVideo]

    def is_event(self, row: int) -> bool:
        """Whether a row has a label or times, and does not just name a video."""
        has_label = self.rows.codes[row] != self.rows.label_codes.get("")
        return has_label or tuple(self.rows.times[2 * row : 2 * row + 2]) != WHOLE_VIDEO


class EventLayout(DatasetLayout):
    """A layout whose listings have one row for each video, so a video's events share a split.

    A row's label is the video's rarest class, so that each split gets some of every class.
    `annotations` gives the events themselves.
    """

    uses_split_folders = False  # Folders cannot give events.

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__(cfg)
        self._annotations: dict[str, Annotations] = {}
        sheets = ["events.xlsx", "events.ods"] if cfg.DATA.STRICT_TABLES else []
        self._events_csv = self.folder.find_file(["events.csv", *sheets])
        train_list = self.folder.found_lists["train"]
        if self._events_csv and train_list and cfg.TRAIN.ENABLE and not cfg.DATA.TRAIN_LIST:
            raise UserError(
                f"There are both {self._events_csv} and {train_list}. Name the one to train on "
                "with DATA.TRAIN_LIST."
            )
        if not any(cfg.DATA[list_option(split)] or self.has_list(split) for split in SPLITS):
            raise UserError(
                f"Localisation needs {_EXPECTED_TABLE}. Put it into DATA.PATH_TO_DATA_DIR as "
                "events.csv, or name it with DATA.TRAIN_LIST. That option also takes the export "
                "of an annotation tool, or a folder of such files."
            )

    def annotations(self, split: str) -> Annotations:
        """Return the annotations that hold a split's videos, and perhaps other videos too."""
        self.require(split)
        return self._annotations["train" if self.is_auto_split else split]

    def list_path(self, split: str) -> str:
        """Also accept events.csv for training."""
        path = super().list_path(split)
        if not path and split == "train":
            return self._events_csv
        return path

    def open_list(self, path: str) -> ListReader:
        if is_published_list(path):
            return PublishedList(path)
        folders_are_splits = not self.folder.has_val_or_test_list
        table = VideoList(path, self.cfg, folders_are_splits)
        if not table.columns.spans:
            raise UserError(
                f"{path} has no columns start and end. Localisation needs {_EXPECTED_TABLE}. "
                "If the columns have other names, give them these roles with DATA.COLUMNS."
            )
        if folders_are_splits and not table.splits:
            held_out = set(table.splits_by_folder) & {"val", "test"}
            if held_out:
                raise UserError(
                    f"{path} has videos in a folder for {min(held_out)}, but others in no folder "
                    "of a split. Move those, or give each row its split in a column `split`."
                )
        return table

    def read_list(self, reader: ListReader, split: str, all_rows: bool = False) -> Listing:
        """Keep the split's events for `annotations`, and return one row for each video."""
        rows = super().read_list(reader, split, all_rows)
        if not all_rows:
            self._refuse_videos_in_two_splits(reader, rows, split)
        published = reader.videos if isinstance(reader, PublishedList) else {}
        row_ids = list(rows.names)
        if self.cfg.LOCALISATION.FEATURE_DIR:
            feature_folder = self._feature_folder()
            find_file = functools.partial(_find_feature_file, feature_folder, rows.root)
            _replace_ids_by_files(rows, feature_folder, find_file)
        elif published:
            video_folder = self._video_folder() or rows.root
            _replace_ids_by_files(rows, video_folder, self._video_finder(video_folder))

        # Two spellings of a path are one video, which is named by its first row.
        rows_by_file = defaultdict(list)
        for row, name in enumerate(rows.names):
            rows_by_file[video_key(resolve(rows.root, name))].append(row)
        rows_of_video = {rows.names[indices[0]]: indices for indices in rows_by_file.values()}
        ids = {name: row_ids[indices[0]] for name, indices in rows_of_video.items()}
        self._annotations[split] = Annotations(rows, rows_of_video, ids, published)
        return _one_row_per_video(self._annotations[split])

    def _feature_folder(self) -> str:
        folder = absolute(self.cfg.LOCALISATION.FEATURE_DIR)
        if not os.path.isdir(folder):
            raise UserError(f"LOCALISATION.FEATURE_DIR: {folder} is not a local folder.")
        return folder

    def _video_folder(self) -> str:
        """Return the folder in which to search for the videos of published annotations."""
        prefix = os.path.expanduser(self.cfg.DATA.PATH_PREFIX)
        if not prefix:
            return self.folder.path
        inside = os.path.join(self.folder.path, prefix)
        return absolute(inside if is_folder(inside) else prefix)

    def _video_finder(self, root: str) -> _FileFinder:
        """Return a function that finds a video by its id, at any depth below `root`."""
        files_by_stem = defaultdict(list)
        for name in find_videos(root, self.cfg.OUTPUT_DIR):
            files_by_stem[_stem(os.path.basename(name))].append(name)

        def find(video_id: str) -> tuple[str, bool]:
            # ActivityNet's files have `v_` before the id.
            stems = (_stem(video_id), f"v_{video_id}", video_id.removeprefix("v_"))
            files = next((files_by_stem[stem] for stem in stems if stem in files_by_stem), [])
            if len(files) > 1:
                raise UserError(
                    f"{video_id} may be {' or '.join(files)} in {root}. Keep one there."
                )
            return (files[0], True) if files else (f"{video_id}.mp4", False)

        return find

    def _refuse_videos_in_two_splits(self, reader: ListReader, rows: Listing, split: str) -> None:
        def videos_in(listing: Listing) -> set[str]:
            return {video_key(resolve(listing.root, name)) for name in set(listing.names)}

        for other_split in sorted(reader.splits - {split}):
            other_rows = super().read_list(reader, other_split)
            if shared := videos_in(rows) & videos_in(other_rows):
                raise UserError(
                    f"{rows.source} has rows of {some_of(sorted(map(os.path.basename, shared)))} "
                    f"in both {split} and {other_split}. Give all rows of a video one split."
                )


def _replace_ids_by_files(rows: Listing, root: str, find_file: _FileFinder) -> None:
    """Make each row name its file below `root`, and record which of those files are missing."""
    found = {video_id: find_file(video_id) for video_id in dict.fromkeys(rows.names)}
    row_files = [found[video_id] for video_id in rows.names]
    rows.root = root
    rows.names = [name for name, _ in row_files]
    rows.missing = array("i", (row for row, (_, exists) in enumerate(row_files) if not exists))


def _one_row_per_video(annotations: Annotations) -> Listing:
    """Return each video's first row, without times and with the label to stratify it by."""
    rows = annotations.rows
    videos = rows.subset(indices[0] for indices in annotations.rows_of_video.values())
    videos.warnings = rows.warnings
    videos.times = array("d")
    videos.label_codes = {}
    videos.codes = array("i", [videos.code(stratum) for stratum in _strata(annotations)])
    # A column that differs among the rows of a video describes events, and not the video.
    for name, cells in rows.columns.items():
        values_by_video = (
            {cells[row] for row in own} for own in annotations.rows_of_video.values()
        )
        if any(len(values) > 1 for values in values_by_video):
            del videos.columns[name]
    if rows.groups:
        for first_row, *other_rows in annotations.rows_of_video.values():
            group = rows.groups[first_row]
            for row in other_rows:
                if rows.groups[row] != group:
                    problem = f"{rows.names[row]} is in the groups {group} and {rows.groups[row]}"
                    advice = "Give all rows of a video one group."
                    videos.row_problems.add(rows.at(row), problem, advice)
    return videos


def _strata(annotations: Annotations) -> list[str]:
    """Return each video's rarest class, or "" for a video without events."""
    labels, codes = list(annotations.rows.label_codes), annotations.rows.codes
    classes_of_videos = [
        {labels[codes[row]] for row in rows if annotations.is_event(row)}
        for rows in annotations.rows_of_video.values()
    ]
    return rarest_classes(classes_of_videos, pooled_name="videos with events")


def _find_feature_file(folder: str, list_root: str, video_id: str) -> tuple[str, bool]:
    """Return a video's feature file relative to `folder`, and whether that file exists."""
    candidates = []
    stem = _stem(video_id)
    if video_id.endswith(FEATURE_EXTENSIONS):
        stem = os.path.splitext(video_id)[0]
        candidates.append(video_id)
    for extension in FEATURE_EXTENSIONS:
        stems = (stem, video_id, f"v_{stem}", stem.removeprefix("v_"))
        candidates += [name + extension for name in stems]
    if video_id.endswith(FEATURE_EXTENSIONS):  # A table from `predict` has the file's path.
        candidates.append(os.path.relpath(resolve(list_root, video_id), folder))
    for name in candidates:
        if os.path.isfile(os.path.join(folder, name)):
            return name, True
    return candidates[0], False


def _stem(name: str) -> str:
    """Remove a video extension, but keep any other dot in an id."""
    return os.path.splitext(name)[0] if name.lower().endswith(VIDEO_EXTENSIONS) else name
