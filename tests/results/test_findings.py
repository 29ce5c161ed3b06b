"""Each sentence has a run that triggers it, and a similar run that does not."""

import numpy as np
import pytest

from slowvid.datasets.catalog.shared_groups import LEAKAGE_NOTE
from slowvid.results.summary import summarise_run
from tests.results.support import OWN_VIDEOS, classes_table, epochs, events_table, write_run

GOOD = classes_table([[27, 2, 1], [2, 27, 1], [1, 2, 27]])
PERFECT = classes_table(30 * np.eye(3, dtype=int))
NAMES = {"MODEL.CLASS_NAMES": ["walk", "run", "jump"]}
CLASSIFIER = {"predicts": "scores", "target_kind": "one label"}


@pytest.fixture
def said(tmp_path):
    """Return a function that writes a run, and returns its sentences of one kind."""

    def sentences(kind, table=GOOD, **parts):
        findings = summarise_run(write_run(tmp_path, table, **parts)).findings
        return " ".join(str(finding) for finding in findings if finding.kind == kind)

    return sentences


def test_no_problem(said):
    assert "better than guessing" in said("no problem")
    assert not said("no problem", classes_table([[10, 10, 10]] * 3))


def test_near_chance(said):
    guessing = classes_table([[11, 10, 9], [9, 12, 9], [10, 10, 10]])
    text = said("near chance", guessing, earlier=epochs([70, 65, 64], [70, 66, 65]))
    assert "near chance. Balanced accuracy is 36.7%, and ignoring the videos scores 33.3%" in text
    assert "train for longer" in text and "answers" not in text
    assert "will not help" in said("near chance", guessing, earlier=epochs([9, 5, 0], [66] * 3))
    assert not said("near chance")


def test_a_high_accuracy_from_always_answering_the_majority_is_near_chance(said):
    text = said("near chance", classes_table([[90, 0, 0], [5, 0, 0], [5, 0, 0]]), options=NAMES)
    assert 'It answers "walk" for 100 of the 100 videos.' in text
    assert not said("near chance", classes_table([[90, 0, 0], [0, 5, 0], [0, 0, 5]]))


def test_worse_than_guessing(said):
    assert "worse than guessing" in said("near chance", classes_table([[3, 27], [27, 3]]))
    assert "worse" not in said("near chance", classes_table([[14, 16], [16, 14]]))


def test_neither_a_tiny_test_nor_many_classes_make_a_model_near_chance(said):
    assert not said("near chance", classes_table([[3, 0], [0, 3]]))
    eight_percent = 2 * np.eye(50, dtype=int) + 23 * np.roll(np.eye(50, dtype=int), 1, axis=1)
    assert not said("near chance", classes_table(eight_percent))


def test_near_chance_in_other_tasks(said):
    labels = np.arange(60.0)
    text = said("near chance", {"label_0": labels, "score_0": 29.5 + labels % 2})
    assert "Mean absolute error is 15.0" in text
    assert not said("near chance", {"label_0": labels, "score_0": labels + 1})

    truth = [[10, 20, "a"]]
    assert said("near chance", events_table(truth, [[50, 60, "a", 0.9]]))
    assert not said("near chance", events_table(truth, [[11, 20, "a", 0.9]]))

    heads = classes_table([[30, 0], [0, 30]], "verb_") | classes_table([[15, 15]] * 2, "noun_")
    names = {"MODEL.CLASS_NAMES": ["verb=a", "verb=b", "noun=c", "noun=d"]}
    text = said("near chance", heads, test={"target_kind": "one label per head"}, options=names)
    assert "Accuracy of noun is 50.0%" in text and "verb" not in text


def test_overfitted_by_accuracy(said):
    text = said("overfitted", earlier=epochs([40, 10, 1], [45, 35, 35]))
    assert "99.0% on the training videos, but 65.0% on the validation videos" in text
    assert not said("overfitted", earlier=epochs([40, 10, 1], [45, 20, 10]))
    # The tested checkpoint is that of the first epoch.
    assert not said("overfitted", earlier=epochs([40, 10, 1], [45, 50, 55]), test={"step": 10})


def test_overfitted_by_loss(said):
    rising = epochs([1, 0.4, 0.1], [0.9, 0.5, 0.8], "loss")
    text = said("overfitted", earlier=rising)
    assert "loss is 0.1 on the training videos, but 0.8" in text
    assert "rose from 0.5 at step 20 to 0.8 at step 30" in text and "TRAIN.BEST_METRIC" in text
    assert "BEST_METRIC" not in said(
        "overfitted", earlier=rising, options={"TRAIN.BEST_METRIC": "auc"}
    )
    assert not said("overfitted", earlier=epochs([1, 0.1, 0.01], [0.9, 0.02, 0.05], "loss"))


