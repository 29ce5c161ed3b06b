"""The results of a localisation test: each video's true events above its predicted events."""

import datetime
import json
import math
from typing import NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from slowvid.meters.localisation import MATCHING_TIOU, Matches
from slowvid.report.runs import SavedRun
from slowvid.runs.folder import PredictionFile
from slowvid.utils.events import Event

_MINUTE, _HOUR = 60, 3600
_MAX_DURATION = 1e9


class Timeline(NamedTuple):
    """One video with its events. All times are in seconds."""

    video: str
    duration: float
    truth: list[Event]
    predicted: list[Event]

    @property
    def labels(self) -> list[str]:
        """The classes that have a true or a predicted event in this video."""
        return sorted({event.label for event in self.truth + self.predicted})

    def mistakes(self) -> tuple[int, int]:
        """Return the number of missed true events, and the number of false predictions."""
        label_numbers = {label: number for number, label in enumerate(self.labels)}

        def as_array(events: list[Event]) -> np.ndarray:
            rows = [
                (event.start, event.end, label_numbers[event.label], event.score)
                for event in events
            ]
            return np.array(rows).reshape(-1, 4)

        truth, predicted = as_array(self.truth), as_array(self.predicted)
        num_found = int(
            Matches([truth], [predicted], len(label_numbers), [MATCHING_TIOU]).hits.sum()
        )
        return len(truth) - num_found, len(predicted) - num_found

    def percent(self, seconds: float) -> str:
        """Return the position of a time on the timeline, as a CSS percentage."""
        return f"{100 * min(seconds / self.duration, 1):.3f}%"

    def ticks(self) -> list[tuple[float, str]]:
        """Return the ticks of the time axis: round times, each with a text such as "02:00"."""
        if self.duration > 5 * _HOUR:
            unit = _HOUR
        elif self.duration > 5 * _MINUTE:
            unit = _MINUTE
        else:
            unit = 1
        locator = MaxNLocator(8, steps=[1, 2, 5], integer=True)
        ticks = []
        for seconds in unit * np.asarray(locator.tick_values(0, self.duration / unit)):
            if 0 <= seconds < 0.97 * self.duration:  # A tick at the very end has no room for text.
                text = str(datetime.timedelta(seconds=seconds)).removeprefix("0:")
                ticks.append((seconds, text))
        return ticks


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
        timelines.append(Timeline(row["video"], duration, truth, predicted))
    return sorted(timelines, key=lambda timeline: -sum(timeline.mistakes()))


def class_precisions(run: SavedRun, set_name: str) -> list[tuple[str, float | None]]:
    """Return each class's name with the average precision that the test recorded."""
    precisions = run.latest("test_final")[set_name].get("class_ap") or []
    return list(zip(run.configured_class_names(), precisions, strict=False))


def _checked_event(start: float, end: float, label: str, score: float = 1.0) -> Event:
    if not all(math.isfinite(number) for number in (start, end, score)):
        raise ValueError(start, end, score)
    return Event(start, end, str(label), score)
