"""Defines `Catalog`, which holds the checked videos and labels of one split."""

import copy
import hashlib
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from slowvid.config.tasks import TargetKind
from slowvid.datasets.base import NamedGroups
from slowvid.datasets.catalog.group_origins import GroupOrigins
from slowvid.datasets.catalog.groups import DECLARED_BY_COLUMN, Grouping, usual_spellings
from slowvid.datasets.catalog.listing import resolve
from slowvid.utils.errors import UserError
from slowvid.utils.files import is_store, shares_bucket

# Labels are checked as float64, which holds every integer below this.
_MAX_LABEL = 2**53


class Catalog:
    """The N videos of one split, with their labels.

    Everything is kept in flat arrays, which forked loader workers share. Each worker would end up
    with a copy of a list of Python strings.

    Args:
        names: Each video's path, absolute or relative to `root`, or its URL.
        labels: Each video's index in `class_names`, or -1 for no label. Shape (N,).
        class_names: The names of the classes, or of the regression targets.
        root: The folder at which relative paths start.
        spans: The part of each video to use, as a start and an end in seconds. An end of None is
            the video's end, and a span of None is the whole video. An array has shape (N, 2).
        groups: The name of each video's group, such as its subject or recording. By default groups
            are found from the paths.
        targets: What to predict in place of `labels`, with a row for each video.
        target_kind: What `targets` holds. With "numbers", a regression target for each of
            `class_names`. With "several labels" or "one label per head", 0 or 1 for each class.
        columns: Further facts that metrics can read, such as the camera. It maps each column's
            name to the text of each video.

    Raises:
        UserError: A label or a span is invalid.
    """

    def __init__(
        self,
        names: Sequence[str],
        labels: Sequence[int] | np.ndarray,
        class_names: Sequence[str],
        root: str,
        *,
        spans: Sequence[tuple[float, float | None] | None] | np.ndarray | None = None,
        groups: Sequence[str] | None = None,
        targets: Sequence[Sequence[float]] | np.ndarray | None = None,
        target_kind: TargetKind = "numbers",
        columns: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self._columns = {
            name: _as_categories(name, cells, len(names)) for name, cells in (columns or {}).items()
        }
        #: What the videos are labelled with, as in `Task.target_kind`.
        self.target_kind: TargetKind = "one label" if targets is None else target_kind
        self._groups = None
        if groups is not None:
            spellings = usual_spellings(map(str, groups))
            self._groups = np.array([spellings[str(name)] for name in groups]).reshape(len(names))
        #: (N, number of targets), or None. Numbers are float32, and multi-hot labels are bool.
        self.targets = None
        if targets is not None:
            dtype = np.float32 if target_kind == "numbers" else bool
            self.targets = np.array(targets, dtype).reshape(len(names), -1)
        #: Finds the groups from the paths, if `groups` is not given.
        self.grouping = Grouping()
        #: How `groups` were first found, if they are from a list that slowvid wrote.
        self.group_origins: GroupOrigins | None = None
        #: Names the list that the videos are from, and the roles that its columns were given.
        self.column_mapping = ""
        self.class_names = list(class_names)
        #: int64 of shape (N,): each video's class index, or -1 for a video without a label.
        self.labels = _checked_labels(names, labels, len(self.class_names))
        self._spans = None if spans is None else _checked_spans(names, spans)
        #: Bool of shape (N,): which videos come from `DATA.EXTRA_TRAIN_LIST`.
        self.is_extra = np.zeros(len(names), bool)
        self.root = root
        self._set_names(names)

    def _set_names(self, names: Sequence[str]) -> None:
        # All paths in one byte string, each between two null bytes.
        self._names = os.fsencode("\0".join(["", *names, ""]))
        self._null_offsets = np.flatnonzero(np.frombuffer(self._names, np.uint8) == 0)

    def __len__(self) -> int:
        return len(self.labels)

    def name(self, index: int) -> str:
        """Name a video in a way that is the same on every machine.

        Args:
            index: The video's index.

        Returns:
            The path as it was listed, followed by any span, as in "a.mp4 [2 s to 5.5 s]".
        """
        path, span = self._listed_path(index), self.span(index)
        if span is None:
            return path
        start, end = span
        end_text = "the end" if end is None else _format_seconds(end)
        return f"{path} [{_format_seconds(start)} to {end_text}]"

    def path(self, index: int) -> str:
        """Say where to open a video.

        Args:
            index: The video's index.

        Returns:
            The listed path joined to `root`, which is a file or a folder of frames, or a URL.
        """
        return resolve(self.root, self._listed_path(index))

    def in_other_buckets(self) -> list[str]:
        """Find the videos that are in object storage, but not in the bucket of `root`.

        Returns:
            Their URLs.
        """
        if b"://" not in self._names:
            return []
        paths = self._listed_paths()
        return [path for path in paths if is_store(path) and not shares_bucket(path, self.root)]

    def span(self, index: int) -> tuple[float, float | None] | None:
        """Give the part of a video that is used.

        Args:
            index: The video's index.

        Returns:
            The start and end in seconds, where an end of None is the video's end. None for the
            whole video.
        """
        if self._spans is None:
            return None
        start, end = self._spans[index].tolist()
        if end < math.inf:
            return start, end
        return (start, None) if start else None

    def label(self, index: int) -> int:
        """Give a video's label.

        Args:
            index: The video's index.

        Returns:
            An index into `class_names`, or -1 if the video has no label.
        """
        return int(self.labels[index])

    def classes(self, index: int) -> list[int]:
        """Give all classes of a video, however many labels it has.

        Args:
            index: The video's index.

        Returns:
            Indices into `class_names`. There are none for regression, or without a label.
        """
        if self.targets is not None and self.target_kind != "numbers":
            return np.flatnonzero(self.targets[index]).tolist()
        return [label for label in [self.label(index)] if label >= 0]

    def group(self, index: int) -> str:
        """Give the group of videos that must share a split with this video.

        Args:
            index: The video's index.

        Returns:
            The group's name. A video that is in no larger group is a group by itself.
        """
        if self._groups is None:
            group, _ = self.grouping(self._listed_path(index))
            return group
        return str(self._groups[index])

    def columns(self, index: int) -> dict[str, str]:
        """Give the further cells of a video's row in its list.

        Args:
            index: The video's index.

        Returns:
            The text of each cell, by the name of its column.
        """
        return {name: values[codes[index]] for name, (values, codes) in self._columns.items()}

    def named_groups(self) -> NamedGroups:
        """Describe all groups so that they can be compared with the groups of another dataset.

        Returns:
            Each video's group and path, and the column or pattern by which groups were found.
        """
        paths = self._listed_paths()
        origins = self.group_origins
        if self._groups is not None and origins is not None:
            groups = [(group, origins.kind_of(group)) for group in self._groups.tolist()]
            return NamedGroups(groups, origins.rules, paths)
        if self._groups is not None:
            groups = [(group, DECLARED_BY_COLUMN) for group in self._groups.tolist()]
            return NamedGroups(groups, {DECLARED_BY_COLUMN: self.grouping.column.casefold()}, paths)
        groups = [self.grouping.by_name(path) for path in paths]
        return NamedGroups(groups, self.grouping.rules(paths), paths)

    @staticmethod
    def pool_groups(catalogs: Sequence["Catalog"]) -> None:
        """Let groups reach across several catalogs, before their videos are split again.

        Args:
            catalogs: The catalogs, which are changed in place.
        """
        paths = [path for catalog in catalogs for path in catalog._listed_paths()]
        for catalog in catalogs:
            in_class_folders = catalog.grouping.in_class_folders
            catalog.grouping = catalog.grouping.fitted_to(paths, in_class_folders=in_class_folders)

    def renumber(self, class_names: Sequence[str]) -> None:
        """Change the labels, in place, to index another list of classes.

        Args:
            class_names: The new classes, which must include all of the catalog's classes.
        """
        index_of = {name: index for index, name in enumerate(class_names)}
        new_labels = [index_of[str(name)] for name in self.class_names]
        # The label -1 indexes the last entry, and so stays -1.
        self.labels = np.array([*new_labels, -1], np.int64)[self.labels]
        self.class_names = list(class_names)

    def subset(
        self, indices: Sequence[int], spans: Sequence[tuple[float, float | None] | None] = ()
    ) -> "Catalog":
        """Make a catalog of some of the videos.

        Args:
            indices: The videos to keep.
            spans: A new span for each of them. By default they keep theirs.

        Returns:
            A new catalog with those videos in that order, and with all the classes.
        """
        subset, rows = copy.copy(self), list(indices)
        subset._set_names([self._listed_path(index) for index in rows])
        subset._columns = {
            name: (values, codes[rows]) for name, (values, codes) in self._columns.items()
        }
        for name in ("labels", "targets", "_groups", "_spans", "is_extra"):
            if getattr(self, name) is not None:
                setattr(subset, name, getattr(self, name)[rows])
        if spans:
            subset._spans = _checked_spans(subset._listed_paths(), spans)
        return subset

    def fingerprint(self) -> str:
        """Hash the catalog, to tell whether two ranks or two jobs have the same one.

        Returns:
            The SHA-256 hash of the listed paths, the labels or targets, and the spans, in hex.
        """
        spans = b"" if self._spans is None else self._spans.astype("<f8").tobytes()
        labels = self.labels.astype("<i8") if self.targets is None else self.targets.astype("<f4")
        return hashlib.sha256(self._names + labels.tobytes() + spans).hexdigest()

    def _listed_path(self, index: int) -> str:
        index = range(len(self))[index]  # Checks the bounds, and resolves a negative index.
        start, end = self._null_offsets[index] + 1, self._null_offsets[index + 1]
        return os.fsdecode(self._names[start:end])

    def _listed_paths(self) -> list[str]:
        return [self._listed_path(index) for index in range(len(self))]


def _format_seconds(seconds: float) -> str:
    return f"{np.format_float_positional(seconds, trim='-')} s"


def _as_categories(name: str, cells: Sequence[str], count: int) -> tuple[list[str], np.ndarray]:
    """Return a column's distinct values, and for each cell the index of its value."""
    if len(cells) != count:
        raise UserError(f"A Catalog has {count} videos, but {len(cells)} cells in column {name}.")
    code_of: dict[str, int] = {}
    codes = np.array([code_of.setdefault(str(cell), len(code_of)) for cell in cells], np.int32)
    return list(code_of), codes


def _checked_labels(names: Sequence[str], labels: Any, num_classes: int) -> np.ndarray:
    advice = "A label is the index of a class in `class_names`, from 0, or -1 for none."
    try:
        numbers = np.asarray(labels, np.float64)
    except (TypeError, ValueError) as error:
        raise UserError(f"A Catalog's labels are not numbers: {error}. {advice}") from None
    if numbers.shape[:1] != (len(names),):
        raise UserError(f"A Catalog has {len(names)} videos, but {numbers.size} labels.")
    limit = num_classes or _MAX_LABEL
    is_valid = (numbers == np.floor(numbers)) & (numbers >= -1) & (numbers < limit)
    if not is_valid.all():
        first_invalid = tuple(np.argwhere(~is_valid)[0])
        name, label = names[first_invalid[0]], numbers[first_invalid]
        raise UserError(f"A Catalog gives {name} the label {label:g}. {advice}")
    return numbers.astype(np.int64)


def _checked_spans(names: Sequence[str], spans: Any) -> np.ndarray | None:
    """Return (N, 2) seconds with infinity for a video's end, or None if all videos are whole."""
    advice = "A span is a start from 0 and a later end, in seconds."
    try:
        if not isinstance(spans, np.ndarray):
            pairs = ((0, None) if span is None else span for span in spans)
            spans = [(start, math.inf if end is None else end) for start, end in pairs]
        times = np.array(spans, np.float64).reshape(len(names), 2)
    except (TypeError, ValueError):
        raise UserError(f"A Catalog needs a span for each of its videos. {advice}") from None
    is_valid = (times[:, 0] >= 0) & (times[:, 0] < times[:, 1])
    if not is_valid.all():
        row = np.flatnonzero(~is_valid)[0]
        raise UserError(f"A Catalog gives {names[row]} the span {times[row].tolist()}. {advice}")
    return None if (times == (0, math.inf)).all() else times
