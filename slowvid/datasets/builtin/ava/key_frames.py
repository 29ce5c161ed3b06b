"""The key frames of one AVA split, in flat arrays that forked workers can share."""

import hashlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from slowvid.datasets.builtin.ava.annotations import NO_ACTION, BoxFile


class _BoxTable(NamedTuple):
    """Boxes sorted by key frame. Key frame `index` has `rows[starts[index] : stops[index]]`."""

    #: Each row is x1, y1, x2, y2 and an action id.
    rows: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    def rows_of(self, index: int) -> np.ndarray:
        return self.rows[self.starts[index] : self.stops[index]]


class KeyFrames:
    """Every video and second that has a box to classify or a ground-truth box, in sorted order.

    Args:
        inputs: The files of the boxes that the model classifies.
        truths: The files of the ground-truth boxes against which the model is scored.
        keep: Takes a video's name and a second, and says whether to include that key frame.
    """

    def __init__(
        self,
        inputs: Sequence[BoxFile],
        truths: Sequence[BoxFile],
        keep: Callable[[str, float], bool],
    ) -> None:
        names = sorted({name for file in [*inputs, *truths] for name in file.names})
        self._names = np.array(names, dtype=str)
        input_rows, truth_rows = self._join(inputs), self._join(truths)
        keys = np.unique(np.concatenate([_keys_of(input_rows), _keys_of(truth_rows)]))
        is_kept = [keep(names[int(key.real)], key.imag) for key in keys.tolist()]
        self._keys = keys[is_kept]
        self._inputs = self._sort_by_key_frame(input_rows)
        self._truths = self._sort_by_key_frame(truth_rows)

    def __len__(self) -> int:
        return len(self._keys)

    def video(self, index: int) -> str:
        return str(self._names[int(self._keys[index].real)])

    def second(self, index: int) -> float:
        return float(self._keys[index].imag)

    def boxes(self, index: int, num_classes: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the distinct boxes to classify, K x 4, and their annotated labels, K x classes."""
        rows = self._inputs.rows_of(index)
        boxes, box_of_row = np.unique(rows[:, :4], axis=0, return_inverse=True)
        labels = np.zeros((len(boxes), num_classes), bool)
        has_action = rows[:, 4] != NO_ACTION
        labels[box_of_row.ravel()[has_action], rows[has_action, 4].astype(int) - 1] = True
        return boxes, labels

    def truths(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the boxes, G x 4, and the class indices, (G,), of the G ground-truth actions."""
        rows = self._truths.rows_of(index)
        rows = rows[rows[:, 4] != NO_ACTION]
        return rows[:, :4], rows[:, 4].astype(np.int64) - 1

    def mean_boxes(self) -> float:
        """Return how many distinct boxes a key frame has to classify, on average."""
        total = 0
        for index in range(len(self)):
            boxes = self._inputs.rows_of(index)[:, :4].tolist()
            total += len({tuple(box) for box in boxes})
        return total / len(self)

    def fingerprint(self) -> str:
        """Return a hash of the key frames, their boxes and their actions."""
        hasher = hashlib.sha256(repr(self._names.tolist()).encode() + self._keys.tobytes())
        for array in (*self._inputs, *self._truths):
            hasher.update(array.tobytes())
        return hasher.hexdigest()

    def _sort_by_key_frame(self, rows: np.ndarray) -> _BoxTable:
        """Sort the rows that `_join` gives, and find the rows of each key frame."""
        keys = _keys_of(rows)
        order = np.argsort(keys, kind="stable")
        starts = np.searchsorted(keys[order], self._keys, "left")
        stops = np.searchsorted(keys[order], self._keys, "right")
        return _BoxTable(rows[order, 2:], starts, stops)

    def _join(self, files: Sequence[BoxFile]) -> np.ndarray:
        """Join the files into rows of video index, second, x1, y1, x2, y2 and action id."""
        tables = [np.empty((0, 7))]
        for file in files:
            videos = np.searchsorted(self._names, np.array(file.names, dtype=str))[file.videos]
            tables.append(np.column_stack([videos, file.seconds, file.boxes, file.actions]))
        return np.concatenate(tables)


def _keys_of(rows: np.ndarray) -> np.ndarray:
    """Pack each row's video index and second into a complex number, so NumPy can sort the pairs."""
    return rows[:, 0] + 1j * rows[:, 1]