def test_a_run_without_validation_is_compared_with_its_test(said):
    training = epochs([40, 10, 0], [0] * 3)[::2]
    assert "on the test videos" in said("overfitted", earlier=training, test={"top1_err": 40})
    assert not said("overfitted", earlier=training, test={"top1_err": 10})


def test_small_test(said):
    six = classes_table([[3, 0], [0, 3]])
    assert "only 6 videos. Test on more" in said("small test", six)
    assert "slowvid crossval" in said("small test", six, test=CLASSIFIER, options=OWN_VIDEOS)
    pooled = CLASSIFIER | {"num_folds": 3}
    assert "crossval" not in said("small test", six, test=pooled, options=OWN_VIDEOS)
    assert "90 videos come from only 4 groups" in said("small test", test={"num_groups": 4})
    rare = classes_table([[40, 0, 0], [0, 40, 0], [0, 0, 2]])
    assert 'too small to judge "jump"' in said("small test", rare, options=NAMES)
    assert not said("small test", test={"num_groups": 50})


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({"test": {"num_chose_weights": 7, "num_in_validation": 9}}, "7 of the test videos also"),
        ({"test": {"num_chose_thresholds": 7}}, "chose the threshold"),
        ({"test": {"num_in_validation": 7}}, "are also validation videos"),
        ({"test": {"reads_validation_files": True}}, "validation files"),
        ({"options": {"DATA.ALLOW_OVERLAP": True}}, "DATA.ALLOW_OVERLAP"),
        ({"log": f"[01/02 10:00:00][WARNING] Shared. {LEAKAGE_NOTE}\n"}, "splits share groups"),
        (
            {"test": {"lookalike_check": {"metric": "AUC", "by_video": 0.92, "by_cluster": 0.52}}},
            "AUC falls from 92% to 52%",
        ),
    ],
)
def test_possible_leak(said, parts, words):
    assert words in said("possible leak", **parts)
    assert not said("possible leak")


def test_a_perfect_score_is_suspicious_only_without_groups(said):
    by_video, by_group = {"kept_apart": "videos"}, {"kept_apart": "listed groups"}
    assert "nearly perfect" in said("possible leak", PERFECT, test=by_video, options=OWN_VIDEOS)
    assert not said("possible leak", PERFECT, test=by_group, options=OWN_VIDEOS)
    assert not said("possible leak", GOOD, test=by_video, options=OWN_VIDEOS)


def test_weak_class(said):
    text = said("weak class", classes_table([[29, 1, 0], [12, 15, 3], [0, 1, 29]]), options=NAMES)
    assert '"run": the model misses 15 of its 30 videos, and takes 12 of those for "walk".' in text
    assert "THRESHOLD_BY" not in text
    assert "THRESHOLD_BY" in said("weak class", classes_table([[30, 0], [10, 20]]))
    assert not said("weak class")
    assert not said("weak class", classes_table([[30, 0, 0]] * 3))  # It is near chance.


def test_weak_class_of_several_labels(said):
    labels = ["[0]"] * 30 + ["[0, 1]"] * 30
    table = {"labels": labels, "score_0": [0.9] * 60, "score_1": [0.1] * 30 + [0.4] * 30}
    text = said("weak class", table | {"predictions": ["[0]"] * 60})
    assert '"1": the model misses 30 of its 30 videos.' in text
    assert not said("weak class", table | {"predictions": labels})


def test_weak_class_of_events(said):
    truth = [[10, 20, "sit"], [40, 50, "fall"]]
    text = said("weak class", events_table(truth, [[10, 20, "sit", 1], [40, 50, "sit", 1]]))
    assert '"fall": the model misses 50 of its 50 events, and takes those for "sit".' in text
    assert not said("weak class", events_table(truth, [[*event, 1] for event in truth]))


@pytest.mark.parametrize(("folder", "name"), [("final", "the final model"), ("fold_3", "fold 3")])
def test_a_look_alike_warning_of_any_run_of_a_cross_validation(said, tmp_path, folder, name):
    check = {"_type": "lookalike_check", "step": 30, "metric": "AUC", "by_video": 0.92}
    pooled = {"num_folds": 3}
    write_run(tmp_path / folder, GOOD, earlier=[check | {"by_cluster": 0.9}])
    assert said("no problem", test=pooled)
    write_run(tmp_path / folder, GOOD, earlier=[check | {"by_cluster": 0.52}])
    assert not said("no problem", test=pooled)
    assert f"training set of {name}, AUC falls from 92%" in said("possible leak", test=pooled)
