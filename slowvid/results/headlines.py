"""The two or three metrics that sum up an evaluation, each beside what guessing would score."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from slowvid.meters import statistics
from slowvid.meters.intervals import CROSS_VALIDATION_VARIANCE, intervals
from slowvid.meters.statistics import Score
from slowvid.results.classification import ClassificationResults
from slowvid.results.regression import RegressionResults
from slowvid.results.timelines import Timeline
from slowvid.runs.scores import is_score
from slowvid.utils.events import Event
from slowvid.utils.types import Record

_MAX_HEADLINES = 3
# With fewer classes than this, a guess is too often among the top five for that to be a headline.
_MIN_CLASSES_FOR_TOP5 = 20
# The chance level of localisation is a mean over this many random placements of the predictions.
_NUM_RANDOM_PLACEMENTS = 5
# The names of well-known record fields, in the order in which they are preferred as headlines.
_FIELD_NAMES = {
    "top1_acc": "Accuracy",
    "joint_top1_acc": "All heads correct",
    "knn_top1_acc": "kNN accuracy",
    "auc": "AUC",
    "map": "mAP",
    "mae": "Mean absolute error",
    "rmse": "Root mean square error",
    "spearman": "Spearman correlation",
}


@dataclass(frozen=True)
class Headline:
    """One metric of an evaluation.

    Attributes:
        name: The metric's name for a reader, such as "Balanced accuracy".
        field: Its name in a log record, such as "mean_class_acc". Accuracies are in percent.
        value: Its value.
        interval: The ends of its 95% confidence interval, if it has one.
        baselines: What predictors that ignore the video score, by name, such as "chance".
        perfect: The value of a faultless model. It is None unless this is a metric that decides
            whether the model has learnt anything.
    """

    name: str
    field: str
    value: float
    interval: tuple[float, float] | None = None
    baselines: Mapping[str, float] = dataclasses.field(default_factory=dict)
    perfect: float | None = None

    @property
    def value_text(self) -> str:
        """The value for a reader, such as "91.7%"."""
        return self.format(self.value)

    @property
    def interval_text(self) -> str:
        """The confidence interval, such as "84.2% to 96.3%", or "" if there is none."""
        return " to ".join(map(self.format, self.interval or ()))

    @property
    def baselines_text(self) -> str:
        """The baselines, such as "chance 16.7%, majority class 20.0%", or "" if there are none."""
        return ", ".join(f"{name} {self.format(value)}" for name, value in self.baselines.items())

    @property
    def best_baseline(self) -> float | None:
        """The baseline that is hardest to beat, if this metric decides whether the model learnt."""
        perfect = self.perfect
        if perfect is None or not self.baselines:
            return None
        best = min(self.baselines.values(), key=lambda value: abs(value - perfect))
        return None if math.isclose(best, perfect) else best

    def gain(self, value: float | None = None) -> float | None:
        """Return how far a value lies from the best baseline (0) towards a faultless model (1).

        The default is the headline's own value. The result is None where `best_baseline` is.
        """
        baseline = self.best_baseline
        if baseline is None or self.perfect is None:
            return None
        return ((self.value if value is None else value) - baseline) / (self.perfect - baseline)

    def format(self, value: float) -> str:
        """Return a value of this metric as text."""
        if self.field.endswith("_acc"):
            return f"{value:.1f}%"
        if abs(value) >= 1000:
            return f"{value:,.0f}"
        has_unit = self.field in ("mae", "rmse")
        return f"{value:#.3g}".rstrip(".") if has_unit or abs(value) > 1 else f"{value:.3f}"


class _Measurer:
    """Makes headlines from a test's record, and computes whatever the record lacks."""

    def __init__(self, record: Record, groups: Sequence[str]) -> None:
        self.record, self.groups = record, groups
        self.variance_factor = CROSS_VALIDATION_VARIANCE if record.get("num_folds") else 1.0
        self.headlines: list[Headline] = []

    def add(
        self,
        field: str,
        score: Score,
        baselines: Mapping[str, float],
        name: str = "",
        perfect: float | None = None,
    ) -> None:
        """Add the headline of a metric, unless the metric is undefined for this test."""
        value, interval = self.record.get(field), _recorded_interval(self.record, field)
        if not is_score(field, value):
            with np.errstate(invalid="ignore", divide="ignore"):
                value = float(score(np.ones((1, len(self.groups))))[0])
        if value is None or math.isnan(value):
            return
        if interval is None:
            interval = intervals({field: score}, self.groups, self.variance_factor).get(field)
        name = name or _FIELD_NAMES[field]
        self.headlines.append(Headline(name, field, value, interval, baselines, perfect))


