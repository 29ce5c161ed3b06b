"""Temporal localisation metrics: ActivityNet's mAP of segments, and the files that a test writes.

A video's true events are an array of E x 3: start and end in seconds, and label. Its predicted
events are P x 4, with the score in the last column.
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

#: The temporal IoU from which a shown event counts as a true positive.
MATCHING_TIOU = 0.5
# Bounds the memory of the arrays of bootstrap draws x predictions.
_WEIGHTS_PER_CHUNK = 10**6


def temporal_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the IoU of every pair of segments, len(first) x len(second).

    Each row starts with a segment's start and end. A segment of zero length overlaps nothing.
    """
    starts, ends = first[:, :1], first[:, 1:2]
    intersection = (np.minimum(ends, second[:, 1]) - np.maximum(starts, second[:, 0])).clip(min=0)
    union = (ends - starts) + (second[:, 1] - second[:, 0]) - intersection
    return intersection / union.clip(min=1e-30)


def shown_events(predicted: np.ndarray, threshold: float) -> np.ndarray:
    """Return the predicted events to show to a user, sorted by start time.

    An event is left out if its score is below `threshold`, or if it overlaps a higher-scoring event
    of its class by more than a quarter of the shorter event. Soft-NMS keeps such duplicates because
    they raise mAP, but a reader would take them for separate events.
    """
    kept_by_label: dict[float, list[list[float]]] = defaultdict(list)
    for event in predicted[_ranking(predicted)].tolist():
        _, _, label, score = event
        if score < threshold:
            break
        kept = kept_by_label[label]
        # `kept` is sorted by start, so only the two neighbours need checking.
        position = bisect.bisect(kept, event)
        neighbours = kept[max(position - 1, 0) : position + 1]
        if not any(_is_duplicate(event, neighbour) for neighbour in neighbours):
            kept.insert(position, event)
    events = sorted(event for kept in kept_by_label.values() for event in kept)
    return np.array(events).reshape(-1, 4)


def _is_duplicate(event: Sequence[float], other: Sequence[float]) -> bool:
    (start, end), (other_start, other_end) = event[:2], other[:2]
    overlap = min(end, other_end) - max(start, other_start)
    return overlap > min(end - start, other_end - other_start) / 4


def _ranking(predicted: np.ndarray) -> np.ndarray:
    """Return the row indices by descending score.

    In a tie the later row comes first, as in ActivityNet's evaluator on short lists.
    """
    return np.argsort(predicted[:, 3], kind="stable")[::-1]


