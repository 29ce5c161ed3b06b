"""Splits of whole videos, from annotations that have a row for each event."""

import functools
import os
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from slowvid.config import CfgNode
from slowvid.datasets.catalog.division import SPLITS
from slowvid.datasets.catalog.folders import VIDEO_EXTENSIONS, find_videos
from slowvid.datasets.catalog.groups import video_key
from slowvid.datasets.catalog.layout import DatasetLayout
from slowvid.datasets.catalog.listing import Listing, resolve
from slowvid.datasets.catalog.lists.cells import WHOLE
from slowvid.datasets.events.published import Annotated, PublishedList, is_published_list
from slowvid.utils.errors import UserError, some_of
from slowvid.utils.files import absolute, is_folder

_TABLE = "a table with the header video,start,end,label"


class Annotations(NamedTuple):
    #: One for each event, or for a video without any.
    rows: Listing
    #: By the name of its file: a video's rows, and what the annotations call it.
    of_video: dict[str, list[int]]
    ids: dict[str, str]
    #: By id, unless the rows are of a table.
    published: dict[str, Annotated]

    def is_event(self, row: int) -> bool:
        has_label = self.rows.codes[row] != self.rows.label_codes.get("")
        return has_label or tuple(self.rows.times[2 * row : 2 * row + 2]) != WHOLE


class EventLayout(DatasetLayout):
    """Its listings have a row for each video, so no division can part a video's events.

    Their label is the video's rarest class, so that each split gets some of every kind.
    """

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__(cfg)
        self._annotations: dict[str, Annotations] = {}
        self._published = functools.cache(PublishedList)
        self._usual_table = self._lookup.first_file(self._folder, ["events.csv"])
        other = self._found_lists["train"]
        if self._usual_table and other and cfg.TRAIN.ENABLE and not self._data.TRAIN_LIST:
            raise UserError(
                f"There are both {self._usual_table} and {other}. Name the one to train on with "
                "DATA.TRAIN_LIST."
            )
        if not any(self._data[f"{it.upper()}_LIST"] or self._has_list(it) for it in SPLITS):
            raise UserError(
                f"Localisation needs {_TABLE}. Put it into DATA.PATH_TO_DATA_DIR as events.csv, "
                "or name it with DATA.TRAIN_LIST."
            )

    def annotations(self, split: str) -> Annotations:
        """Return those that hold a split's videos: all of them, if one list was divided."""
        self.require(split)
        return self._annotations["train" if self._divided else split]

    @functools.cached_property
    def _split_folders(self) -> dict[str, str]:
        return {}  # Folders tell no events.

    def _named_file(self, key: str) -> str:
        if not self._data[key]:
            is_usual = key == "TRAIN_LIST" and not self._found_lists["train"]
            return self._usual_table if is_usual else ""
        folders = (
            os.path.join(it, os.path.expanduser(self._data[key])) for it in (self._folder, "")
        )
        folder = next(filter(is_folder, folders), "") if key.endswith("_LIST") else ""
        return absolute(folder) or super()._named_file(key)

    def _list(self, split: str) -> Any:
        if is_published_list(path := self._list_path(split)):
            return self._published(path)
        table: Any = super()._list(split)
        if not ((header := getattr(table, "header", None)) and "start" in header.places):
            raise UserError(f"{path} has no columns start and end. Localisation needs {_TABLE}.")
        is_unmarked = self._folders_are_splits(path) and not table.splits
        if is_unmarked and (held_out := set(table.folder_marks) & {"val", "test"}):
            raise UserError(
                f"{path} has videos in a folder for {min(held_out)}, but others in no folder of a "
                "split. Move those, or give each row its split in a column `split`."
            )
        return table

    def _folders_are_splits(self, path: str) -> bool:
        return not self._has_held_out_list

    def _read(self, source: Any, split: str, mark: str) -> Listing:
        rows = super()._read(source, split, mark)
        if mark:
            self._refuse_parted_videos(source, rows, mark)
        published = source.videos if isinstance(source, PublishedList) else {}
        ids, listed_from = list(rows.names), rows.root
        rows.root = self._root(rows, bool(published))
        if published or self._cfg.LOCALISATION.FEATURE_DIR:
            found = list(map(functools.cache(self._finder(rows.root, listed_from)), ids))
            rows.names = [name for name, _ in found]
            rows.missing = array("i", (row for row, it in enumerate(found) if not it[1]))
        by_file = defaultdict(list)
        for row, name in enumerate(rows.names):
            by_file[video_key(resolve(rows.root, name))].append(row)
        of_video = {rows.names[own[0]]: own for own in by_file.values()}
        own = Annotations(rows, of_video, {n: ids[it[0]] for n, it in of_video.items()}, published)
        self._annotations[split] = own
        return _one_row_each(own)

    def _root(self, rows: Listing, is_published: bool) -> str:
        if folder := absolute(self._cfg.LOCALISATION.FEATURE_DIR):
            if not os.path.isdir(folder):
                raise UserError(f"LOCALISATION.FEATURE_DIR: {folder} is not a local folder.")
            return folder
        if is_published and (prefix := os.path.expanduser(self._data.PATH_PREFIX)):
            inside = os.path.join(self._folder, prefix)
            return absolute(inside if is_folder(inside) else prefix)
        return (is_published and self._folder) or rows.root

    def _finder(self, root: str, listed_from: str) -> Callable[[str], tuple[str, bool]]:
        """Return what gives an id's file below `root`, and whether there is one."""
        if self._cfg.LOCALISATION.FEATURE_DIR:
            return functools.partial(_features_of, root, listed_from)
        by_stem = defaultdict(list)
        for name in find_videos(root, self._output_dir):
            by_stem[_stem(os.path.basename(name))].append(name)

        def find(name: str) -> tuple[str, bool]:
            files = by_stem.get(_stem(name)) or by_stem.get(f"v_{name}", [])
            if len(files) > 1:
                raise UserError(f"{name} may be {' or '.join(files)} in {root}. Keep one there.")
            return (files[0], True) if files else (f"{name}.mp4", False)

        return find

    def _refuse_parted_videos(self, source: Any, rows: Listing, mark: str) -> None:
        def videos(listing: Listing) -> set[str]:
            return {video_key(resolve(listing.root, name)) for name in set(listing.names)}

        for other in sorted(source.splits - {mark}):
            if shared := videos(rows) & videos(super()._read(source, other, other)):
                raise UserError(
                    f"{rows.source} has rows of {some_of(sorted(map(os.path.basename, shared)))} "
                    f"in both {mark} and {other}. Give all rows of a video one split."
                )


