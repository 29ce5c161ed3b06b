"""A test's table of predictions, and the figures that follow from it."""

import csv
import io
import itertools
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from sklearn import metrics
from sklearn.calibration import calibration_curve

from slowvid.datasets.catalog.classes import MAX_CLASSES_FROM_DATA
from slowvid.meters.positive import positive_label
from slowvid.meters.statistics import Score, accuracy_of, auc_of, average_precision_of, mean_over
from slowvid.report.estimates import Estimates
from slowvid.report.groups import worst_groups
from slowvid.report.runs import SavedRun
from slowvid.runs.files import predictions_path
from slowvid.utils.errors import UserError
from slowvid.utils.files import is_file, read_text

# More curves or rows than these cannot be read.
_MOST_CURVES, _MOST_IN_MATRIX, _PAIRS_SHOWN = 8, 20, 15

# A line's number, and its cells by column.
_Row = tuple[int, dict[str, str]]


class UnreadableTable(UserError):
    """Its message names the file without its folder, so the page can show it."""


class ClassRow(NamedTuple):
    name: str
    videos: int
    precision: float
    recall: float
    f1: float
    #: NaN where it is undefined, like the others.
    auc: float


class Mistake(NamedTuple):
    video: str
    truth: list[int]
    predicted: list[int]
    #: The class that it was most wrong about, and the score that it gave to that.
    label: int
    score: float


