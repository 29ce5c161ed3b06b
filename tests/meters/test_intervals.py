import collections
import itertools

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from slowvid.meters.intervals import intervals
from slowvid.meters.statistics import (
    accuracy_of,
    auc_of,
    average_precision_of,
    ratio_of,
    spearman_of,
)
from tests.meters import coverage


@pytest.mark.parametrize("seed", range(5))
def test_a_weight_is_a_repeated_sample(seed):
    random = np.random.default_rng(seed)
    truth, weights = random.random(60) < 0.4, random.integers(0, 4, 60)
    scores, other = (truth + random.normal(size=(2, 60))).round(1)  # With ties.
    drawn = np.repeat(np.arange(60), weights)
    for ours, theirs in [
        (auc_of(truth, scores), metrics.roc_auc_score(truth[drawn], scores[drawn])),
        (
            average_precision_of(truth, scores),
            metrics.average_precision_score(truth[drawn], scores[drawn]),
        ),
        (spearman_of(scores, other), stats.spearmanr(scores[drawn], other[drawn]).statistic),
    ]:
        assert ours(weights[None].astype(float))[0] == pytest.approx(theirs)


def ends_of(score, groups):
    return intervals({"score": score}, groups).get("score")


@pytest.mark.parametrize(("found", "positives"), [(0, 3), (5, 5), (3, 5), (9, 10), (50, 100)])
def test_recall_gets_the_exact_binomial_interval_of_its_positives(found, positives):
    videos = np.arange(positives + 100)
    recall = ratio_of(1.0 * (videos < found), 1.0 * (videos < positives))
    exact = stats.binomtest(found, positives).proportion_ci()
    assert ends_of(recall, videos) == pytest.approx(exact, abs=0.035)


def test_an_f1_of_zero_leaves_room_for_the_hits_that_recall_does():
    present, predicted = np.arange(105) < 5, np.arange(105) >= 55
    f1 = ratio_of(1.0 * (present & predicted), (1.0 * present + predicted) / 2)
    assert ends_of(f1, range(105))[1] > 2 * 2.5 / (5 + 50 + 2.5)  # With a recall of a half.


def test_positives_of_one_group_count_as_one():
    videos = np.arange(105)
    recall = ratio_of(1.0 * (videos < 5), 1.0 * (videos < 5))
    assert ends_of(recall, videos.clip(min=4)) == pytest.approx((0.025, 1), abs=0.01)


def test_few_groups_and_undefined_scores_get_no_interval():
    assert ends_of(accuracy_of(np.ones(20)), np.arange(20) % 4) is None
    assert ends_of(ratio_of(np.zeros(20), np.zeros(20)), range(20)) is None
    assert ends_of(auc_of(np.zeros(20, bool), np.arange(20)), range(20)) is None


def test_a_users_plain_function_gets_about_students_interval_and_never_a_point():
    def mean(values):
        return lambda weights: weights @ values / weights.sum(1)

    values = np.random.default_rng(0).normal(size=30)
    students = stats.ttest_1samp(values, 0).confidence_interval()
    assert ends_of(mean(values), range(30)) == pytest.approx(students, abs=0.04)
    assert ends_of(mean(np.zeros(30)), range(30)) is None


@pytest.fixture
def _fewest_draws(monkeypatch):
    """As for a large test. It is the least exact case, and the quickest."""
    monkeypatch.setattr("slowvid.meters.intervals._MAX_DRAWS", 400)


@pytest.mark.usefixtures("_fewest_draws")
@pytest.mark.parametrize(
    ("kind", "positives", "level", "grouped"),
    [
        (coverage.classification, 5, "high", False),
        (coverage.classification, 10, "low", True),
        (coverage.classification, 100, "middle", False),
        (coverage.multi_label, 5, "low", False),
        (coverage.regression, 5, "middle", False),
        (coverage.crossval_classification, 10, "low", False),
    ],
)
def test_a_sample_of_the_simulations(kind, positives, level, grouped):
    for name, found in coverage.measure(kind, positives, level, grouped, tests=50).items():
        assert found.covered >= 0.9, name
        assert positives < 100 or found.width < 1.6 * found.spread, name


@pytest.mark.long
@pytest.mark.usefixtures("_fewest_draws")
@pytest.mark.parametrize("kind", coverage.KINDS)
def test_every_interval_covers_the_truth_and_is_not_uselessly_wide(kind):
    """For each score and size, it prints the worst coverage and the width at the middle level."""
    results = collections.defaultdict(dict)
    for positives, *case in itertools.product((5, 10, 100), coverage.LEVELS, (False, True)):
        for name, found in coverage.measure(kind, positives, *case, tests=200).items():
            results[name, positives][tuple(case)] = found
    failures = []
    for (name, positives), by_case in sorted(results.items()):
        worst_case, worst = min(by_case.items(), key=lambda item: item[1].covered)
        middle = (by_case["middle", grouped] for grouped in (False, True))
        width = max(found.width / found.spread for found in middle)
        print(f"{kind.__name__} {name} {positives}: {worst.covered:.1%} {worst_case}, {width:.1f}x")
        if worst.covered < 0.9 or width > (2.5 if positives == 100 else 4):
            failures.append((name, positives))
    assert not failures