def classification_headlines(
    record: Record, results: ClassificationResults, names_positive_class: bool
) -> list[Headline]:
    """Return the headlines of a single-label or multi-label test.

    Args:
        record: The test's `test_final` record.
        results: Its predictions.
        names_positive_class: Whether the user has said which of two classes is the one to detect.
    """
    if results.multi_label:
        return _multi_label_headlines(record, results)
    measurer = _Measurer(record, results.groups)
    labels, num_classes = results.truth.argmax(1), len(results.class_names)
    accuracy = statistics.accuracy_of(results.is_correct)
    field = "knn_top1_acc" if "knn_top1_acc" in record else "top1_acc"
    measurer.add(field, accuracy, _accuracy_baselines(labels, num_classes))

    num_present = len(np.unique(labels))
    if num_present == 1:  # Every other metric compares classes.
        return measurer.headlines
    has_auc = results.positive is not None and results.scores is not None
    if results.positive is not None and results.scores is not None:
        truth = results.truth[:, results.positive]
        auc = statistics.auc_of(truth, results.scores[:, results.positive])
        measurer.add("auc", auc, {"chance": 0.5}, perfect=1.0)
        if names_positive_class:
            _add_f1(measurer, results, results.positive)
            return measurer.headlines
    measurer.add(
        "mean_class_acc",
        statistics.balanced_accuracy_of(labels, results.is_correct),
        {"chance": 100 / num_classes, "majority class": 100 / num_present},
        "Balanced accuracy",
        perfect=None if has_auc else 100.0,
    )
    if num_classes >= _MIN_CLASSES_FOR_TOP5 and is_score("top5_acc", record.get("top5_acc")):
        five_largest = np.sort(results.truth.mean(0))[-5:].sum()
        baselines = {"chance": 500 / num_classes, "five largest classes": 100 * float(five_largest)}
        interval = _recorded_interval(record, "top5_acc")
        top5 = Headline("Top-5 accuracy", "top5_acc", record["top5_acc"], interval, baselines)
        measurer.headlines.append(top5)
    return measurer.headlines


def multi_head_headlines(
    record: Record, results_by_head: Mapping[str, ClassificationResults]
) -> list[Headline]:
    """Return how often all heads of a model are correct at once, and each head's accuracy."""
    heads = list(results_by_head.values())
    measurer = _Measurer(record, heads[0].groups)
    all_correct = np.all([results.is_correct for results in heads], axis=0)
    labels = np.stack([results.truth.argmax(1) for results in heads], axis=1)
    num_combinations = math.prod(len(results.class_names) for results in heads)
    baselines = _accuracy_baselines(labels, num_combinations)
    measurer.add("joint_top1_acc", statistics.accuracy_of(all_correct), baselines)
    for head, results in results_by_head.items():
        measurer.add(
            f"{head}_top1_acc",
            statistics.accuracy_of(results.is_correct),
            _accuracy_baselines(results.truth.argmax(1), len(results.class_names)),
            f"Accuracy of {head}",
            perfect=100.0,
        )
    return measurer.headlines


def regression_headlines(record: Record, results: RegressionResults) -> list[Headline]:
    """Return a regression's errors beside those of the best constant, and its rank correlation."""
    measurer = _Measurer(record, results.groups)
    truth, scores = results.truth, results.statistics()
    error_of_median = float(abs(truth - np.median(truth, axis=0)).mean())
    measurer.add("mae", scores["MAE"], {"always the median": error_of_median}, perfect=0.0)
    rmse = [statistics.root_mean_square_of(errors) for errors in (results.scores - truth).T]
    error_of_mean = float(truth.std(axis=0).mean())
    measurer.add("rmse", statistics.mean_over(rmse), {"always the mean": error_of_mean})
    if np.ptp(truth, axis=0).all() and np.ptp(results.scores, axis=0).all():
        measurer.add("spearman", scores["Spearman"], {"chance": 0.0})
    return measurer.headlines


