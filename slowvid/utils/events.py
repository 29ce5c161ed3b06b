"""Events in time, and merging a stream of scored windows into events."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

# In seconds. It absorbs the rounding errors of times that are sums and quotients of floats.
_TOLERANCE = 1e-6


class Event(NamedTuple):
    """Something that happens from `start` to `end`, in seconds."""

    start: float
    end: float
    #: The name of its class.
    label: str
    score: float


@dataclass
class _UnfinishedEvent:
    """An event that later windows may still extend."""

    start: float
    end: float = 0.0
    score_sum: float = 0.0
    num_windows: int = 0


class EventMerger:
    """Merges consecutive windows that show a class into events.

    Two windows in a row meet half way through their overlap, or through the time between them.
    A pause of up to `gap` seconds is bridged, and then events under `shortest` seconds are dropped.
    An event's score is the mean over the windows that show it. At most one unfinished event is held
    for each class.
    """

    def __init__(self, shortest: float = 0.0, gap: float = 0.0) -> None:
        self.shortest, self.gap = shortest, gap
        self._unfinished: dict[str, _UnfinishedEvent] = {}
        self._last_end: float | None = None
        self._last_shown: list[str] = []

    def add(self, start: float, end: float, shown: Mapping[str, float]) -> list[Event]:
        """Take the next window, and return the events that are now known to have ended.

        `shown` has the score of each class that the window shows.
        """
        border = start if self._last_end is None else (self._last_end + start) / 2
        for label in self._last_shown:
            self._unfinished[label].end = border
        ended = self._close(before=border - self.gap)
        for label, score in shown.items():
            event = self._unfinished.setdefault(label, _UnfinishedEvent(border))
            event.end = end
            event.score_sum += score
            event.num_windows += 1
        self._last_end, self._last_shown = end, list(shown)
        # The next border cannot lie before this window's middle.
        return ended + self._close(before=(start + end) / 2 - self.gap)

    def finish(self) -> list[Event]:
        """Return the unfinished events. Nothing is joined with the windows that come after this."""
        self._last_end, self._last_shown = None, []
        return self._close(before=float("inf"))

    def _close(self, before: float) -> list[Event]:
        """Remove the events that end before a time, and return those that are long enough."""
        events = []
        for label, event in list(self._unfinished.items()):
            if event.end < before - _TOLERANCE:
                del self._unfinished[label]
                if event.end - event.start >= self.shortest - _TOLERANCE:
                    mean_score = event.score_sum / event.num_windows
                    events.append(Event(event.start, event.end, label, mean_score))
        return sorted(events)
