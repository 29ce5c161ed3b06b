"""ActivityNet's mAP of temporal segments, and the files of a localisation test.

True events are rows of start, end and label, in seconds. Predicted ones have a score too.
"""

import bisect
import json
import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from slowvid.meters.metric import Metric, Table
from slowvid.meters.statistics import Score, Statistic
from slowvid.utils.errors import public_name
from slowvid.utils.files import atomic_write, inert_path, write_csv
from slowvid.utils.types import Batch, Output

logger = logging.getLogger(__name__)

#: From this overlap, a shown event counts as found.
FOUND = 0.5
_CELLS_AT_ONCE = 10**6


def temporal_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return len(first) x len(second). Segments of no length overlap nothing."""
    starts, ends = first[:, :1], first[:, 1:2]
    shared = (np.minimum(ends, second[:, 1]) - np.maximum(starts, second[:, 0])).clip(min=0)
    union = (ends - starts) + (second[:, 1] - second[:, 0]) - shared
    return shared / union.clip(min=1e-30)


def shown_events(predicted: np.ndarray, threshold: float) -> np.ndarray:
    """Return those from a score on, by start, without any that overlap a better one of their class.

    Soft-NMS keeps such second guesses, which raise mAP, and which a reader would take for events.
    An overlap counts from a quarter of the shorter one.
    """
    kept: dict[float, list[list[float]]] = defaultdict(list)
    for row in predicted[_ranking(predicted)].tolist():
        start, end, label, score = row
        if score < threshold:
            break
        place = bisect.bisect(kept[label], row)
        if not any(
            min(end, b) - max(start, a) > min(end - start, b - a) / 4
            for a, b, *_ in kept[label][max(place - 1, 0) : place + 1]
        ):
            kept[label].insert(place, row)
    return np.array(sorted(row for own in kept.values() for row in own)).reshape(-1, 4)


def _ranking(predicted: np.ndarray) -> np.ndarray:
    """Of equal scores the later row comes first, as in ActivityNet's evaluator on short lists."""
    return np.argsort(predicted[:, 3], kind="stable")[::-1]


