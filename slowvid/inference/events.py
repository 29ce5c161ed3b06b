"""From a classifier's windows to events: which classes a window shows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from slowvid.inference.localiser import Localiser
from slowvid.inference.prediction.tables import deciding_scores
from slowvid.inference.windows import Window
from slowvid.meters.positive import positive_label
from slowvid.meters.thresholds import USUAL
from slowvid.runtime.reader import Path
from slowvid.tasks.loaded_model import LoadedModel
from slowvid.utils.errors import UserError, did_you_mean, some_of
from slowvid.utils.events import Event, EventMerger


class EventRule(NamedTuple):
    #: The score from which a window shows a class. By default it shows what the model predicts.
    threshold: float | None = None
    #: The classes to look for. By default `MODEL.POSITIVE_CLASS`, or else all.
    labels: Sequence[str] = ()
    #: In seconds: the shortest event, and the longest pause to bridge.
    shortest: float = 0.0
    gap: float = 0.0


class EventFinder:
    """Takes the scored windows of a video or stream in order, and returns events as they end."""

    def __init__(self, trained: LoadedModel, rule: EventRule) -> None:
        trained.require("scores")
        if trained.task.target_kind == "numbers":
            raise UserError(f"{trained.path} predicts numbers, and events need classes.")
        self._names, self._thresholds = trained.class_names, trained.thresholds
        self._multi_label = trained.task.target_kind == "several labels"
        self._threshold = rule.threshold
        positive = "" if self._multi_label else trained.cfg.MODEL.POSITIVE_CLASS
        usual = [self._names[positive_label(positive, self._names)]] if positive else self._names
        self._wanted = set(_known(rule.labels, self._names) or usual)
        self._merger = EventMerger(rule.shortest, rule.gap)

    def add(self, window: Window) -> list[Event]:
        scores = window.values.numpy()
        shown = {self._names[c]: float(scores[c]) for c in self._classes_shown(scores)}
        wanted = {name: score for name, score in shown.items() if name in self._wanted}
        return self._merger.add(window.start, window.end, wanted)

    def finish(self) -> list[Event]:
        """Return the unfinished events. Windows may then follow, of this video or of another."""
        return self._merger.finish()

    def events(self, windows: Iterable[Window | None]) -> Iterator[Event]:
        """None marks a break. If the windows end early, the events so far come before the error."""
        try:
            for window in windows:
                yield from self.add(window) if window else self.finish()
        except (UserError, KeyboardInterrupt):
            yield from self.finish()
            raise
        yield from self.finish()

    def _classes_shown(self, scores: np.ndarray) -> Sequence[int]:
        if self._threshold is not None:
            return np.flatnonzero(scores >= self._threshold).tolist()
        deciding = deciding_scores(scores, self._thresholds)
        if self._multi_label:
            return np.flatnonzero(deciding >= USUAL).tolist()
        return [int(deciding.argmax())]


def localised(
    localiser: Localiser, trained: LoadedModel, rule: EventRule
) -> Callable[[Path], Iterator[Event]]:
    """Return what finds a video's events with a localisation run, which has no windows to merge."""
    if rule.shortest or rule.gap:
        raise UserError("A localisation model finds whole events. Leave out `shortest` and `gap`.")
    wanted = _known(rule.labels, trained.class_names) or trained.class_names
    return lambda video: (it for it in localiser.find(video, rule.threshold) if it.label in wanted)


def _known(labels: Sequence[str], class_names: Sequence[str]) -> Sequence[str]:
    for label in labels:
        if label not in class_names:
            hint = did_you_mean(label, class_names) or f" It has {some_of(class_names)}."
            raise UserError(f"The model has no class {label!r}.{hint}")
    return labels
