"""Events, and merging scored windows into them as the windows come."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

# In seconds. Times are sums and quotients of floats.
_SLACK = 1e-6


class Event(NamedTuple):
    """Something that happens from `start` to `end`, in seconds."""

    start: float
    end: float
    #: The name of its class.
    label: str
    score: float


@dataclass
class _UnfinishedEvent:
    start: float
    end: float = 0.0
    total: float = 0.0
    windows: int = 0


class EventMerger:
    """Joins the windows that show a class. It holds one unfinished event for each class, at most.

    Two windows in a row meet half way through their overlap, or through the time between them.
    A pause of up to `gap` seconds is bridged, and then events under `shortest` seconds are dropped.
    An event's score is the mean over the windows that show it.
    """

    def __init__(self, shortest: float = 0.0, gap: float = 0.0) -> None:
        self.shortest, self.gap = shortest, gap
        self._open: dict[str, _UnfinishedEvent] = {}
        self._last_end: float | None = None
        self._last_shown: list[str] = []

    def add(self, start: float, end: float, shown: Mapping[str, float]) -> list[Event]:
        """Take the next window, with the score of each class it shows. Return what has ended."""
        border = start if self._last_end is None else (self._last_end + start) / 2
        for label in self._last_shown:
            self._open[label].end = border
        ended = self._close(before=border - self.gap)
        for label, score in shown.items():
            event = self._open.setdefault(label, _UnfinishedEvent(border))
            event.end, event.total, event.windows = end, event.total + score, event.windows + 1
        self._last_end, self._last_shown = end, list(shown)
        # The next border cannot lie before this window's middle.
        return ended + self._close(before=(start + end) / 2 - self.gap)

    def finish(self) -> list[Event]:
        """Return the unfinished events. Nothing is joined with the windows that come after this."""
        self._last_end, self._last_shown = None, []
        return self._close(before=float("inf"))

    def _close(self, before: float) -> list[Event]:
        over = [label for label, event in self._open.items() if event.end < before - _SLACK]
        return sorted(
            Event(event.start, event.end, label, event.total / event.windows)
            for label, event in zip(over, map(self._open.pop, over), strict=True)
            if event.end - event.start >= self.shortest - _SLACK
        )
