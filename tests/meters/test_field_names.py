"""A user's metric cannot overwrite another field of a log record."""

import pytest
import torch

from slowvid.meters import AveragePrecision, Metric, PrecisionRecall, TopK
from slowvid.meters.fields import ENGINE_FIELDS
from slowvid.meters.meter import Meter
from slowvid.utils.errors import UserError
from slowvid.utils.types import Output
from tests.engine.job.support import CONFIG, run, write_videos
from tests.engine.runs import TOY
from tests.support import records, run_here


class Named(Metric):
    name = "precision"

    def rows(self, out, batch):
        return {"label": batch["label"]}

    def compute(self, table):
        return {self.name: 0.5}


def fields_of(*metrics):
    meter, scores = Meter(metrics), torch.tensor([[0.9, 0.1], [0.2, 0.8]])
    out = Output({"loss": torch.tensor(1.0)}, {"scores": scores})
    meter.update(out, {"label": torch.tensor([0, 1])}, [0, 1])
    return meter.epoch_fields(meter.close())


@pytest.mark.parametrize(
    ("name", "owner"),
    [
        *((name, "slowvid itself") for name in ("_type", "epoch", "lr", "num_videos")),
        ("loss", "the task's step"),
        *((name, "TopK") for name in ("top1_err", "min_top1_err", "top1_acc_low")),
    ],
)
def test_a_name_that_is_taken_is_an_error_that_names_both(name, owner):
    metric = Named()
    metric.name = name
    with pytest.raises(UserError, match=rf"'{name}' is written both by .*\.Named and by .*{owner}"):
        fields_of(TopK([1], accuracy=True), metric)


def test_built_in_metrics_may_repeat_each_other():
    assert fields_of(PrecisionRecall(), PrecisionRecall(), AveragePrecision())["recall"] == 1


def test_a_name_that_only_the_test_takes_is_refused_before_training_ends(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "c.yaml").write_text(CONFIG)
    write_videos("videos")
    with pytest.raises(SystemExit, match=r"'precision' .*\.Named .*\.PrecisionRecall"):
        run("out", "METRICS", f"[{__name__}.Named]")
    assert not list(tmp_path.glob("out/checkpoints/*00002*"))


class WithColumn(Named):
    name = "mine"

    def columns(self, table):
        return {"video": table["label"].tolist()}


def test_a_metric_cannot_overwrite_a_column_of_the_predictions(tmp_path):
    with pytest.raises(UserError, match=r"column 'video' .*\.WithColumn and by slowvid itself"):
        run_here(TOY, tmp_path, "SOLVER.MAX_EPOCH", 1, "METRICS", [f"{__name__}.WithColumn"])


def test_every_field_that_the_engine_adds_is_reserved(tmp_path):
    run_here(TOY, tmp_path, "SOLVER.MAX_EPOCH", 1)
    names = {name for record in records(tmp_path) for name in record}
    of_metrics = ("loss", "grad_norm", "top", "min_top", "auc", "class_", "positive_class")
    of_metrics += ("precision", "recall", "f1", "confusion_matrix")
    assert {name for name in names if not name.startswith(of_metrics)} <= ENGINE_FIELDS
