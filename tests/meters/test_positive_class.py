import pytest
from sklearn import metrics as sk

from slowvid.engine.log_records import result_summary
from slowvid.meters.positive import positive_label
from slowvid.tasks import build_task
from slowvid.utils.errors import UserError
from tests.engine.runs import TOY, table
from tests.support import make_config, records, run_here

METRICS = ("METRICS", ["slowvid.meters.PrecisionRecall", "slowvid.meters.AveragePrecision"])
HALF_TRAINED = ("SOLVER.MAX_EPOCH", 1, "SOLVER.BASE_LR", 0.003, "TOY.TEST", 41)


@pytest.mark.parametrize(("named", "label"), [("", 1), ("below", 0), (0, 0)])
def test_scores_are_those_of_the_class_that_the_record_names(tmp_path, named, label):
    run_here(TOY, tmp_path, *METRICS, *HALF_TRAINED, "MODEL.POSITIVE_CLASS", named)
    for kind in ("train_epoch", "val_epoch", "test_final"):
        assert records(tmp_path, kind)[0]["positive_class"] == ("below", "above")[label]
    tested, rows = records(tmp_path, "test_final")[0], table(tmp_path / "test_predictions.csv")
    truth, said = ([int(row[key]) == label for row in rows] for key in ("label", "prediction"))
    scores = [float(row[f"score_{label}"]) for row in rows]
    expected = {
        "precision": sk.precision_score(truth, said),
        "recall": sk.recall_score(truth, said),
        "f1": sk.f1_score(truth, said),
        "ap": sk.average_precision_score(truth, scores),
        "auc": sk.roc_auc_score(truth, scores),
    }
    assert {name: tested[name] for name in expected} == pytest.approx(expected)
    assert tested["recall"] != tested["class_recall"][1 - label]


def test_a_name_goes_before_a_number():
    assert [positive_label(named, ["1", "2"]) for named in ("1", "2", "0")] == [0, 1, 0]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["abov"], "the classes are below and above. Did you mean above"),
        ([2], "is '2', but the classes are"),
        ([0, "MODEL.CLASS_NAMES", [0, 1, 2]], "two classes, but there are 3"),
    ],
)
def test_a_class_that_cannot_be_positive_stops_the_run_at_once(tmp_path, keys, message):
    with pytest.raises(UserError, match=message):
        run_here(TOY, tmp_path, "MODEL.POSITIVE_CLASS", *keys)
    assert not list(tmp_path.glob("checkpoints/*"))


def test_a_task_without_a_positive_class_refuses_the_key():
    keys = ("DATA.MULTI_LABEL", True, "MODEL.HEAD_ACT", "sigmoid", "MODEL.LOSS_FUNC", "bce")
    with pytest.raises(UserError, match="No metric of the task MultiLabel reads"):
        build_task(make_config(*keys, "MODEL.NUM_CLASSES", 2, "MODEL.POSITIVE_CLASS", 0))


def test_the_result_gives_both_classes_by_name():
    fields = {"loss": 0.5, "positive_class": "noFight", "precision": 0.0, "recall": 0.0}
    fields |= {"class_precision": [0.25, None], "class_recall": [1.0, 0.0], "num_videos": 4}
    assert result_summary({**fields, "dt": 0.1}, ["fight", "noFight"]) == (
        "loss 0.5000; fight: precision 0.2500, recall 1.0000; "
        "noFight (positive): precision undefined, recall 0.0000"
    )
    del fields["positive_class"]
    assert result_summary(fields, "abc") == "loss 0.5000, precision 0.0000, recall 0.0000"
