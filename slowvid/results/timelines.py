"""The results of a localisation test: each video's true and predicted events."""

import json
import math
from typing import NamedTuple

import numpy as np

from slowvid.meters.localisation import MATCHING_TIOU, Matches
from slowvid.results.runs import SavedRun
from slowvid.runs.folder import PredictionFile
from slowvid.utils.events import Event

_MAX_DURATION = 1e9


class Timeline(NamedTuple):
    """One video with its events. All times are in seconds."""

    video: str
    duration: float
    truth: list[Event]
    predicted: list[Event]
    #: The video's group. A video without a group is a group by itself.
    group: str

    @property
    def labels(self) -> list[str]:
        """The classes that have a true or a predicted event in this video."""
        return sorted({event.label for event in self.truth + self.predicted})

    def num_found(self) -> int:
        """Return how many true events a predicted event of the same class matches."""
        label_numbers = {label: number for number, label in enumerate(self.labels)}

        def as_array(events: list[Event]) -> np.ndarray:
            rows = [
                (event.start, event.end, label_numbers[event.label], event.score)
                for event in events
            ]
            return np.array(rows).reshape(-1, 4)

        truth, predicted = as_array(self.truth), as_array(self.predicted)
        return int(Matches([truth], [predicted], len(label_numbers), [MATCHING_TIOU]).hits.sum())

    def mistakes(self) -> tuple[int, int]:
        """Return the number of missed true events, and the number of false predictions."""
        num_found = self.num_found()
        return len(self.truth) - num_found, len(self.predicted) - num_found

    def of_class(self, label: str) -> "Timeline":
        """Return the video with only the true and the predicted events of one class."""
        return self._replace(
            truth=[event for event in self.truth if event.label == label],
            predicted=[event for event in self.predicted if event.label == label],
        )


def read_timelines(table: PredictionFile) -> list[Timeline]:
    """Parse a localisation test's table. The videos with the most mistakes come first."""
    timelines = []
    for line_number, row in table.rows():
        try:
            duration = float(row["duration"])
            if not 0 < duration < _MAX_DURATION:
                raise ValueError(duration)
            truth = [_checked_event(*fields) for fields in json.loads(row["true_events"])]
            predicted = [_checked_event(*fields) for fields in json.loads(row["events"])]
        except (ValueError, KeyError, TypeError):
            raise table.error_at(line_number, "not a duration and events") from None
        group = row.get("group", row["video"])
        timelines.append(Timeline(row["video"], duration, truth, predicted, group))
    return sorted(timelines, key=lambda timeline: -sum(timeline.mistakes()))


def class_precisions(run: SavedRun, set_name: str) -> list[tuple[str, float | None]]:
    """Return each class's name with the average precision that the test recorded."""
    precisions = run.latest("test_final")[set_name].get("class_ap") or []
    return list(zip(run.configured_class_names(), precisions, strict=False))


def _checked_event(start: float, end: float, label: str, score: float = 1.0) -> Event:
    if not all(math.isfinite(number) for number in (start, end, score)):
        raise ValueError(start, end, score)
    return Event(start, end, str(label), score)
