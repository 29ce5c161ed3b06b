import csv
import json
from types import SimpleNamespace

import pytest
import torch
from sklearn.metrics import average_precision_score

from slowvid.config import load_config
from slowvid.datasets import SampleKey, build_dataset
from slowvid.tasks import build_task
from slowvid.utils.errors import UserError
from tests.meters.reference_map import slow_map
from tests.support import ROOT, Ranks, records, run_here

DETECTION = ROOT / "tests/tasks/tiny_detection.yaml"
MULTI_LABEL = ROOT / "tests/tasks/tiny_multilabel.yaml"


def rows(path, reader=csv.reader):
    with open(path, newline="") as file:
        return list(reader(file))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detection")
    pictures = ("TRAIN.VISUAL_PERIOD", 6, "VAL.NUM_VISUALS", 1)
    run_here(DETECTION, folder, "SOLVER.MAX_EPOCH", 1, "TENSORBOARD.ENABLE", False, *pictures)
    return folder


def parts(folder, split):
    cfg = load_config(DETECTION, ["OUTPUT_DIR", folder, "MODEL.NUM_CLASSES", 4])
    task, dataset = build_task(cfg), build_dataset(cfg, split)
    torch.manual_seed(0)
    samples = [{**dataset[SampleKey(index)], "index": index} for index in range(12)]
    return task, task.build_nets(), dataset.collate, samples


def test_the_detection_file_gives_the_logged_map(trained):
    def box(row):
        return (row[0], int(row[1])), list(map(float, row[2:6])), int(row[6])

    detections = [(*box(row), float(row[7])) for row in rows(trained / "detections_latest.csv")]
    truths = [box(row) for row in rows(trained / "stripe_boxes_37_13/val_boxes.csv") if row[6]]
    (final,) = records(trained, "test_final")
    assert final["map"] == pytest.approx(slow_map(detections, truths))
    assert "This test reads the data set's validation files" in (trained / "stdout.log").read_text()
    precisions = [
        float(row["ap"]) for row in rows(trained / "detections_latest_ap.csv", csv.DictReader)
    ]
    assert final["map"] == pytest.approx(sum(precisions) / 4)
    table = rows(trained / "test_predictions.csv", csv.DictReader)
    assert len(table) == final["num_videos"] == 13
    assert 4 * sum(int(row["num_boxes"]) for row in table) == len(detections)
    assert list(trained.glob("visuals/*.png")) and list(trained.glob("val_visuals/*/*.png"))


def test_a_score_does_not_depend_on_the_rest_of_its_batch(trained):
    task, nets, collate, samples = parts(trained, "test")
    nets["model"].eval()
    torch.nn.init.normal_(nets["model"].head.projection.weight, std=0.1)
    samples[1] |= {name: samples[1][name][:0] for name in ("frames", "boxes", "labels")}
    assert len({sample["frames"].shape for sample in samples}) == 4
    with torch.no_grad():
        whole = task.eval_step(nets, collate(samples))
        alone = [task.eval_step(nets, collate([sample])) for sample in samples]
    torch.testing.assert_close(
        whole.values["scores"], torch.cat([o.values["scores"] for o in alone])
    )
    torch.testing.assert_close(whole.scalars["loss"], sum(o.scalars["loss"] for o in alone) / 12)


def test_the_loss_is_the_mean_over_boxes_and_finite_under_autocast(trained):
    task, nets, collate, samples = parts(trained, "train")
    batch = collate(samples)
    batch["mean_boxes"] = len(batch["boxes"]) / 12
    step = SimpleNamespace(backward=lambda loss: None)
    out = task.train_step(nets, batch, step)
    expected = torch.nn.functional.binary_cross_entropy(
        out.values["scores"], batch["labels"].float()
    )
    torch.testing.assert_close(out.scalars["loss"], expected)
    torch.nn.init.constant_(nets["model"].head.projection.bias, 1000)
    with torch.autocast("cpu"):
        assert 100 < task.train_step(nets, collate(samples[:2]), step).scalars["loss"] < 10_000
        nets["model"].eval()
        assert task.eval_step(nets, collate(samples[:2])).scalars["loss"].isfinite()


@pytest.mark.slow
def test_unequal_numbers_of_boxes_train_alike_on_any_number_of_ranks(trained, tmp_path):
    keys = ("DATA.PATH_TO_DATA_DIR", trained, "SOLVER.MAX_EPOCH", 1, "TRAIN.MAX_SAMPLES", 18)
    keys += ("MODEL.FROZEN_BN", True, "MODEL.DROPOUT_RATE", 0, "SOLVER.OPTIMIZING_METHOD", "sgd")
    keys += ("TENSORBOARD.ENABLE", False, "LOG_MODEL_INFO", False)
    run_here(DETECTION, tmp_path / "one", *keys)
    keys += ("NUM_PROCS", 3, "SOLVER.ACCUM_STEPS", 2)
    Ranks(DETECTION, tmp_path / "three", *keys, count=3).succeed()
    for kind, field in (("train_epoch", "grad_norm"), ("val_epoch", "loss"), ("test_final", "map")):
        one, three = (records(tmp_path / name, kind)[0] for name in ("one", "three"))
        assert (three["loss"], three[field]) == pytest.approx((one["loss"], one[field]), rel=1e-4)


def test_multi_label_predictions_give_the_logged_map(tmp_path):
    keys = ("MOVING_STRIPES.NUM_TRAIN", 12, "SOLVER.MAX_EPOCH", 1, "TENSORBOARD.ENABLE", False)
    run_here(MULTI_LABEL, tmp_path, *keys)
    table = rows(tmp_path / "test_predictions.csv", csv.DictReader)
    labels = [json.loads(row["labels"]) for row in table]
    precisions = [
        average_precision_score(
            [c in own for own in labels], [float(r[f"score_{c}"]) for r in table]
        )
        for c in set().union(*labels)
    ]
    assert len(table) == 7
    assert records(tmp_path, "test_final")[0]["map"] == pytest.approx(
        sum(precisions) / len(precisions)
    )


@pytest.mark.parametrize("config", [DETECTION, MULTI_LABEL])
@pytest.mark.parametrize(
    "keys", [("MODEL.LOSS_FUNC", "soft_cross_entropy"), ("MODEL.HEAD_ACT", "softmax")]
)
def test_single_label_settings_are_refused(config, keys, tmp_path):
    with pytest.raises(UserError, match=keys[0]):
        run_here(config, tmp_path, "MOVING_STRIPES.NUM_TRAIN", 12, *keys)


def test_mixup_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"MIXUP\.ENABLE has no effect in .* Detection"):
        run_here(DETECTION, tmp_path, "MIXUP.ENABLE", True)
