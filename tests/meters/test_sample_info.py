"""Metrics know which video each sample is, and can be broken down by a column of the list."""

import csv
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, balanced_accuracy_score, roc_auc_score

from slowvid.meters import Metric
from slowvid.meters.meter import Meter
from slowvid.utils.errors import UserError
from tests.docs.pages import example
from tests.engine.job.support import CONFIG, TEST_ONLY, run, slowvid, write_videos
from tests.engine.runs import table
from tests.support import Ranks, records, run_here

# One camera's name looks like a formula, which tables escape.
CAMERAS = ["door", "-1 hall, west", "roof"]
BY_CAMERA = ("METRICS_BY", "[Camera]", "METRICS", "[slowvid.meters.ClassAccuracy]")


class Witness(Metric):
    def rows(self, out, batch):
        return {"info": batch["sample_info"], "label": batch["label"]}

    def compute(self, table):
        pairs = zip(table["info"], table["label"].tolist(), strict=True)
        return {"seen": [{**info, "label": label} for info, label in pairs]}


class EvaluationOnly(Metric):
    splits = ("val", "test")

    def rows(self, out, batch):
        assert batch["sample_info"][0]["split"] != "train"
        return {"label": batch["label"]}

    def compute(self, table):
        return {"count": len(table["label"])}


