import itertools
import json

import numpy as np
import pytest
from scipy import stats
from sklearn import dummy, metrics

from slowvid.results.summary import RunSummary, summarise_run
from tests.results.support import classes_table, epochs, write_run


def headlines_of(folder, table, **parts):
    [evaluation] = summarise_run(write_run(folder, table, **parts)).evaluations
    return evaluation.headlines


def test_the_headlines_of_a_classifier(tmp_path):
    table = classes_table([[50, 5, 5], [10, 20, 0], [2, 3, 5]])
    accuracy, balanced = headlines_of(tmp_path, table, test={"top5_acc": 100.0})
    assert (accuracy.name, accuracy.value_text) == ("Accuracy", "75.0%")
    assert accuracy.baselines_text == "chance 33.3%, majority class 60.0%"
    exact = stats.binomtest(75, 100).proportion_ci()
    np.testing.assert_allclose(accuracy.interval, 100 * np.array(exact), atol=2)
    expected = metrics.balanced_accuracy_score(table["label"], table["prediction"])
    assert balanced.value == pytest.approx(100 * expected)


def test_a_recorded_interval_is_the_one_that_is_shown(tmp_path):
    recorded = {"top1_acc": 90.0, "top1_acc_low": 61.0, "top1_acc_high": 99.0}
    accuracy, *_ = headlines_of(tmp_path, classes_table([[9, 1], [1, 9]]), test=recorded)
    assert accuracy.interval_text == "61.0% to 99.0%"


def test_the_f1_of_a_named_positive_class(tmp_path):
    table, options = classes_table([[8, 2], [6, 84]]), {"MODEL.CLASS_NAMES": ["fight", "calm"]}
    assert headlines_of(tmp_path, table, options=options)[2].name == "Balanced accuracy"
    _, auc, f1 = headlines_of(tmp_path, table, options=options | {"MODEL.POSITIVE_CLASS": "fight"})
    is_fight = np.array(table["label"]) == 0
    assert auc.value == pytest.approx(metrics.roc_auc_score(is_fight, table["score_0"]))
    assert f1.value == pytest.approx(metrics.f1_score(is_fight, np.array(table["prediction"]) == 0))
    assert f1.baselines["always fight"] == pytest.approx(metrics.f1_score(is_fight, [True] * 100))


def test_top5_needs_many_classes(tmp_path):
    table = classes_table(2 * np.eye(20, dtype=int))
    top5 = headlines_of(tmp_path, table, test={"top5_acc": 100.0})[2]
    assert (top5.name, top5.baselines["chance"]) == ("Top-5 accuracy", 25)


def test_a_regression_is_compared_with_the_best_constants(tmp_path):
    labels = np.arange(20.0) ** 2
    mae, rmse, _ = headlines_of(tmp_path, {"label_0": labels, "score_0": labels + 3})
    median, mean = (
        dummy.DummyRegressor(strategy=name).fit(labels, labels).predict(labels)
        for name in ("median", "mean")
    )
    assert (mae.value_text, rmse.value_text) == ("3.00", "3.00")
    assert mae.best_baseline == pytest.approx(metrics.mean_absolute_error(labels, median))
    assert rmse.baselines["always the mean"] == pytest.approx(
        metrics.root_mean_squared_error(labels, mean)
    )


def test_the_chance_map_is_the_mean_over_all_rankings(tmp_path):
    table = {"labels": ["[0]"] * 2 + ["[]"] * 2, "predictions": ["[]"] * 4, "score_0": [0.1] * 4}
    rankings = itertools.permutations(range(4))
    expected = np.mean([metrics.average_precision_score([1, 1, 0, 0], order) for order in rankings])
    assert headlines_of(tmp_path, table)[0].baselines["chance"] == pytest.approx(expected)


def test_a_run_without_a_test_or_a_table(tmp_path):
    assert summarise_run(str(tmp_path)) == RunSummary()
    write_run(tmp_path, {"label": [0], "prediction": ["?"], "score_0": [1]}, test={"auc": 0.9})
    assert summarise_run(str(tmp_path)).evaluations[0].headlines[0].value_text == "0.900"
    (tmp_path / "metrics.jsonl").write_text("\n".join(map(json.dumps, epochs([50], [40]))))
    [evaluation] = summarise_run(str(tmp_path)).evaluations
    assert evaluation.title == "Validation at step 10"
    assert evaluation.headlines[0].value_text == "60.0%"
