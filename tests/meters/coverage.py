"""Simulated tests with a known truth, to measure how often each confidence interval holds it.

Each kind of test is a function of a generator, a number of positives, a level, whether videos come
in groups, and a scale. It returns the statistics as slowvid's metrics and its report build them,
and the groups. The truth is the value on a test that is `scale` times as large.
"""

from typing import NamedTuple

import numpy as np
import torch

from slowvid.meters import BinaryAuc, PrecisionRecall, TopK
from slowvid.meters.intervals import CROSS_VALIDATION_VARIANCE, intervals
from slowvid.meters.localisation import SegmentMap
from slowvid.meters.multi_label import MultiLabelMap
from slowvid.meters.regression import RegressionErrors
from slowvid.meters.statistics import difference_of
from slowvid.results.regression import RegressionResults

NEGATIVES, CLASSES, FOLDS = 100, 6, 5
LEVELS = ("low", "middle", "high")


class Coverage(NamedTuple):
    truth: float
    covered: float
    width: float
    #: The width of the range that holds 95% of the estimates.
    spread: float


def draw_groups(random, count, grouped):
    """Return each video's group. Groups have 1 to 4 videos."""
    sizes = random.integers(1, 5 if grouped else 2, count)
    return np.repeat(np.arange(count), sizes)[:count]


def noise_of(random, groups, *shape):
    """Standard normal. The videos of a group share half of its variance."""
    shared, own = random.normal(size=(2, len(groups), *shape))
    return (shared[groups] + own) / 2**0.5


def similar_noise(random, noise, groups):
    """That of a second run, which makes mostly the same mistakes."""
    return 0.8 * noise + 0.6 * noise_of(random, groups, *noise.shape[1:])


def two_classes(random, positives, negatives, grouped):
    first, second = (draw_groups(random, count, grouped) for count in (positives, negatives))
    return np.arange(positives + negatives) < positives, np.append(first, positives + second)


def classification_statistics(truth, scores):
    label, prediction = torch.tensor(1 * truth), torch.tensor(1 * (scores > 0))
    table = {"label": label, "prediction": prediction, "score": torch.tensor(scores)}
    table |= {"classes": [2], "place": 1 * (label != prediction)}
    metrics = TopK([1], accuracy=True), BinaryAuc(), PrecisionRecall()
    return {
        name: found for metric in metrics for name, found in metric.with_intervals(table).items()
    }


def regression_statistics(truth, scores):
    table = {"label": torch.tensor(truth[:, None]), "scores": torch.tensor(scores[:, None])}
    return RegressionErrors().with_intervals(table)


def paired(before, after, names):
    places = np.arange(len(before[names[0]].counts))
    return {
        f"{name} difference": difference_of(after[name], before[name], places) for name in names
    }


def classification(random, positives, level, grouped, scale=1):
    truth, groups = two_classes(random, scale * positives, scale * NEGATIVES, grouped)
    means = {"low": (-1.3, 0.5), "middle": (0.0, -0.6), "high": (1.7, -2.6)}[level]
    signal, noise = np.where(truth, *means), noise_of(random, groups)
    first = classification_statistics(truth, signal + noise)
    better = signal + 0.4 * (truth - 0.5) + similar_noise(random, noise, groups)
    second = classification_statistics(truth, better)
    return first | paired(first, second, ["top1_acc", "auc"]), groups


def multi_label(random, positives, level, grouped, scale=1):
    count = scale * (positives + NEGATIVES)
    groups = draw_groups(random, count, grouped)
    # Each class's positives are a run of neighbours, and so mostly whole groups.
    starts = random.integers(count, size=CLASSES)
    truth = (np.arange(count)[:, None] - starts) % count < scale * positives
    signal = {"low": 0.3, "middle": 1.8, "high": 3.8}[level] * truth
    noise = noise_of(random, groups, CLASSES)
    first, second = (
        MultiLabelMap().with_intervals(
            {"label": torch.tensor(truth), "scores": torch.tensor(scores)}
        )
        for scores in (signal + noise, 1.2 * signal + similar_noise(random, noise, groups))
    )
    return first | paired(first, second, ["map"]), groups


def regression(random, positives, level, grouped, scale=1):
    """`positives` counts groups here. The errors have Laplace's heavy tails."""
    count = scale * positives
    groups = np.repeat(np.arange(count), random.integers(1, 5 if grouped else 2, count))
    truth, noise = noise_of(random, groups), noise_of(random, groups)
    slope, size = {"low": (0, 1), "middle": (0.6, 0.8), "high": (1, 0.2)}[level]
    size = size * np.sqrt(random.exponential(size=count))[groups]
    scores = slope * truth + size * noise
    better = slope * truth + 0.8 * size * similar_noise(random, noise, groups)
    first, second = (
        RegressionResults([], [], [], truth[:, None], values[:, None]).statistics()
        for values in (scores, better)
    )
    return regression_statistics(truth, scores) | paired(first, second, list(first)), groups