@pytest.fixture(scope="module")
def listed(tmp_path_factory):
    """A config, and the rows of its one list. Some labels are wrong, to vary the scores."""
    folder = tmp_path_factory.mktemp("listed")
    write_videos(folder / "videos", range(15))
    rows = []
    for colour, other in (("blue", "red"), ("red", "blue")):
        for number in range(15):
            split = "train" if number < 4 else "val" if number < 6 else "test"
            is_wrong = split == "test" and (number + len(colour)) % 4 == 0
            rows.append(
                {
                    "file": f"{colour}/{number:02d}.mp4",
                    "label": other if is_wrong else colour,
                    "start": 0.03,
                    "end": "end",
                    "split": split,
                    "group": f"person{number}",
                    "Camera": CAMERAS[number % 3],
                    "id": f"{colour}{number}",  # Without `file`, this would be the path column.
                }
            )
    with open(folder / "videos/train.csv", "w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    config = CONFIG.replace("DIR: videos", f"DIR: {folder / 'videos'}")
    config += "BN: {USE_PRECISE_STATS: True}\n"  # Otherwise one step predicts one class.
    (folder / "c.yaml").write_text(config.replace("MAX_EPOCH: 2", "MAX_EPOCH: 1"))
    return folder / "c.yaml", rows


def assert_equals_sklearn(folder, rows):
    camera_of = {row["file"]: row["Camera"] for row in rows}
    predictions = table(Path(folder, "test_predictions.csv"))
    assert {row["prediction"] for row in predictions} == {"0", "1"}
    by_camera = records(folder, "test_final")[-1]["metrics_by"]["camera"]
    assert by_camera.keys() == set(CAMERAS)
    for camera, fields in by_camera.items():
        own = [row for row in predictions if camera_of[row["video"].split()[0]] == camera]
        truth, predicted = ([int(row[name]) for row in own] for name in ("label", "prediction"))
        assert fields["num_videos"] == len(own)
        assert fields["top1_acc"] == pytest.approx(100 * accuracy_score(truth, predicted))
        balanced = 100 * balanced_accuracy_score(truth, predicted)
        assert fields["mean_class_acc"] == pytest.approx(balanced)
        scores = [float(row["score_1"]) for row in own]
        assert fields["auc"] == pytest.approx(roc_auc_score(truth, scores))


def test_a_metric_sees_each_sample_in_its_splits(listed, tmp_path):
    config, rows = listed
    metrics = [f"{__name__}.Witness", f"{__name__}.EvaluationOnly"]
    run_here(config, tmp_path, "METRICS", metrics)

    row_of = {row["id"]: row for row in rows}
    for kind, split, count in (("train_epoch", "train", 8), ("val_epoch", "val", 4)):
        [record] = records(tmp_path, kind)
        assert len(record["seen"]) == count
        assert record.get("count") == (None if split == "train" else count)
        for seen in record["seen"]:
            row = row_of[seen["columns"]["id"]]
            assert seen == {
                "video": f"{row['file']} [0.03 s to the end]",
                "path": str(config.parent / "videos" / row["file"]),
                "start": 0.03,
                "end": None,
                "group": row["group"],
                "split": split,
                "columns": {"label": row["label"], "camera": row["Camera"], "id": row["id"]},
                "label": int(row["label"] == "red"),
            }


def test_metrics_by_camera_equal_sklearn(listed, tmp_path, capfd):
    config, rows = listed
    (tmp_path / "worst_camera.py").write_text(example("extending.md", "worst_camera.py"))
    metrics = ["slowvid.meters.ClassAccuracy", f"{tmp_path}/worst_camera.py:WorstCamera"]
    run(tmp_path, *BY_CAMERA, "METRICS", metrics, config=config)
    assert_equals_sklearn(tmp_path, rows)
    assert records(tmp_path, "val_epoch")[-1]["metrics_by"]["camera"]["roof"]["num_videos"] == 2
    record = records(tmp_path, "test_final")[-1]
    accuracies = [fields["top1_acc"] for fields in record["metrics_by"]["camera"].values()]
    assert record["worst_camera_acc"] == pytest.approx(min(accuracies))
    assert record["mean_class_acc_low"] < record["mean_class_acc"] < record["mean_class_acc_high"]
    assert "camera 'door', 6 videos: top1_err" in (tmp_path / "stdout.log").read_text()
    door = record["metrics_by"]["camera"]["door"]
    assert re.search(rf"\n  door +6 +{door['top1_acc']:.2f}", capfd.readouterr().out)

    with pytest.raises(UserError, match=r"no column site\. Choose from group, label, camera, id"):
        run_here(config, tmp_path, *TEST_ONLY, "METRICS_BY", "[site]")


@pytest.mark.slow
def test_metrics_by_camera_on_two_and_three_ranks(listed, tmp_path):
    config, rows = listed
    run_here(config, tmp_path)
    for count in (2, 3):
        Ranks(config, tmp_path, *TEST_ONLY, *BY_CAMERA, "TEST.BATCH_SIZE", 6, count=count).succeed()
        assert_equals_sklearn(tmp_path, rows)


@pytest.mark.slow
def test_columns_survive_prepare_and_crossval(listed, tmp_path, capfd):
    config, rows = listed
    slowvid("prepare", "--cfg", config, "--out", tmp_path / "copy", "--workers", 1)
    overrides = shlex.split("".join(capfd.readouterr()).partition("To use the copy, add: ")[2])[:2]
    options = ("METRICS_BY", "[camera, id]", "OUTPUT_DIR", tmp_path / "out", *overrides)
    slowvid("crossval", "--folds", 2, "--cfg", config, *BY_CAMERA, *options)

    [record] = records(tmp_path / "out", "test_final")
    assert record["metrics_by"]["id"].keys() == {row["id"] for row in rows}
    camera_of = {row["id"]: row["Camera"] for row in rows}
    predictions = table(tmp_path / "out/test_predictions.csv")
    for camera in CAMERAS:
        own = [row for row in predictions if camera_of[row["by_id"]] == camera]
        accuracy = 100 * np.mean([row["label"] == row["prediction"] for row in own])
        assert record["metrics_by"]["camera"][camera]["top1_acc"] == pytest.approx(accuracy)
    assert "mean_class_acc" in record


@pytest.mark.parametrize("splits", ["test", [], ["validation"]])
def test_unknown_splits_are_refused(splits):
    metric = EvaluationOnly()
    metric.splits = splits
    with pytest.raises(UserError, match=r"EvaluationOnly\.splits"):
        Meter([metric])
