"""Turning a model's output into events: spans of time with a class and a score."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from slowvid.config import label_heads
from slowvid.inference.localiser import Localiser
from slowvid.inference.prediction.tables import predicted_labels
from slowvid.inference.windows import Window
from slowvid.meters.positive import positive_label
from slowvid.runtime.reader import Path
from slowvid.tasks.loaded_model import LoadedModel
from slowvid.utils.errors import UserError, did_you_mean, some_of
from slowvid.utils.events import Event, EventMerger
from slowvid.utils.heads import LabelHead


class EventRule(NamedTuple):
    """Which windows count towards an event, and how they are merged."""

    #: The score from which a class counts in a window. By default the predicted classes count.
    threshold: float | None = None
    #: The names of the classes to look for. By default `MODEL.POSITIVE_CLASS`, or else all.
    labels: Sequence[str] = ()
    #: In seconds: the shortest event to keep, and the longest pause to bridge.
    shortest: float = 0.0
    gap: float = 0.0


class WindowMerger:
    """Merges scored windows, given in order, and returns each event as it ends.

    An export's script holds a copy of this class, and gives it windows of NumPy arrays.

    Args:
        class_names: The name of each class, in the order of the scores.
        thresholds: Each class's decision threshold, or nothing.
        multi_label: Whether a window may show several classes.
        positive_class: The name of the positive one of two classes, or an empty string.
        rule: Which windows count, and how they are merged.
        heads: The heads, if the model has several. Each predicts a class in every window.
    """

    def __init__(
        self,
        class_names: Sequence[str],
        thresholds: tuple[float, ...],
        multi_label: bool,
        positive_class: str,
        rule: EventRule,
        heads: Sequence[LabelHead] = (),
    ) -> None:
        self._heads = heads
        self._class_names = class_names
        self._model_thresholds = thresholds
        self._multi_label = multi_label
        self._threshold = rule.threshold
        self._merger = EventMerger(rule.shortest, rule.gap)
        default_classes = [positive_class] if positive_class and not multi_label else class_names
        self._wanted_classes = _known_classes(rule.labels, class_names) or set(default_classes)

    def add(self, window: Window) -> list[Event]:
        """Take the next window, and return the events that have ended before it."""
        scores = np.asarray(window.values)
        present = {}
        for label in self._present_labels(scores):
            if self._class_names[label] in self._wanted_classes:
                present[self._class_names[label]] = float(scores[label])
        return self._merger.add(window.start, window.end, present)

    def finish(self) -> list[Event]:
        """Return the unfinished events. Windows may then follow, of this video or of another."""
        return self._merger.finish()

    def events(self, windows: Iterable[Window | None]) -> Iterator[Event]:
        """Yield the events of all the windows, among which None marks a break in the video.

        If reading the windows fails, the events so far are yielded before the error is raised.
        """
        try:
            for window in windows:
                if window is None:
                    yield from self.finish()
                else:
                    yield from self.add(window)
        except (UserError, KeyboardInterrupt):
            yield from self.finish()
            raise
        yield from self.finish()

    def _present_labels(self, scores: np.ndarray) -> Sequence[int]:
        if self._threshold is not None:
            return np.flatnonzero(scores >= self._threshold).tolist()
        return predicted_labels(scores, self._model_thresholds, self._multi_label, self._heads)


class EventFinder(WindowMerger):
    """Merges a classifier's scored windows, given in order, and returns each event as it ends.

    Args:
        trained: The classifier that scores the windows.
        rule: Which windows count, and how they are merged.
    """

    def __init__(self, trained: LoadedModel, rule: EventRule) -> None:
        trained.require("scores")
        if trained.task.target_kind == "numbers":
            raise UserError(f"{trained.path} predicts numbers, and events need classes.")
        names, positive_class = trained.class_names, trained.cfg.MODEL.POSITIVE_CLASS
        multi_label = trained.task.target_kind == "several labels"
        if positive_class and not multi_label:
            positive_class = names[positive_label(positive_class, names)]
        heads = label_heads(trained.cfg)
        super().__init__(names, trained.thresholds, multi_label, positive_class, rule, heads)


def localised_events(
    localiser: Localiser, trained: LoadedModel, rule: EventRule
) -> Callable[[Path], Iterator[Event]]:
    """Return a function that yields a video's events, for a model that predicts whole segments."""
    if rule.shortest or rule.gap:
        raise UserError("A localisation model finds whole events. Leave out `shortest` and `gap`.")
    wanted_classes = _known_classes(rule.labels, trained.class_names) or set(trained.class_names)

    def find_events(video: Path) -> Iterator[Event]:
        for event in localiser.find(video, rule.threshold):
            if event.label in wanted_classes:
                yield event

    return find_events


def _known_classes(labels: Sequence[str], class_names: Sequence[str]) -> set[str]:
    """Return the classes that `labels` names. A string is one name, and not a list of letters."""
    names = [labels] if isinstance(labels, str) else list(labels or ())
    for name in names:
        if name not in class_names:
            hint = did_you_mean(name, class_names) or f" It has {some_of(class_names)}."
            raise UserError(f"The model has no class {name!r}.{hint}")
    return set(names)