def localisation_headlines(record: Record, timelines: Sequence[Timeline]) -> list[Headline]:
    """Return the mAP of a localisation test, and the recall and precision of its events.

    The chance level is what the same predicted events score at random times of their videos.
    """
    measurer = _Measurer(record, [timeline.group for timeline in timelines])
    measurer.headlines += [line for line in recorded_headlines(record) if line.field == "map"]
    found = np.array([timeline.num_found() for timeline in timelines], float)
    num_true = np.array([len(timeline.truth) for timeline in timelines], float)
    num_predicted = np.array([len(timeline.predicted) for timeline in timelines], float)
    rng = np.random.default_rng(0)
    found_by_chance = sum(
        _at_random_times(timeline, rng).num_found() / _NUM_RANDOM_PLACEMENTS
        for timeline in timelines
        for _ in range(_NUM_RANDOM_PLACEMENTS)
    )
    for measure, counts in (("recall", num_true), ("precision", num_predicted)):
        if counts.any():
            measurer.add(
                f"event_{measure}",
                statistics.ratio_of(found, counts),
                {"chance": float(found_by_chance / counts.sum())},
                f"Event {measure}",
                # A model that predicts few events has a low recall even if it ranks them well.
                perfect=1.0 if measure == "precision" else None,
            )
    return measurer.headlines


def recorded_headlines(record: Record, num_classes: int = 0) -> list[Headline]:
    """Return headlines from a record alone: of a validation, or of a task of any other kind."""
    scores = {field: value for field, value in record.items() if is_score(field, value)}
    for field in ("top1", "joint_top1"):
        if f"{field}_err" in scores:
            scores.setdefault(f"{field}_acc", 100 - scores[f"{field}_err"])
    fields = [field for field in _FIELD_NAMES if field in scores]
    fields = fields or sorted(scores, key=lambda field: "loss" in field)
    chance = {"auc": 0.5, "spearman": 0.0}
    if num_classes > 1:
        chance |= dict.fromkeys(("top1_acc", "knn_top1_acc"), 100 / num_classes)
    perfect = {"top1_acc": 100.0, "knn_top1_acc": 100.0} if num_classes != 2 else {"auc": 1.0}
    return [
        Headline(
            _FIELD_NAMES.get(field, field),
            field,
            scores[field],
            _recorded_interval(record, field),
            {"chance": chance[field]} if field in chance else {},
            perfect.get(field),
        )
        for field in fields[:_MAX_HEADLINES]
    ]


def _multi_label_headlines(record: Record, results: ClassificationResults) -> list[Headline]:
    measurer = _Measurer(record, results.groups)
    scores = results.statistics()
    if "mAP" in scores:
        positives = results.truth.sum(0)
        chance = _chance_average_precision(positives[positives > 0], len(results.videos)).mean()
        measurer.add("map", scores["mAP"], {"chance": float(chance)}, perfect=1.0)
    measurer.add(
        "exact_match_acc",
        statistics.accuracy_of(results.is_correct),
        {"commonest set of labels": _majority_percent(results.truth)},
        "All labels correct",
    )
    return measurer.headlines


def _chance_average_precision(num_positives: np.ndarray, num_videos: int) -> np.ndarray:
    """Return the expected average precision of a random ranking (Bestgen, 2015).

    It is above the share of positives, by much if there are few.
    """
    mean_reciprocal_rank = (1 / np.arange(1, num_videos + 1)).mean()
    other_positives = (num_positives - 1) / max(num_videos - 1, 1)
    return other_positives + (1 - other_positives) * mean_reciprocal_rank


def _add_f1(measurer: _Measurer, results: ClassificationResults, label: int) -> None:
    truth, predicted = results.truth[:, label] * 1.0, results.predicted[:, label] * 1.0
    share, name = float(truth.mean()), results.class_names[label]
    measurer.add(
        "f1",
        statistics.ratio_of(truth * predicted, (truth + predicted) / 2),
        {"chance": share / (share + 0.5), f"always {name}": 2 * share / (share + 1)},
        f"F1 of {name}",
    )


def _accuracy_baselines(labels: np.ndarray, num_classes: int) -> dict[str, float]:
    return {"chance": 100 / num_classes, "majority class": _majority_percent(labels)}


def _majority_percent(labels: np.ndarray) -> float:
    """Return the percentage of the videos that have the commonest label, or row of labels."""
    _, counts = np.unique(labels, axis=0, return_counts=True)
    return 100 * float(counts.max() / len(labels))


def _at_random_times(timeline: Timeline, rng: np.random.Generator) -> Timeline:
    moved = []
    for event in timeline.predicted:
        length = event.end - event.start
        start = rng.uniform(0, max(timeline.duration - length, 0))
        moved.append(Event(start, start + length, event.label, event.score))
    return timeline._replace(predicted=moved)


def _recorded_interval(record: Record, field: str) -> tuple[float, float] | None:
    low, high = record.get(f"{field}_low"), record.get(f"{field}_high")
    return None if low is None or high is None else (low, high)