@dataclass
class PredictionTable:
    videos: list[str]
    class_names: list[str]
    #: Both bool, videos x classes.
    truth: np.ndarray
    predicted: np.ndarray
    #: Videos x classes, if the task gives them.
    scores: np.ndarray | None
    multi_label: bool
    #: The label of the positive class, if each video has one of two.
    positive: int | None = None
    #: For each video. One without a group is its own.
    groups: list[str] = field(default_factory=list)
    #: Each video's fold, in a cross-validation.
    folds: dict[str, str] = field(default_factory=dict)

    def statistics(self) -> dict[str, Score]:
        """Those in which two runs are compared."""
        found = {"accuracy, %": accuracy_of(self.is_right)}
        if self.scores is not None and self.positive is not None:
            found["AUC"] = auc_of(self.truth[:, self.positive], self.scores[:, self.positive])
        if self.scores is not None and self.multi_label and self.truth.any():
            pairs = zip(self.truth.T, self.scores.T, strict=True)
            found["mAP"] = mean_over([average_precision_of(*it) for it in pairs if it[0].any()])
        return found

    @property
    def is_cross_validated(self) -> bool:
        return bool(self.folds)

    @property
    def is_right(self) -> np.ndarray:
        return (self.truth == self.predicted).all(1)

    def by_group(self) -> tuple[str, list[tuple[str, int, float]]]:
        return "accuracy, %", worst_groups(self.groups, 100.0 * self.is_right, sign=1)

    def class_rows(self) -> list[ClassRow]:
        figures = metrics.precision_recall_fscore_support(
            self.truth, self.predicted, zero_division=np.nan
        )
        return [
            ClassRow(name, int(count), precision, recall, f1, self._auc(c))
            for c, (name, precision, recall, f1, count) in enumerate(
                zip(self.class_names, *figures, strict=True)
            )
        ]

    def confusion(self) -> np.ndarray | None:
        """Return counts with a row for each label, unless there are too many classes to show."""
        if self.multi_label or len(self.class_names) > _MOST_IN_MATRIX:
            return None
        return self.truth.T.astype(int) @ self.predicted

    def commonest_confusions(self) -> list[tuple[str, str, int]]:
        """What stands in for a matrix that is too large."""
        if self.multi_label or self.confusion() is not None:
            return []
        pairs = zip(self.truth.argmax(1).tolist(), self.predicted.argmax(1).tolist(), strict=True)
        wrong, names = Counter(sorted((a, b) for a, b in pairs if a != b)), self.class_names
        return [(names[a], names[b], count) for (a, b), count in wrong.most_common(_PAIRS_SHOWN)]

    def roc_curves(self) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Yield a title with its false and true positive rates."""
        for name, truth, scores in self._columns():
            false, true, _ = metrics.roc_curve(truth, scores)
            yield f"{name}: AUC {metrics.auc(false, true):.3f}", false, true

    def precision_curves(self) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Yield a title with its recalls and precisions."""
        for name, truth, scores in self._columns():
            precision, recall, _ = metrics.precision_recall_curve(truth, scores)
            yield (
                f"{name}: AP {metrics.average_precision_score(truth, scores):.3f}",
                recall,
                precision,
            )

    def calibration_curves(self) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Yield a title with mean scores, and how often those were right."""
        for name, truth, scores in self._columns():
            if scores.min() >= 0 and scores.max() <= 1:
                right, claimed = calibration_curve(
                    truth, scores, n_bins=5 if len(truth) < 500 else 10
                )
                yield name, claimed, right

    def _columns(self) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        if self.scores is None:
            return
        names = dict(enumerate(self.class_names))
        if self.positive is not None:
            del names[1 - self.positive]
        columns = {name: (self.truth[:, c], self.scores[:, c]) for c, name in names.items()}
        if len(columns) > _MOST_CURVES:
            columns = {"all classes pooled": (self.truth.ravel(), self.scores.ravel())}
        yield from ((n, truth, it) for n, (truth, it) in columns.items() if 0 < truth.mean() < 1)

    def mistakes(self) -> list[Mistake]:
        """Return the videos with a wrong prediction, the most confident first."""
        if self.scores is None:
            return []
        wrongness = np.where(self.predicted & ~self.truth, self.scores, -np.inf)
        if self.multi_label:
            wrongness = np.where(self.truth & ~self.predicted, 1 - self.scores, wrongness)
        worst, labels = wrongness.max(1), wrongness.argmax(1).tolist()
        return [
            Mistake(
                self.videos[row],
                np.flatnonzero(self.truth[row]).tolist(),
                np.flatnonzero(self.predicted[row]).tolist(),
                labels[row],
                float(self.scores[row, labels[row]]),
            )
            for row in np.argsort(-worst, kind="stable")[: np.isfinite(worst).sum()]
        ]

    def _auc(self, label: int) -> float:
        truth = self.truth[:, label]
        if self.scores is None or truth.all() or not truth.any():
            return np.nan
        return float(metrics.roc_auc_score(truth, self.scores[:, label]))


def read_predictions(run: SavedRun, set_name: str) -> PredictionTable | Estimates | None:
    """Return None for a task whose table has no labels of videos."""
    path = predictions_path(run.folder, set_name)
    file = os.path.basename(path)
    if not is_file(path):
        raise UnreadableTable(f"There is no {file}.")
    columns, rows = header_and_rows(read_text(path), file)
    multi_label = "labels" in columns
    chosen = ("labels", "predictions") if multi_label else ("label", "prediction")
    if "label_0" in columns:
        return _estimates(run, columns, rows, file)
    if not set(chosen) <= set(columns):
        return None
    scored = [f"score_{c}" for c in range(sum(name.startswith("score_") for name in columns))]
    names = [str(name) for name in run.settings.get("MODEL.CLASS_NAMES") or []]
    videos, labels, scores, groups = [], [], [], []
    folds: dict[str, str] = {}
    for line, row in rows:
        try:
            if scored or all(row[column] for column in chosen):  # Pre-training may lack labels.
                videos.append(row["video"])
                groups.append(row.get("group", row["video"]))
                folds |= {row["video"]: str(int(row["fold"]))} if "fold" in row else {}
                labels.append([_labels(row[column], len(scored)) for column in chosen])
                scores.append(np.asarray_chkfinite([_number(row[column]) for column in scored]))
        except (ValueError, KeyError):
            raise UnreadableTable(f"{file}, line {line}: not labels and scores.") from None
    if not videos:
        return None
    count = len(scored) or max(len(names), 2, *(int(max(*pair)[0]) + 1 for pair in labels))
    truth, predicted = marks = np.zeros((2, len(videos), count), bool)
    for place, pair in enumerate(labels):
        marks[0, place, pair[0]] = marks[1, place, pair[1]] = True
    names = names if len(names) == count else [str(c) for c in range(count)]
    matrix = np.stack(scores) if scored else None
    recorded = run.latest("test_final").get(set_name, {}).get("positive_class")
    named = run.settings.get("MODEL.POSITIVE_CLASS") if recorded not in names else recorded
    positive = None
    if count == 2 and not multi_label:
        positive = positive_label("" if named is None else str(named), names)
    return PredictionTable(
        videos, names, truth, predicted, matrix, multi_label, positive, groups, folds
    )


def _estimates(
    run: SavedRun, columns: list[str], rows: Iterator[_Row], file: str
) -> Estimates | None:
    count = sum(name.startswith("label_") for name in columns)
    videos, groups, values = [], [], []
    for line, row in rows:
        try:
            cells = [
                [_number(row[f"{kind}_{c}"]) for c in range(count)] for kind in ("label", "score")
            ]
            values.append(np.asarray_chkfinite(cells))
        except (ValueError, KeyError):
            raise UnreadableTable(f"{file}, line {line}: not labels and scores.") from None
        videos.append(row["video"])
        groups.append(row.get("group", row["video"]))
    names = [str(name) for name in run.settings.get("MODEL.CLASS_NAMES") or []]
    names = names if len(names) == count else [str(c) for c in range(count)]
    if not videos:
        return None
    truth, scores = np.stack(values, axis=1)
    return Estimates(videos, groups, names, truth, scores, is_cross_validated="fold" in columns)


def header_and_rows(text: str, file: str) -> tuple[list[str], Iterator[_Row]]:
    """People open this file in a spreadsheet, and may save it in that one's own form."""
    lines = io.StringIO(text, newline="")
    for number, line in enumerate(lines, 1):
        separator = max("\t,;|", key=line.count)
        cells = (cell.strip('"\ufeff \r\n').lower() for cell in line.split(separator))
        if "video" in (columns := [re.sub(r"\s+", "_", cell) for cell in cells]):
            return columns, _rows(lines, separator, columns, file, number)
    raise UnreadableTable(f"{file} is not as the test wrote it: it has no column named video.")


def _rows(
    lines: Iterator[str], separator: str, columns: list[str], file: str, before: int
) -> Iterator[_Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                named = dict(itertools.zip_longest(columns, cells, fillvalue=""))
                yield before + reader.line_num, named
    except csv.Error as error:
        raise UnreadableTable(f"{file}, line {before + reader.line_num}: {error}.") from None


def _labels(cell: str, count: int) -> list[int]:
    """Read `3` or `[1, 3]`."""
    words = cell.strip("[]").replace(",", " ").split() if cell.startswith("[") else [cell]
    labels = [_number(word) for word in words]
    if not all(it.is_integer() and 0 <= it < (count or MAX_CLASSES_FROM_DATA) for it in labels):
        raise ValueError(cell)
    return [int(label) for label in labels]


def _number(cell: str) -> float:
    return float(cell.replace(",", "."))
