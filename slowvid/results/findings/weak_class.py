"""Does one class fail much more often than the others, and what is it taken for?"""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from slowvid.results.classification import ClassificationResults
from slowvid.results.evaluated_set import EvaluatedSet
from slowvid.results.findings.finding import Finding
from slowvid.results.runs import SavedRun
from slowvid.results.timelines import Timeline

# A class is weak if it is missed this often, and its recall is this far below the other classes'.
_MIN_MISSES, _MIN_RECALL_GAP = 3, 0.15


def weak_classes(evaluated: EvaluatedSet) -> Iterator[Finding]:
    """Yield a finding about the weakest class of the model, or of each of its heads."""
    for head, predictions in evaluated.predictions.items():
        if isinstance(predictions, ClassificationResults):
            yield from _weak_class(predictions, head, evaluated.run)
        elif isinstance(predictions, list):
            yield from _weak_event_class(predictions)


def _weak_class(results: ClassificationResults, head: str, run: SavedRun) -> Iterator[Finding]:
    is_missed = results.truth & ~results.predicted
    totals, misses = results.truth.sum(0), is_missed.sum(0)
    label = _weakest(totals, misses)
    if label is None:
        return
    name = results.class_names[label]
    false_positives = (results.predicted & ~results.truth)[is_missed[:, label]].sum(0)
    taken_for = Counter(dict(zip(results.class_names, false_positives.tolist(), strict=True)))
    text = _describe(name, head or "class", int(totals[label]), int(misses[label]), "videos")
    advice = f'Watch those videos for wrong labels, and add training videos of "{name}".'
    has_thresholds = results.multi_label or (results.positive is not None and not head)
    if has_thresholds and not run.option("TRAIN.THRESHOLD_BY"):
        advice += " `TRAIN.THRESHOLD_BY f1` tunes the decision threshold on the validation set"
        is_class_chosen = results.multi_label or run.option("MODEL.POSITIVE_CLASS")
        advice += "." if is_class_chosen else ", for the class in `MODEL.POSITIVE_CLASS`."
    yield Finding("weak class", text + _confusion(taken_for, int(misses[label])), advice)


def _weak_event_class(timelines: Sequence[Timeline]) -> Iterator[Finding]:
    totals: Counter[str] = Counter()
    misses: Counter[str] = Counter()
    for timeline in timelines:
        totals.update(event.label for event in timeline.truth)
        misses.update({name: timeline.of_class(name).mistakes()[0] for name in timeline.labels})
    names = sorted(totals)
    label = _weakest(*(np.array([counts[name] for name in names]) for counts in (totals, misses)))
    if label is None:
        return
    name = names[label]
    # An event is taken for another class if it would be found with that class's predictions too.
    taken_for: Counter[str] = Counter()
    for timeline in timelines:
        own = timeline.of_class(name)
        for other in set(timeline.labels) - {name} if own.truth else ():
            renamed = [event._replace(label=name) for event in timeline.of_class(other).predicted]
            with_other = own._replace(predicted=own.predicted + renamed)
            taken_for[other] += with_other.num_found() - own.num_found()
    text = _describe(name, "class", totals[name], misses[name], "events")
    advice = f'Check the annotations of "{name}", and add training videos that have it.'
    yield Finding("weak class", text + _confusion(taken_for, misses[name]), advice)


def _weakest(totals: np.ndarray, misses: np.ndarray) -> int | None:
    """Return the label of the class with the lowest recall, if it is weak. Counts are by label."""
    recalls = 1 - misses / totals.clip(min=1)
    candidates = np.flatnonzero(misses >= _MIN_MISSES)
    if not candidates.size:
        return None
    label = int(candidates[recalls[candidates].argmin()])
    other_recalls = np.delete(recalls, label)[np.delete(totals, label) > 0]
    is_weak = other_recalls.size and other_recalls.mean() - recalls[label] >= _MIN_RECALL_GAP
    return label if is_weak else None


def _describe(name: str, kind: str, total: int, num_missed: int, unit: str) -> str:
    return f'The weakest {kind} is "{name}": the model misses {num_missed} of its {total} {unit}'


def _confusion(taken_for: Counter[str], num_missed: int) -> str:
    """Return the end of the sentence, with the class that the missed samples were most given."""
    name, count = max(sorted(taken_for.items()), key=lambda item: item[1], default=("", 0))
    how_many = "those" if count == num_missed else f"{count} of those"
    return f', and takes {how_many} for "{name}".' if count > 1 else "."