def _true_positives(truth: np.ndarray, predicted: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Match one video's predictions with its true events, greedily by descending score.

    Returns:
        A boolean array, predictions x IoU thresholds: whether the prediction is a true positive.
    """
    hits, levels = np.zeros((len(predicted), len(thresholds)), bool), np.arange(len(thresholds))
    for label in np.unique(truth[:, 2]):
        # Reversed, so that the later true event is matched when two overlaps are equal.
        class_truth = truth[truth[:, 2] == label][::-1]
        is_unmatched = np.ones((len(thresholds), len(class_truth)), bool)
        order = _ranking(predicted)
        for row in order[predicted[order, 2] == label].tolist():
            overlaps = temporal_iou(predicted[row, None], class_truth) * is_unmatched
            best = overlaps.argmax(1)
            hits[row] = overlaps[levels, best] >= thresholds
            is_unmatched[levels, best] &= ~hits[row]
    return hits


class Matches:
    """The predictions of all videos, matched with the true events.

    Args:
        truths: For each video, its true events, E x 3.
        predictions: For each video, its predicted events, P x 4.
        classes: The number of classes.
        thresholds: The temporal IoU thresholds at which to match.
    """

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
        #: Predictions by descending score x thresholds: whether the prediction is a true positive.
        self.hits = np.concatenate([_true_positives(*pair, levels) for pair in pairs])[order]
        self._videos = np.repeat(np.arange(len(truths)), list(map(len, predictions)))[order]
        self._labels = predicted[order, 2]
        #: Videos x classes: the number of true events.
        self.counts = np.stack(
            [np.bincount(truth[:, 2].astype(int), minlength=classes) for truth in truths]
        )

    def mean_average_precision(self) -> Score:
        """Return the mAP as a function of video weights, for its confidence interval."""

        def statistic(weights: np.ndarray) -> np.ndarray:
            return np.nanmean(self.average_precisions(weights), (1, 2))

        return Score(statistic, (0.0, 1.0), self.counts)

    def average_precisions(self, weights: np.ndarray) -> np.ndarray:
        """Compute each class's average precision, for several weightings of the videos.

        Args:
            weights: Draws x videos. One row of ones gives the ordinary average precision.

        Returns:
            Draws x thresholds x classes, with NaN for a class without true events.
        """
        sums = np.zeros((len(weights), self.hits.shape[1], self.counts.shape[1]))
        for label in np.flatnonzero(self.counts.any(0)):
            videos, hits = self._videos[self._labels == label], self.hits[self._labels == label]
            chunk_size = max(_WEIGHTS_PER_CHUNK // max(len(videos), 1), 1)
            for first in range(0, len(weights), chunk_size):
                prediction_weights = weights[first : first + chunk_size, videos]
                weight_so_far = prediction_weights.cumsum(1).clip(min=1e-30)
                for level, is_hit in enumerate(hits.T):
                    precision = prediction_weights[:, is_hit].cumsum(1) / weight_so_far[:, is_hit]
                    interpolated_precision = np.maximum.accumulate(precision[:, ::-1], 1)[:, ::-1]
                    sums[first : first + chunk_size, level, label] = (
                        interpolated_precision * prediction_weights[:, is_hit]
                    ).sum(1)
        counts = (weights @ self.counts)[:, None]
        return sums / np.where(counts, counts, np.nan)


class SegmentMap(Metric):
    """Logs the mAP over temporal IoU thresholds and over the classes that have a true event.

    The metric reads `out.values["events"]`, and the batch's `truth`, `id` and `duration`.

    Args:
        class_names: The name of each class, by label.
        thresholds: The temporal IoU thresholds. Each is also logged alone, such as `map_50`.
        least_score: The score from which an event is shown in test_predictions.csv, and counts in
            `event_precision` and `event_recall`.
        file_name: If given, a test saves all predicted events under this name: as a table if the
            name ends in `.csv`, or else as ActivityNet's JSON.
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
            **{name: batch[name] for name in ("truth", "id", "duration")},
        }

    def compute(self, table: Table) -> dict[str, Any]:
        fields = self.compute_partial(table)
        if fields["map"] is None:
            logger.warning("mAP is undefined: these videos have no true event.")
        return fields

    def compute_partial(self, table: Table) -> dict[str, Any]:
        truths, predictions = _arrays(table)
        matches = Matches(truths, predictions, len(self.class_names), self.thresholds)
        if not matches.counts.any():
            return {"map": None}
        [precisions] = matches.average_precisions(np.ones((1, len(truths))))
        by_level = zip(self.thresholds, np.nanmean(precisions, 1).tolist(), strict=True)
        shown = [shown_events(events, self.least_score) for events in predictions]
        shown_hits = Matches(truths, shown, len(self.class_names), [MATCHING_TIOU]).hits
        return {
            "map": np.nanmean(precisions),
            **{f"map_{100 * level:g}": value for level, value in by_level},
            "event_precision": shown_hits.mean() if shown_hits.size else None,
            "event_recall": shown_hits.sum() / matches.counts.sum(),
            "class_ap": [None if np.isnan(ap) else ap for ap in precisions.mean(0).tolist()],
        }

    def with_intervals(self, table: Table) -> dict[str, Statistic]:
        matches = Matches(*_arrays(table), len(self.class_names), self.thresholds)
        return {"map": matches.mean_average_precision()}

    def columns(self, table: Table) -> dict[str, Sequence[Any]]:
        def as_json(events: np.ndarray) -> str:
            return json.dumps(self._named_rows(events), ensure_ascii=False)

        truths, predictions = _arrays(table)
        return {
            "duration": [round(seconds, 3) for seconds in table["duration"]],
            "true_events": [as_json(events) for events in truths],
            "events": [as_json(shown_events(events, self.least_score)) for events in predictions],
        }

    def save(self, table: Table, folder: str) -> None:
        if not self.file_name:
            return
        path = os.path.join(folder, self.file_name)
        _, predictions = _arrays(table)
        rows_by_video = {
            public_name(video): self._named_rows(events, score_digits=9)
            for video, events in zip(table["id"], predictions, strict=True)
        }
        if path.endswith(".csv"):
            lines = (
                (inert_path(video), *row) for video, rows in rows_by_video.items() for row in rows
            )
            write_csv(path, ("video", "start", "end", "label", "score"), lines)
            return
        results = {
            video: [{"segment": row[:2], "label": row[2], "score": row[3]} for row in rows]
            for video, rows in rows_by_video.items()
        }
        with atomic_write(path, "w") as file:
            json.dump({"version": "VERSION 1.3", "results": results, "external_data": {}}, file)

    def _named_rows(self, events: np.ndarray, score_digits: int = 3) -> list[list[Any]]:
        """Return [start, end, class name] for each event, and then its score if it has one."""
        rows = []
        for start, end, label, *score in events.tolist():
            row = [round(start, 3), round(end, 3), self.class_names[int(label)]]
            if score:
                row.append(round(score[0], score_digits))
            rows.append(row)
        return rows


def _arrays(table: Table) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return the true events of each video, and the predicted events of each video."""
    return [events.numpy() for events in table["truth"]], [
        events.numpy() for events in table["events"]
    ]
