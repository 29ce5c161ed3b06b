import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from slowvid.meters.intervals import auc_of, average_precision_of, intervals, mean_of, spearman_of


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


@pytest.mark.parametrize(
    ("distance", "tests"),
    [
        (1.2, 60),
        pytest.param(1.2, 500, marks=pytest.mark.slow),
        pytest.param(2.4, 500, marks=pytest.mark.long),
    ],
)
def test_they_cover_the_truth_and_are_not_much_wider_than_need_be(distance, tests):
    """40 groups of 1 to 8 videos share a label, and half of their scores' variance."""
    random, found = np.random.default_rng(0), {"auc": [], "accuracy": []}
    truths = {"auc": stats.norm.cdf(distance / 2**0.5), "accuracy": stats.norm.cdf(distance / 2)}
    for _ in range(tests):
        groups = np.repeat(np.arange(40), random.integers(1, 9, 40))
        truth = groups % 2 == 1
        noise = random.normal(size=40)[groups] + random.normal(size=len(groups))
        scores = distance * (truth - 0.5) + noise / 2**0.5
        statistics = {
            "auc": auc_of(truth, scores),
            "accuracy": mean_of(1.0 * ((scores > 0) == truth)),
        }
        for name, ends in intervals(statistics, groups, dict.fromkeys(statistics, 1)).items():
            found[name].append([*ends, statistics[name](np.ones((1, len(groups))))[0]])
    for name, rows in found.items():
        low, high, estimate = np.array(rows).T
        covered = np.mean((low <= truths[name]) & (truths[name] <= high))
        width = np.mean(high - low) / (2 * 1.96 * estimate.std())
        print(
            f"{name} of {truths[name]:.3f}: covered {covered:.1%}, at {width:.2f} times the width"
        )
        assert covered >= (0.9 if tests == 500 else 0.85) and width < 1.25


def test_a_perfect_score_is_not_certain_and_few_groups_give_nothing():
    perfect = {"accuracy": mean_of(np.ones(20))}
    low, high = intervals(perfect, range(20), {"accuracy": 1})["accuracy"]
    assert (low, high) == pytest.approx(stats.binomtest(20, 20).proportion_ci())
    assert intervals(perfect, np.arange(20) % 4) == {}
