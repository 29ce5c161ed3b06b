"""The checked videos and labels of one split."""

import hashlib
import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from slowvid.datasets.base import NamedGroups
from slowvid.datasets.catalog.groups import DECLARED_BY_COLUMN, Grouping, usual_spellings
from slowvid.datasets.catalog.listing import resolve
from slowvid.utils.errors import UserError
from slowvid.utils.files import is_store, shares_bucket


class Catalog:
    """Flat arrays, which forked workers share. Each would copy a list of Python strings.

    `spans` gives each video's start and end in seconds. An end of None is the video's own, and a
    span of None is the whole video. `groups` names each video's group, and `targets` gives its
    numbers for regression, one for each of `class_names`.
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
    ) -> None:
        self._groups = None
        if groups is not None:
            spellings = usual_spellings(map(str, groups))
            self._groups = np.array([spellings[str(name)] for name in groups]).reshape(len(names))
        self.targets = (
            None if targets is None else np.array(targets, np.float32).reshape(len(names), -1)
        )
        #: Finds the groups if none are given.
        self.grouping = Grouping()
        self.class_names = list(class_names)
        #: int64, a class index for each video, or -1 for one without a label.
        self.labels = _class_indices(names, labels, len(self.class_names))
        self._spans = None if spans is None else _seconds(names, spans)
        self.root = root
        self._names = os.fsencode("\0".join(["", *names, ""]))
        self._ends = np.flatnonzero(np.frombuffer(self._names, np.uint8) == 0)

    def __len__(self) -> int:
        return len(self.labels)

    def name(self, index: int) -> str:
        """Return a video's path as listed, which is equal on every machine, and a span's times."""
        if (span := self.span(index)) is None:
            return self._listed(index)
        start, end = (t if t is None else np.format_float_positional(t, trim="-") for t in span)
        return f"{self._listed(index)} [{start} s to {f'{end} s' if end else 'the end'}]"

    def path(self, index: int) -> str:
        """Return where to open a video: the absolute path of a file or of a folder, or a URL."""
        return resolve(self.root, self._listed(index))

    def in_other_buckets(self) -> list[str]:
        """Return the videos that lie in an object store, but not in the bucket of `root`."""
        names = map(self._listed, range(len(self) if b"://" in self._names else 0))
        return [name for name in names if is_store(name) and not shares_bucket(name, self.root)]

    def span(self, index: int) -> tuple[float, float | None] | None:
        start, end = (0, math.inf) if self._spans is None else self._spans[index].tolist()
        if end < math.inf:
            return start, end
        return (start, None) if start else None

    def label(self, index: int) -> int:
        return int(self.labels[index])

    def group(self, index: int) -> str:
        if self._groups is None:
            return self.grouping(self._listed(index))[0]
        return str(self._groups[index])

    def named_groups(self) -> NamedGroups:
        paths = [self._listed(index) for index in range(len(self))]
        if self._groups is not None:
            groups = [(group, DECLARED_BY_COLUMN) for group in self._groups.tolist()]
            return NamedGroups(groups, {DECLARED_BY_COLUMN: self.grouping.column.casefold()}, paths)
        groups = [self.grouping.by_name(path) for path in paths]
        return NamedGroups(groups, self.grouping.rules(paths), paths)

    @staticmethod
    def pool_groups(catalogs: Sequence["Catalog"]) -> None:
        """Let their groups reach across them, as when they are to be divided anew."""
        names = [it._listed(index) for it in catalogs for index in range(len(it))]
        for catalog in catalogs:
            own = catalog.grouping
            catalog.grouping = own.among(names, in_class_folders=own.in_class_folders)

    def renumber(self, class_names: Sequence[str]) -> None:
        """Take on another order of classes, which has all of its own among them."""
        places = {name: place for place, name in enumerate(class_names)}
        indices = np.array([*(places[str(name)] for name in self.class_names), -1], np.int64)
        self.labels, self.class_names = indices[self.labels], list(class_names)

    def fingerprint(self) -> str:
        """Return a digest of the names, labels and spans."""
        spans = b"" if self._spans is None else self._spans.astype("<f8").tobytes()
        labels = self.labels.astype("<i8") if self.targets is None else self.targets.astype("<f4")
        return hashlib.sha256(self._names + labels.tobytes() + spans).hexdigest()

    def _listed(self, index: int) -> str:
        index = range(len(self))[index]
        return os.fsdecode(self._names[self._ends[index] + 1 : self._ends[index + 1]])


def _class_indices(names: Sequence[str], labels: Any, count: int) -> np.ndarray:
    advice = "A label is the place of a class in `class_names`, from 0, or -1 for none."
    try:
        numbers = np.asarray(labels, np.float64)
    except (TypeError, ValueError) as error:
        raise UserError(f"A Catalog's labels are not numbers: {error}. {advice}") from None
    if numbers.shape[:1] != (len(names),):
        raise UserError(f"A Catalog has {len(names)} videos, but {numbers.size} labels.")
    valid = (numbers == np.floor(numbers)) & (numbers >= -1) & (numbers < (count or 2**53))
    if not valid.all():
        first = tuple(np.argwhere(~valid)[0])
        raise UserError(f"A Catalog gives {names[first[0]]} the label {numbers[first]:g}. {advice}")
    return numbers.astype(np.int64)


def _seconds(names: Sequence[str], spans: Any) -> np.ndarray | None:
    """Return N x 2 with infinity for a video's end, or None if all videos are whole."""
    advice = "A span is a start from 0 and a later end, in seconds."
    try:
        if not isinstance(spans, np.ndarray):
            pairs = ((0, None) if span is None else span for span in spans)
            spans = [(start, math.inf if end is None else end) for start, end in pairs]
        times = np.array(spans, np.float64).reshape(len(names), 2)
    except (TypeError, ValueError):
        raise UserError(f"A Catalog needs a span for each of its videos. {advice}") from None
    for row in np.flatnonzero(~((times[:, 0] >= 0) & (times[:, 0] < times[:, 1])))[:1]:
        raise UserError(f"A Catalog gives {names[row]} the span {times[row].tolist()}. {advice}")
    return None if (times == (0, math.inf)).all() else times
