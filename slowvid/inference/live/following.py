"""`slowvid predict` on a live source: a JSON line for each window or event."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from slowvid.inference.events import EventFinder
from slowvid.inference.live.receiver import Receiver
from slowvid.inference.prediction.event_tables import event_object
from slowvid.inference.prediction.tables import ScoreTable
from slowvid.inference.windows import Window, WindowPredictor


class LivePrediction:
    """Scores the windows of a live source, and formats the results.

    Args:
        receiver: Delivers the decoded windows.
        model: Scores the windows.
        table: Formats a window's scores.
        finder: If given, it merges the windows into events, which are reported instead.
    """

    def __init__(
        self,
        receiver: Receiver,
        model: WindowPredictor,
        table: ScoreTable,
        finder: EventFinder | None,
    ) -> None:
        self.receiver = receiver
        self.model = model
        self.table = table
        self.finder = finder
        #: The number of windows that have been scored.
        self.scored = 0

    @property
    def skipped(self) -> int:
        """The number of windows that were dropped because the model lagged."""
        return self.receiver.queue.skipped

    def lines(self, should_stop: Callable[[], object]) -> Iterator[str]:
        """Yield JSON lines, until the source ends or `should_stop` returns something true."""
        for result in self._json_objects(self._scored_windows(should_stop)):
            yield json.dumps({**result, "skipped": self.skipped})

    def _scored_windows(self, should_stop: Callable[[], object]) -> Iterator[Window | None]:
        """None marks a break in the video."""
        for window in self.receiver.windows(should_stop):
            if window is None:
                yield None
            else:
                self.scored += 1
                yield self.model.predict("scores", self.receiver.source.name, window)

    def _json_objects(self, windows: Iterable[Window | None]) -> Iterator[dict[str, Any]]:
        name = self.receiver.source.name
        if self.finder is not None:
            return (event_object(name, event) for event in self.finder.events(windows))
        return (self.table.as_object(name, window) for window in windows if window is not None)
