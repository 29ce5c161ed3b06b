"""The checked key frames of one split, in flat arrays that forked workers share."""

import hashlib
from collections.abc import Callable, Sequence

import numpy as np

from slowvid.datasets.builtin.ava.annotations import NO_ACTION, BoxFile


class KeyFrames:
    """Every video and second that has a box to classify or a true one, in sorted order.

    `keep` chooses among them by name and second.
    """

    def __init__(
        self,
        inputs: Sequence[BoxFile],
        truths: Sequence[BoxFile],
        keep: Callable[[str, float], bool],
    ) -> None:
        names = sorted({name for file in [*inputs, *truths] for name in file.names})
        self._names = np.array(names, dtype=str)
        tables = [self._join(files) for files in (inputs, truths)]
        # As complex numbers, pairs of video and second sort and compare at once.
        pairs = [table[:, 0] + 1j * table[:, 1] for table in tables]
        keys = np.unique(np.concatenate(pairs))
        self._keys = keys[[keep(names[int(key.real)], key.imag) for key in keys.tolist()]]
        self._tables = []
        for table, own in zip(tables, pairs, strict=True):
            order = np.argsort(own, kind="stable")
            spans = [np.searchsorted(own[order], self._keys, side) for side in ("left", "right")]
            self._tables.append((table[order, 2:], *spans))

    def __len__(self) -> int:
        return len(self._keys)

    def video(self, index: int) -> str:
        return str(self._names[int(self._keys[index].real)])

    def second(self, index: int) -> float:
        return float(self._keys[index].imag)

    def boxes(self, index: int, num_classes: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the distinct boxes to classify, K x 4, and their own labels, K x classes."""
        rows = self._rows(0, index)
        boxes, owners = np.unique(rows[:, :4], axis=0, return_inverse=True)
        labels = np.zeros((len(boxes), num_classes), bool)
        acting = rows[:, 4] != NO_ACTION
        labels[owners.ravel()[acting], rows[acting, 4].astype(int) - 1] = True
        return boxes, labels

    def truths(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a box, G x 4, and a class from 0, G, for each true action."""
        rows = self._rows(1, index)
        rows = rows[rows[:, 4] != NO_ACTION]
        return rows[:, :4], rows[:, 4].astype(np.int64) - 1

    def mean_boxes(self) -> float:
        """Return how many distinct boxes a key frame has to classify, on average."""
        table, starts, stops = self._tables[0]
        spans = zip(starts.tolist(), stops.tolist(), strict=True)
        return sum(len(set(map(tuple, table[a:b, :4].tolist()))) for a, b in spans) / len(self)

    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr(self._names.tolist()).encode() + self._keys.tobytes())
        for columns in self._tables:
            for column in columns:
                digest.update(column.tobytes())
        return digest.hexdigest()

    def _rows(self, which: int, index: int) -> np.ndarray:
        table, starts, stops = self._tables[which]
        return table[starts[index] : stops[index]]

    def _join(self, files: Sequence[BoxFile]) -> np.ndarray:
        """Return rows of video, second, the box's corners and action."""
        tables = [np.empty((0, 7))]
        for file in files:
            videos = np.searchsorted(self._names, np.array(file.names, dtype=str))[file.videos]
            tables.append(np.column_stack([videos, file.seconds, file.boxes, file.actions]))
        return np.concatenate(tables)
