"""A head for each of several label columns: its data, loss, metrics and commands."""

import ast
import importlib
import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn import metrics
from torch.nn import functional

from slowvid.config import label_heads, load_config, with_classes
from slowvid.datasets.catalog import load_catalog
from slowvid.inference import Predictor
from slowvid.tasks import build_task, multi_head
from slowvid.utils.errors import UserError
from tests.engine.job.support import TEST_ONLY, slowvid
from tests.engine.runs import table
from tests.support import make_config, records, run_here

TINY = Path(__file__).with_name("tiny_multihead.yaml")
HEADS = {"verb": ["fall", "rise"], "noun": ["checks", "dots", "stripes"]}
COLUMNS = ("DATA.LABEL_COLUMNS", ["verb", "noun"])
CLASS_NAMES = [f"{head}={name}" for head, names in HEADS.items() for name in names]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run that has learned too little to be always right."""
    folder = tmp_path_factory.mktemp("heads")
    options = ("SOLVER.MAX_EPOCH", 2, "BN.USE_PRECISE_STATS", True, "TENSORBOARD.ENABLE", False)
    run_here(TINY, folder, *options, "METRICS", ["slowvid.meters.ConfusionMatrix"])
    return folder


def data_of(run):
    return next(run.glob("pattern_actions_*/"))


def scores_in(rows, head):
    labels = range(len(HEADS[head]))
    return np.array([[float(row[f"{head}_score_{label}"]) for label in labels] for row in rows])


def videos_and_scores(run):
    rows = table(run / "test_predictions.csv")
    videos = [data_of(run) / row["video"] for row in rows]
    return videos, np.concatenate([scores_in(rows, head) for head in HEADS], axis=1)


def test_each_heads_metrics_equal_sklearn(trained):
    rows, listed = table(trained / "test_predictions.csv"), table(data_of(trained) / "test.csv")
    [record] = records(trained, "test_final")
    is_right, loss = {}, 0
    for (head, names), weight in zip(HEADS.items(), (1.0, 0.5), strict=True):
        truth, scores = [names.index(row[head]) for row in listed], scores_in(rows, head)
        predicted = scores.argmax(1)
        np.testing.assert_allclose(scores.sum(1), 1, atol=1e-6)
        assert [row[f"{head}_prediction_name"] for row in rows] == [names[k] for k in predicted]
        accuracy = 100 * metrics.accuracy_score(truth, predicted)
        assert record[f"{head}_top1_acc"] == pytest.approx(accuracy)
        assert record[f"{head}_top1_acc_low"] <= accuracy <= record[f"{head}_top1_acc_high"]
        balanced = 100 * metrics.balanced_accuracy_score(truth, predicted)
        assert record[f"{head}_mean_class_acc"] == pytest.approx(balanced)
        matrix = metrics.confusion_matrix(truth, predicted)
        assert record[f"{head}_confusion_matrix"] == matrix.tolist()
        is_right[head] = predicted == truth
        loss += weight * metrics.log_loss(truth, scores / scores.sum(1, keepdims=True))
    top2 = 100 * metrics.top_k_accuracy_score(truth, scores, k=2)
    assert record["noun_top2_acc"] == pytest.approx(top2)
    assert record["loss"] == pytest.approx(loss, rel=1e-4)

    both_right = is_right["verb"] & is_right["noun"]
    assert 0 < both_right.sum() < max(right.sum() for right in is_right.values())
    assert record["joint_top1_acc"] == pytest.approx(100 * both_right.mean())
    is_noisy = [row["camera"] == "noisy" for row in listed]
    noisy = record["metrics_by"]["camera"]["noisy"]
    assert noisy["joint_top1_acc"] == pytest.approx(100 * both_right[is_noisy].mean())


def test_the_training_loss_is_the_weighted_sum_of_the_heads():
    options = ("MODEL.CLASS_WEIGHTS", [1, 2, 3, 4, 5], "MODEL.LABEL_SMOOTHING", 0.1)
    task = build_task(with_classes(load_config(TINY, options), CLASS_NAMES))
    logits = torch.randn(4, 1, 5, generator=torch.Generator().manual_seed(0))
    verbs, nouns = torch.tensor([0, 1, 1, 0]), torch.tensor([2, 0, 1, 2])
    labels = torch.cat([torch.eye(2)[verbs], torch.eye(3)[nouns]], dim=1)

    def loss_of(part, truth):
        weights = torch.arange(1.0, 6.0)[part]
        return functional.cross_entropy(
            logits[:, 0, part], truth, weights, reduction="none", label_smoothing=0.1
        ).mean()

    expected = loss_of(slice(0, 2), verbs) + 0.5 * loss_of(slice(2, 5), nouns)
    torch.testing.assert_close(task.loss_of_logits(logits, labels, None), expected)


def test_predict_and_the_predictor_give_the_tests_results(trained, tmp_path):
    videos, scores = videos_and_scores(trained)
    tested = table(trained / "test_predictions.csv")
    slowvid("predict", trained, *videos, "--out", tmp_path / "predicted.csv")
    predicted = table(tmp_path / "predicted.csv")
    for head in HEADS:
        np.testing.assert_allclose(scores_in(predicted, head), scores_in(tested, head), atol=1e-5)
        for column in (f"{head}_prediction", f"{head}_prediction_name"):
            assert [row[column] for row in predicted] == [row[column] for row in tested]

    predictor = Predictor(trained)
    assert {head.name: head.class_names for head in predictor.heads} == HEADS
    np.testing.assert_allclose(predictor.scores(videos[0]), scores[0], atol=1e-5)
    classes = {head: tested[0][f"{head}_prediction_name"] for head in HEADS}
    assert predictor.classify(videos[0]) == classes
    assert {event.label.partition("=")[0] for event in predictor.events(videos[0])} == set(HEADS)


@pytest.mark.slow
def test_the_export_and_its_script_give_the_tests_scores(trained, tmp_path):
    videos, scores = videos_and_scores(trained)
    slowvid("export", trained, "--out", tmp_path / "model.onnx")
    [script] = tmp_path.glob("*.py")
    command = [sys.executable, script, "--json", *videos]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    results = [json.loads(line) for line in printed.splitlines()]
    np.testing.assert_allclose([result["scores"] for result in results], scores, atol=1e-4)
    first = table(trained / "test_predictions.csv")[0]
    expected = [f"{head}={first[f'{head}_prediction_name']}" for head in HEADS]
    assert [entry["name"] for entry in results[0]["top"]] == expected


@pytest.mark.slow
def test_the_report_has_a_panel_for_each_head(trained, tmp_path):
    slowvid("report", trained, "--out", tmp_path / "report.html", "--mistakes", 1)
    page = (tmp_path / "report.html").read_text()
    _, verb_panel, noun_panel = page.split("<h2>Test of the head ")
    for panel, names in zip((verb_panel, noun_panel), HEADS.values(), strict=True):
        assert all(f"<th>{name}</th>" in panel for name in [*names, "noisy", "joint_top1_acc"])
        assert "data:video/mp4" in panel


@pytest.mark.slow
def test_check_prepare_and_crossval_keep_the_heads(trained, tmp_path, capfd):
    data = ("--cfg", TINY, "DATA.PATH_TO_DATA_DIR", trained, "OUTPUT_DIR", tmp_path / "out")
    slowvid("check", "--workers", 1, *data)
    assert "classes  5: noun=checks (6), noun=dots (6)" in capfd.readouterr().out
    slowvid("prepare", "--out", tmp_path / "copy", "--workers", 1, *data)
    printed = "".join(capfd.readouterr()).partition("To use the copy, add: ")[2]
    copy = [*shlex.split(printed.splitlines()[0]), "TRAIN.DATASET", "kinetics"]

    weights = ("TEST.CHECKPOINT_FILE_PATH", max(trained.glob("checkpoints/*.pyth")))
    run_here(TINY, tmp_path / "tested", *copy, *TEST_ONLY, *weights)
    on_copy, original = (
        table(run / "test_predictions.csv") for run in (tmp_path / "tested", trained)
    )
    for column in ("verb_label_name", "noun_label_name", "by_camera"):
        assert [row[column] for row in on_copy] == [row[column] for row in original]

    options = ("OUTPUT_DIR", tmp_path / "folds", "SOLVER.MAX_EPOCH", 2, *copy)
    slowvid("crossval", "--folds", 2, "--cfg", TINY, *options)
    rows = table(tmp_path / "folds/test_predictions.csv")
    are_right = [all(row[f"{h}_label"] == row[f"{h}_prediction"] for h in HEADS) for row in rows]
    [record] = records(tmp_path / "folds", "test_final")
    assert (len(rows), record["joint_top1_acc"]) == (37, pytest.approx(100 * np.mean(are_right)))


@pytest.fixture
def load(tmp_path):
    for name in "abc":
        (tmp_path / f"{name}.mp4").write_text(name)

    def catalog_of(text, *overrides):
        (tmp_path / "train.csv").write_text(text)
        options = ["DATA.PATH_TO_DATA_DIR", tmp_path, "TRAIN.EVAL_PERIOD", 0, "TEST.ENABLE", False]
        return load_catalog(make_config(*options, *COLUMNS, *overrides), "train")

    return catalog_of


def test_each_head_has_the_classes_of_its_column(load):
    text = "label_2,path,label_1\n10,a.mp4,cut\n9.0,b.mp4,wash up\n9,c.mp4,cut"
    catalog = load(text, "DATA.LABEL_COLUMNS", ["label_2", "label_1"])
    assert catalog.class_names == ["label_2=9", "label_2=10", "label_1=cut", "label_1=wash up"]
    assert [catalog.classes(index) for index in range(3)] == [[1, 2], [0, 3], [0, 2]]


def test_a_class_file_names_classes_that_training_lacks(load, tmp_path):
    (tmp_path / "classes.txt").write_text("noun=pan\nverb=wash\nverb=cut\nnoun=egg\nnoun=cup\n")
    catalog = load("path,verb,noun\na.mp4,cut,egg\nb.mp4,wash,pan")
    cfg = with_classes(make_config(*COLUMNS), catalog.class_names)
    assert label_heads(cfg) == [("verb", ["wash", "cut"], 0), ("noun", ["pan", "egg", "cup"], 2)]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("path,verb\na.mp4,cut", "DATA.LABEL_COLUMNS: .* has no column noun"),
        ("path,verb,noun\na.mp4,cut,egg\nb.mp4,wash,", "line 3: the row has no noun"),
        ("path,verb,noun\na.mp4,-1,#DIV/0!\nb.mp4,0,#DIV/0!", "(?s)'-1' is not.*'#DIV/0!' is not"),
        ("path,verb,noun\na.mp4,cut,0.5\nb.mp4,wash,1", "line 2: '0.5' is not one noun"),
        ("path,verb,noun\na.mp4,cut,egg\nb.mp4,wash,egg", "column noun has one class, egg"),
        ("path,verb,noun\na.mp4,cut,egg\nb.mp4,wash,Egg", "differ only in letter case"),
        ("path,verb,noun\na.mp4,cut,egg\nb.mp4,wash,pan\nc.mp4,cut,egg|pan", "line 4"),
    ],
)
def test_bad_lists_are_refused(load, rows, message):
    with pytest.raises(UserError, match=message):
        load(rows)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["DATA.LABEL_COLUMNS", ["verb"]], "two or more different columns"),
        (["MODEL.HEAD_LOSS_WEIGHTS", [1]], "a number from 0 for each of verb, noun"),
        (["MODEL.HEAD_ACT", "softmax"], "its own softmax"),
        (["MODEL.CLASS_NAMES", ["cut", "egg"]], "named COLUMN=CLASS"),
        (["TRAIN.THRESHOLD_BY", "f1"], "THRESHOLD_BY is for a model with one head"),
        (["DATA.MULTI_LABEL", True], "MULTI_LABEL is for a model with one head"),
        (["TASK_NAME", "regression"], "does not go with the task regression"),
        (["DATA.LABEL_COLUMNS", [], "MODEL.HEAD_LOSS_WEIGHTS", [1, 2]], "has no effect"),
    ],
)
def test_options_that_make_no_sense_are_refused(overrides, message):
    with pytest.raises(UserError, match=message):
        make_config(*COLUMNS, *overrides)


def test_the_task_imports_only_exported_names():
    packages = [f"slowvid.{name}" for name in ("config", "meters", "models", "tasks")]
    exported = {name for package in packages for name in importlib.import_module(package).__all__}
    for node in ast.walk(ast.parse(Path(multi_head.__file__).read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("slowvid"):
            assert {alias.name for alias in node.names} <= exported