def _one_row_each(annotations: Annotations) -> Listing:
    rows, parts = annotations.rows, annotations.of_video.values()
    videos = rows.part(own[0] for own in parts)
    videos.warnings, videos.times, videos.label_codes = rows.warnings, array("d"), {}
    videos.codes = array("i", map(videos.code, _kinds(annotations)))
    for first, *others in parts if rows.groups else ():
        for row in (row for row in others if rows.groups[row] != rows.groups[first]):
            what = f"{rows.names[row]} is in the groups {rows.groups[first]} and {rows.groups[row]}"
            videos.row_problems.add(rows.at(row), what, "Give all rows of a video one group.")
    return videos


def _kinds(annotations: Annotations) -> list[str]:
    """Return each video's rarest class. Kinds with too few videos for all splits count as one."""
    labels, codes = list(annotations.rows.label_codes), annotations.rows.codes
    classes = [
        {labels[codes[row]] for row in filter(annotations.is_event, own)}
        for own in annotations.of_video.values()
    ]
    videos = Counter(name for own in classes for name in own)
    kinds = [min(own, key=lambda it: (videos[it], it), default="") for own in classes]
    sizes = Counter(kinds)
    return [it if sizes[it] >= len(SPLITS) or not it else "videos with events" for it in kinds]


def _features_of(folder: str, listed_from: str, video: str) -> tuple[str, bool]:
    stem = _stem(video).removesuffix(".npy")
    names = [f"{it}.npy" for it in (stem, video, f"v_{stem}")]
    if video.endswith(".npy"):  # As `predict` names it.
        names.append(os.path.relpath(resolve(listed_from, video), folder))
    found = [name for name in names if os.path.isfile(os.path.join(folder, name))]
    return (found or names)[0], bool(found)


def _stem(name: str) -> str:
    return os.path.splitext(name)[0] if name.lower().endswith(VIDEO_EXTENSIONS) else name
