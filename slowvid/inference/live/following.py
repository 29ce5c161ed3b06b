"""`slowvid predict` on a live source: a JSON line for each window or event."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from slowvid.inference.events import EventFinder
from slowvid.inference.live.receiver import Receiver
from slowvid.inference.prediction.event_tables import event_object
from slowvid.inference.prediction.tables import ScoreTable
from slowvid.inference.viewer import Viewer, Window


class Following:
    def __init__(
        self, receiver: Receiver, viewer: Viewer, table: ScoreTable, finder: EventFinder | None
    ) -> None:
        self.receiver, self.viewer, self.table, self.finder = receiver, viewer, table, finder
        self.scored = 0

    @property
    def skipped(self) -> int:
        return self.receiver.handover.skipped

    def lines(self, should_stop: Callable[[], object]) -> Iterator[str]:
        for result in self._objects(self._windows(should_stop)):
            yield json.dumps({**result, "skipped": self.skipped})

    def _windows(self, should_stop: Callable[[], object]) -> Iterator[Window | None]:
        for views in self.receiver.windows(should_stop):
            self.scored += bool(views)
            yield self.viewer.evaluate("scores", self.receiver.live.name, views) if views else None

    def _objects(self, windows: Iterable[Window | None]) -> Iterator[dict[str, Any]]:
        name = self.receiver.live.name
        if self.finder:
            return (event_object(name, event) for event in self.finder.events(windows))
        return (self.table.as_object(name, window) for window in windows if window)