def localisation(random, positives, level, grouped, scale=1):
    """`positives` counts videos here. Each has one event, or 1 to 4 if they come in groups."""
    found, distance = {"low": (-0.5, 0), "middle": (0.8, 1.5), "high": (2, 4)}[level]
    truths, predictions = [], []
    for _ in range(min(scale * positives, 4000)):
        count, ease = random.integers(1, 5 if grouped else 2), random.normal()
        starts = 10.0 * np.arange(3 * count)  # Two false predictions for each event.
        noise, is_true = (ease + random.normal(size=3 * count)) / 2**0.5, starts < 10 * count
        rows = np.stack([starts, starts + 5, 0 * starts, distance * is_true + noise], 1)
        truths.append(torch.tensor(rows[is_true, :3]))
        predictions.append(torch.tensor(rows[~is_true | (noise > -found)]))
    table = {"truth": truths, "events": predictions}
    return SegmentMap(["event"], [0.5], 0).with_intervals(table), np.arange(len(truths))


def pooled_scores(random, features, targets, groups, new_features):
    """Cross-validate a linear model. Return the pooled scores, and those of new videos."""
    folds = np.unique(groups, return_inverse=True)[1] % FOLDS
    weights = []
    for fold in range(FOLDS):
        seen_targets = targets[folds != fold]
        direction = (seen_targets - seen_targets.mean()) @ features[folds != fold]
        weights.append(direction / max(np.linalg.norm(direction), 1e-9))
    weights = np.array(weights)
    new_folds = random.integers(FOLDS, size=len(new_features))
    return (features * weights[folds]).sum(1), (new_features * weights[new_folds]).sum(1)


def measure(kind, positives, level, grouped, tests):
    """Return each statistic's `Coverage`, over the tests in which it has an interval."""
    random = np.random.default_rng([positives, LEVELS.index(level), grouped])
    if kind in CROSS_VALIDATIONS:
        return _summarised([kind(random, positives, level, grouped) for _ in range(tests)])
    truths = _values(*kind(random, positives, level, grouped, scale=20_000 // positives))
    return _summarised([(*kind(random, positives, level, grouped), truths) for _ in range(tests)])


def crossval_classification(random, positives, level, grouped):
    """The truth is what the folds' models score on new videos, so each test has its own."""
    shift = np.eye(5)[0] * {"low": 0, "middle": 1.5, "high": 4}[level]
    truth, groups = two_classes(random, positives, NEGATIVES, grouped)
    new_truth = np.tile(truth, 40)
    features = np.outer(truth - 0.5, shift) + noise_of(random, groups, 5)
    new_features = np.outer(new_truth - 0.5, shift) + random.normal(size=(len(new_truth), 5))
    scores, new_scores = pooled_scores(random, features, 1.0 * truth, groups, new_features)
    truths = _values(classification_statistics(new_truth, new_scores), new_truth)
    return classification_statistics(truth, scores), groups, truths, CROSS_VALIDATION_VARIANCE


def crossval_regression(random, positives, level, grouped):
    slope = {"low": 0, "middle": 0.7, "high": 0.97}[level]
    groups = np.repeat(np.arange(positives), random.integers(1, 5 if grouped else 2, positives))
    old, new = noise_of(random, groups, 6), random.normal(size=(2000, 6))
    truth, new_truth = (slope * x[:, 0] + (1 - slope**2) ** 0.5 * x[:, 5] for x in (old, new))
    scores, new_scores = pooled_scores(random, old[:, :5], truth, groups, new[:, :5])
    truths = _values(regression_statistics(new_truth, new_scores), new_truth)
    return regression_statistics(truth, scores), groups, truths, CROSS_VALIDATION_VARIANCE


CROSS_VALIDATIONS = (crossval_classification, crossval_regression)
KINDS = (classification, multi_label, regression, localisation, *CROSS_VALIDATIONS)


def _values(statistics, videos):
    with np.errstate(invalid="ignore"):
        weights = np.ones((1, len(videos)))
        return {name: float(statistic(weights)[0]) for name, statistic in statistics.items()}


def _summarised(tests):
    rows = {}
    for statistics, groups, truths, *variance_factor in tests:
        estimates = _values(statistics, groups)
        for name, ends in intervals(statistics, groups, *variance_factor).items():
            rows.setdefault(name, []).append([*ends, estimates[name], truths[name]])
    result = {}
    for name, table in rows.items():
        low, high, estimate, truth = np.array(table).T
        spread = np.ptp(np.quantile(estimate - truth, [0.025, 0.975]))
        covered = np.mean((low <= truth) & (truth <= high))
        result[name] = Coverage(truth.mean(), covered, np.mean(high - low), spread)
    return result