def _hits(truth: np.ndarray, predicted: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Return predictions x thresholds for one video: whether each took a true event."""
    hits, levels = np.zeros((len(predicted), len(thresholds)), bool), np.arange(len(thresholds))
    for label in np.unique(truth[:, 2]):
        own = truth[truth[:, 2] == label][::-1]  # Of equal overlaps, the later is taken.
        is_free = np.ones((len(thresholds), len(own)), bool)
        order = _ranking(predicted)
        for row in order[predicted[order, 2] == label].tolist():
            overlaps = temporal_iou(predicted[row, None], own) * is_free
            best = overlaps.argmax(1)
            hits[row] = overlaps[levels, best] >= thresholds
            is_free[levels, best] &= ~hits[row]
    return hits


class Matches:
    """Predictions matched with the truth, from a pair of arrays for each video."""

    def __init__(
        self,
        truths: Sequence[np.ndarray],
        predictions: Sequence[np.ndarray],
        classes: int,
        thresholds: Sequence[float],
    ) -> None:
        levels, pairs = np.array(thresholds), zip(truths, predictions, strict=True)
        predicted = np.concatenate(predictions)
        order = _ranking(predicted)
        self.hits = np.concatenate([_hits(*pair, levels) for pair in pairs])[order]
        self._videos = np.repeat(np.arange(len(truths)), list(map(len, predictions)))[order]
        self._labels = predicted[order, 2]
        #: Videos x classes.
        self.counts = np.stack(
            [np.bincount(it[:, 2].astype(int), minlength=classes) for it in truths]
        )

    def mean_average_precision(self) -> Score:
        def statistic(weights: np.ndarray) -> np.ndarray:
            return np.nanmean(self.average_precisions(weights), (1, 2))

        return Score(statistic, (0.0, 1.0), self.counts)

    def average_precisions(self, weights: np.ndarray) -> np.ndarray:
        """Return draws x thresholds x classes for draws x videos. Without true events it is NaN."""
        sums = np.zeros((len(weights), self.hits.shape[1], self.counts.shape[1]))
        for label in np.flatnonzero(self.counts.any(0)):
            videos, hits = self._videos[self._labels == label], self.hits[self._labels == label]
            at_once = max(_CELLS_AT_ONCE // max(len(videos), 1), 1)
            for first in range(0, len(weights), at_once):
                own = weights[first : first + at_once, videos]
                seen = own.cumsum(1).clip(min=1e-30)
                for level, found in enumerate(hits.T):
                    precision = own[:, found].cumsum(1) / seen[:, found]
                    best_from_here = np.maximum.accumulate(precision[:, ::-1], 1)[:, ::-1]
                    sums[first : first + at_once, level, label] = (
                        best_from_here * own[:, found]
                    ).sum(1)
        counts = (weights @ self.counts)[:, None]
        return sums / np.where(counts, counts, np.nan)


class SegmentMap(Metric):
    """The mean over thresholds of tIoU, and over the classes that have a true event.

    It reads `events` of the output, and `truth`, `id` and `duration` of the batch.
    """

    field_names = ("map", "event_precision", "event_recall", "class_ap")

    def __init__(
        self,
        class_names: Sequence[str],
        thresholds: Sequence[float],
        least_score: float,
        file_name: str = "",
    ) -> None:
        self.class_names, self.thresholds = [str(name) for name in class_names], thresholds
        self.least_score, self.file_name = least_score, file_name

    def rows(self, out: Output, batch: Batch) -> dict[str, Any]:
        return {
            "events": out.values["events"],
            **{k: batch[k] for k in ("truth", "id", "duration")},
        }

    def compute(self, table: Table) -> dict[str, Any]:
        truths, predictions = _arrays(table)
        matches = Matches(truths, predictions, len(self.class_names), self.thresholds)
        if not matches.counts.any():
            logger.warning("mAP is undefined: these videos have no true event.")
            return {"map": None}
        [precisions] = matches.average_precisions(np.ones((1, len(truths))))
        by_level = zip(self.thresholds, np.nanmean(precisions, 1).tolist(), strict=True)
        shown = [shown_events(it, self.least_score) for it in predictions]
        found = Matches(truths, shown, len(self.class_names), [FOUND]).hits
        return {
            "map": np.nanmean(precisions),
            **{f"map_{100 * level:g}": value for level, value in by_level},
            "event_precision": found.mean() if found.size else None,
            "event_recall": found.sum() / matches.counts.sum(),
            "class_ap": [None if np.isnan(it) else it for it in precisions.mean(0).tolist()],
        }

    def with_intervals(self, table: Table) -> dict[str, Statistic]:
        matches = Matches(*_arrays(table), len(self.class_names), self.thresholds)
        return {"map": matches.mean_average_precision()}

    def columns(self, table: Table) -> dict[str, Sequence[Any]]:
        truths, predictions = _arrays(table)
        shown = (shown_events(it, self.least_score) for it in predictions)
        return {
            "duration": [round(seconds, 3) for seconds in table["duration"]],
            "true_events": [json.dumps(self._named(it), ensure_ascii=False) for it in truths],
            "events": [json.dumps(self._named(it), ensure_ascii=False) for it in shown],
        }

    def save(self, table: Table, folder: str) -> None:
        if not self.file_name:
            return
        path, names = os.path.join(folder, self.file_name), map(public_name, table["id"])
        found = dict(zip(names, (self._named(it, 9) for it in _arrays(table)[1]), strict=True))
        if path.endswith(".csv"):
            rows = ((inert_path(video), *row) for video, own in found.items() for row in own)
            write_csv(path, ("video", "start", "end", "label", "score"), rows)
            return
        results = {
            video: [{"segment": row[:2], "label": row[2], "score": row[3]} for row in own]
            for video, own in found.items()
        }
        with atomic_write(path, "w") as file:
            json.dump({"version": "VERSION 1.3", "results": results, "external_data": {}}, file)

    def _named(self, events: np.ndarray, digits: int = 3) -> list[list[Any]]:
        return [
            [round(start, 3), round(end, 3), self.class_names[int(label)]]
            + [round(it, digits) for it in score]
            for start, end, label, *score in events.tolist()
        ]


def _arrays(table: Table) -> tuple[list[np.ndarray], list[np.ndarray]]:
    return [it.numpy() for it in table["truth"]], [it.numpy() for it in table["events"]]
