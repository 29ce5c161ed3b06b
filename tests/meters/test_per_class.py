import json

import numpy as np
import pytest
import torch
from sklearn import metrics as sk

from slowvid.meters import AveragePrecision, ClassAccuracy, ConfusionMatrix, PrecisionRecall
from slowvid.meters.meter import Meter
from slowvid.utils.errors import UserError
from slowvid.utils.types import Output


def measure(scores, labels):
    meter = Meter([ClassAccuracy(), PrecisionRecall(), AveragePrecision(), ConfusionMatrix()])
    for ids in torch.arange(len(labels)).split(7):
        meter.update(Output(values={"scores": scores[ids]}), {"label": labels[ids]}, ids.tolist())
    return json.loads(json.dumps(meter.epoch_fields(meter.close()), allow_nan=False))


def average_precision(is_positive, scores):
    return np.mean([is_positive[scores >= score].mean() for score in scores[is_positive]])


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize(("classes", "count"), [(2, 30), (3, 30), (12, 9), (40, 100)])
def test_metrics_are_scikit_learns(classes, count):
    torch.manual_seed(classes)
    labels = torch.randint(classes, (count,))
    scores = (torch.rand(count, classes) + 0.3 * torch.eye(classes)[labels]).round(decimals=1)
    fields = measure(scores, labels)
    pair, every = (labels.numpy(), scores.argmax(1).numpy()), list(range(classes))

    assert fields["confusion_matrix"] == sk.confusion_matrix(*pair, labels=every).tolist()
    assert fields["mean_class_acc"] == pytest.approx(100 * sk.balanced_accuracy_score(*pair))
    average = "binary" if classes == 2 else "macro"
    overall = sk.precision_recall_fscore_support(*pair, average=average, zero_division=0)
    by_class = sk.precision_recall_fscore_support(*pair, labels=every, zero_division=np.nan)
    for name, value, values in zip(("precision", "recall", "f1"), overall, by_class, strict=False):
        assert fields[name] == pytest.approx(value)
        np.testing.assert_allclose(np.array(fields[f"class_{name}"], float), values)
    np.testing.assert_allclose(np.array(fields["class_acc"], float), 100 * by_class[1])

    aps = {c: average_precision(pair[0] == c, scores[:, c].numpy()) for c in set(pair[0])}
    assert fields["class_ap"] == pytest.approx([aps.get(c) for c in every])
    assert fields["ap"] == pytest.approx(aps[1] if classes == 2 else np.mean([*aps.values()]))


def test_a_million_classes_need_no_matrix():
    scores, meter = torch.eye(2, 10**6), Meter([ClassAccuracy(), PrecisionRecall()])
    meter.update(Output(values={"scores": scores}), {"label": torch.tensor([0, 0])}, [0, 1])
    fields = meter.epoch_fields(meter.close())
    assert (fields["mean_class_acc"], fields["class_precision"][:3]) == (50, [1, 0, None])


def test_undefined_values_are_null():
    fields = measure(torch.tensor([[0.9, 0.1]]), torch.tensor([0]))
    assert (fields["class_acc"], fields["ap"], fields["f1"]) == ([100, None], None, 0)
    assert measure(torch.full((2, 3), torch.nan), torch.tensor([0, 1]))["ap"] is None


def test_several_labels_to_a_sample_are_refused():
    with pytest.raises(UserError, match="ClassAccuracy is for tasks that give each sample one"):
        measure(torch.rand(3, 3), torch.eye(3))
