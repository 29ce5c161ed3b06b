"""Choosing the worst mistakes of a test, and wording their captions, for each kind of task."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from slowvid.meters.localisation import MATCHING_TIOU, temporal_iou
from slowvid.report.clips import EmbeddedClip
from slowvid.results.classification import ClassificationResults
from slowvid.results.regression import RegressionResults
from slowvid.results.timelines import Timeline
from slowvid.utils.events import Event


@dataclass
class MistakeCard:
    """One mistake on the page."""

    video: str
    #: The right answer and the model's answer, in words.
    truth: str
    prediction: str
    #: Of a classifier, the position among all its scores of the class that it was wrong about.
    label: int | None = None
    #: Of an event, its start and end in seconds.
    span: tuple[float, float] | None = None
    #: In a cross-validation, the fold whose model made the mistake.
    fold: str = ""
    clip: EmbeddedClip | None = None


def class_cards(results: ClassificationResults, first_label: int) -> Iterator[MistakeCard]:
    """Yield the wrong predictions, the most confident first.

    Args:
        results: The predictions of a model, or of one of its heads.
        first_label: The position of that head's first class among all scores of the model.
    """
    names = results.class_names
    for mistake in results.mistakes():
        negation = "not " if mistake.label in mistake.truth else ""
        yield MistakeCard(
            mistake.video,
            truth=", ".join(names[label] for label in mistake.truth) or "no class",
            prediction=f"{negation}{names[mistake.label]} ({mistake.score:.2f})",
            label=first_label + mistake.label,
            fold=results.folds.get(mistake.video, ""),
        )


def regression_cards(results: RegressionResults) -> Iterator[MistakeCard]:
    """Yield the videos with the largest errors."""
    for video, target, label, prediction in results.largest_errors():
        name = f"{target} " if len(results.class_names) > 1 else ""
        fold = results.folds.get(video, "")
        yield MistakeCard(video, f"{name}{label:.4g}", f"{name}{prediction:.4g}", fold=fold)


def event_cards(timelines: Sequence[Timeline]) -> Iterator[MistakeCard]:
    """Yield, in turn, the most confident false event and the longest missed event."""
    false_events, missed_events = [], []
    for timeline in timelines:
        wrong = [event for event in timeline.predicted if not _is_matched(event, timeline.truth)]
        for event in wrong:
            truth = _most_overlapping(event, timeline.truth)
            prediction = f"{_describe(event)} ({event.score:.2f})"
            card = MistakeCard(timeline.video, truth, prediction, span=event[:2])
            false_events.append((event.score, card))
        for event in timeline.truth:
            # An event that was only misplaced or mislabelled is among the false events already.
            if not (_is_matched(event, timeline.predicted) or _overlaps(event, wrong).any()):
                card = MistakeCard(timeline.video, _describe(event), "nothing", span=event[:2])
                missed_events.append((event.end - event.start, card))
    ranked = [
        [card for _, card in sorted(events, key=lambda entry: -entry[0])]
        for events in (false_events, missed_events)
    ]
    for pair in itertools.zip_longest(*ranked):
        yield from (card for card in pair if card)


def _overlaps(event: Event, others: Sequence[Event]) -> np.ndarray:
    spans = np.array([other[:2] for other in others], float).reshape(-1, 2)
    return temporal_iou(np.array([event[:2]], float), spans)[0]


def _is_matched(event: Event, others: Sequence[Event]) -> bool:
    same_class = [other for other in others if other.label == event.label]
    return bool((_overlaps(event, same_class) >= MATCHING_TIOU).any())


def _most_overlapping(event: Event, others: Sequence[Event]) -> str:
    overlaps = _overlaps(event, others)
    return _describe(others[int(overlaps.argmax())]) if overlaps.any() else "nothing"


def _describe(event: Event) -> str:
    return f"{event.label} from {event.start:.1f} to {event.end:.1f} s"
