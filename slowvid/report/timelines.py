"""A localisation test's videos, each with its true events above the predicted ones."""

import csv
import datetime
import json
import math
import os
from typing import NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from slowvid.meters.localisation import FOUND, Matches
from slowvid.report.predictions import UnreadableTable, header_and_rows
from slowvid.report.runs import SavedRun
from slowvid.runs.files import predictions_path
from slowvid.utils.events import Event
from slowvid.utils.files import read_text

_LONGEST_CELL = 2**30  # One holds all events of a video.


class Timeline(NamedTuple):
    video: str
    duration: float
    truth: list[Event]
    predicted: list[Event]

    @property
    def labels(self) -> list[str]:
        return sorted({event.label for event in self.truth + self.predicted})

    def mistakes(self) -> tuple[int, int]:
        """Return how many true events were missed, and how many predicted ones are false."""
        places = {label: place for place, label in enumerate(self.labels)}
        truth, predicted = (
            np.array([(*it[:2], places[it.label], it.score) for it in own]).reshape(-1, 4)
            for own in (self.truth, self.predicted)
        )
        found = int(Matches([truth], [predicted], len(places), [FOUND]).hits.sum())
        return len(truth) - found, len(predicted) - found

    def percent(self, seconds: float) -> str:
        return f"{100 * min(seconds / self.duration, 1):.3f}%"

    def ticks(self) -> list[tuple[float, str]]:
        """Return round times, each with its text."""
        unit = 60 ** sum(self.duration > 5 * it for it in (60, 3600))
        times = unit * MaxNLocator(8, steps=[1, 2, 5], integer=True).tick_values(
            0, self.duration / unit
        )
        texts = (str(datetime.timedelta(seconds=it)).removeprefix("0:") for it in times)
        return [it for it in zip(times, texts, strict=True) if 0 <= it[0] < 0.97 * self.duration]


def read_timelines(run: SavedRun, set_name: str) -> list[Timeline]:
    """Return those with the most mistakes first, or none if the test is of another task."""
    path = predictions_path(run.folder, set_name)
    file, timelines = os.path.basename(path), []
    csv.field_size_limit(_LONGEST_CELL)
    columns, rows = header_and_rows(read_text(path), file)
    for line, row in rows if "true_events" in columns else ():
        try:
            duration = float(row["duration"].replace(",", "."))
            if not 0 < duration < 1e9:
                raise ValueError(duration)
            events = ([_event(*it) for it in json.loads(row[c])] for c in ("true_events", "events"))
            timelines.append(Timeline(row["video"], duration, *events))
        except (ValueError, KeyError, TypeError):
            raise UnreadableTable(f"{file}, line {line}: not a duration and events.") from None
    return sorted(timelines, key=lambda it: -sum(it.mistakes()))


def class_precisions(run: SavedRun, set_name: str) -> list[tuple[str, float | None]]:
    names = run.settings.get("MODEL.CLASS_NAMES") or []
    values = run.latest("test_final")[set_name].get("class_ap") or []
    return list(zip(map(str, names), values, strict=False))


def _event(start: float, end: float, label: str, score: float = 1.0) -> Event:
    if not all(map(math.isfinite, (start, end, score))):
        raise ValueError(start, end, score)
    return Event(start, end, str(label), score)
