import base64
import io
import re
import shutil

import av
import numpy as np
import pytest
from sklearn import metrics

from slowvid.report import charts
from slowvid.report.class_metrics import class_rows, commonest_confusions
from slowvid.report.clips import EmbeddedClip
from slowvid.report.mistakes import MistakeRenderer
from slowvid.results.predictions import read_predictions
from tests.datasets.videos import moving_frames, write_video
from tests.engine.runs import TINY, table
from tests.inference.support import QUIET, scores_in, slowvid
from tests.report.support import fake_run, in_chromium
from tests.support import ROOT, records, run_here

CLASSES = ["<img src=x onerror=alert(1)>", "=$a_$ & <b>ü", "雨"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Two runs on noise, so with mistakes, and with names that look like markup and formulas."""
    root = tmp_path_factory.mktemp("report")
    for number in range(18):
        name = f"{CLASSES[number % 3]}/<script>{number}.mp4"
        write_video(root / "data" / name, moving_frames(10, 32, 32, seed=number))
    data = ("TRAIN.DATASET", "kinetics", "DATA.PATH_TO_DATA_DIR", str(root / "data"))
    data += ("DATA.TEST_FRACTION", 0.34, "LOG_PERIOD", 1, *QUIET, "SOLVER.MAX_EPOCH", 3)
    for name, rate in (("first", 0.01), ("<i>second", 0.02)):
        run_here(TINY, root / name, *data, "SOLVER.BASE_LR", rate)
    return root / "first", root / "<i>second"


def test_the_page_in_a_browser(tmp_path, runs):
    slowvid("report", *runs, "--out", tmp_path / "page.html", "--mistakes", 2)
    page = in_chromium(tmp_path / "page.html")

    # It stands alone, and names stay text.
    assert set(page["sources"]) == {"data:"} and min(page["widths"]) > 100
    assert not {"script", "i", "link"} & set(page["tags"])
    assert all(name in page["text"] for name in [*CLASSES, "<i>second", "<script>"])
    assert {"loss", "top-1 error, %", "samples per second", "ROC"} <= set(page["charts"])
    assert page["played"] == [True] * 4

    left, right = page["panels"]
    assert left["top"] == right["top"] and left["right"] <= right["left"] and not page["overflow"]
    assert page["differences"] == [[["", "first", "<i>second"], ["SOLVER.BASE_LR", "0.01", "0.02"]]]
    summary = {name: values for name, *values in page["summary"][0]}
    for number, run in enumerate(runs):
        tested = records(run, "test_final")[0]
        assert float(summary["test loss"][number]) == pytest.approx(tested["loss"], rel=1e-3)
        rows = table(run / "test_predictions.csv")
        labels, predictions = ([int(row[key]) for row in rows] for key in ("label", "prediction"))
        shown = [[int(cell) for cell in row[1:]] for row in page["confusion"][number][1:]]
        assert shown == metrics.confusion_matrix(labels, predictions).tolist()
        assert [row[0] for row in page["classes"][number][1:]] == CLASSES
        wrong = [row for row in rows if row["label"] != row["prediction"]]
        worst = scores_in(wrong).amax(1).argsort(descending=True, stable=True)[:2]
        assert page["mistakes"][2 * number :][:2] == [[wrong[i]["video"], 1] for i in worst]


def test_one_run_opens_with_its_answer(tmp_path, runs):
    slowvid("report", runs[0], "--out", tmp_path / "page.html", "--mistakes", 1)
    page = (tmp_path / "page.html").read_text().partition("<body>")[2]
    parts = ["95% CI", "majority class", "The test is too small", "Confusion matrix", "By class"]
    parts += ["<video", "Training curves", "Throughput", "All numbers"]
    assert sorted(parts, key=page.index) == parts
    assert "<code>slowvid crossval</code>" in page

    # Safari and Firefox play H.264 only with 8 bits and 4:2:0 colour.
    [clip] = re.findall(r"video/mp4;base64,([^\"]+)", page)
    with av.open(io.BytesIO(base64.b64decode(clip))) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.profile) == ("h264", "yuv420p", "High")
        assert len(list(container.decode(video=0))) > 1

    roc = base64.b64decode(re.search(r"svg\+xml;base64,([^\"]+)", page)[1]).decode()
    assert "=$a_$ &amp; &lt;b&gt;ü: AUC" in roc and "&lt;img src" in roc


def test_clips_are_left_out_to_keep_the_page_small(tmp_path, runs, monkeypatch):
    monkeypatch.setattr(charts, "line_chart", lambda title, *_, **__: charts.Chart(title, ""))
    clip = EmbeddedClip("data:video/mp4;" + "x" * 2_600_000, "")
    monkeypatch.setattr(MistakeRenderer, "render", lambda *_: clip)
    slowvid("report", runs[0], "--out", page := tmp_path / "page.html")
    assert page.stat().st_size < 5e6 and page.read_text().count("<video") == 1
    assert "With --mistakes N, there is no limit" in page.read_text()
    slowvid("report", runs[0], "--out", page, "--mistakes", 2)
    assert page.read_text().count("<video") == 2


def test_what_is_missing_is_named_and_the_rest_is_shown(tmp_path, runs, caplog):
    run, page = shutil.copytree(runs[0], tmp_path / "run"), tmp_path / "run/report.html"
    config = run / "resolved_config.yaml"
    (plugin := tmp_path / "never.py").write_text("raise SystemExit('imported')")
    moved = config.read_text().replace(str(runs[0].parent / "data"), str(tmp_path / "gone"))
    moved = moved.replace("PATH_PREFIX: ''", f"PATH_PREFIX: {tmp_path / 'gone'}")
    config.write_text(moved.replace("PROJECTS: []", f"PROJECTS: [{plugin}]"))
    with open(run / "metrics.jsonl", "a") as file:
        file.write('{"_type": "train_it')
    slowvid("report", run)
    assert "not a record" in caplog.text and "The mistakes have no clips" in caplog.text
    assert "video/mp4" not in page.read_text() and 'class="mistake"' in page.read_text()

    slowvid("report", run, "--opts", "DATA.PATH_TO_DATA_DIR", runs[0].parent / "data")
    assert "video/mp4" in page.read_text()

    with pytest.raises(SystemExit, match="unknown option"):
        slowvid("report", run, "--opts", "DATA.PATH_TO_DATA", "x")

    with open(run / "metrics.jsonl", "a") as file:
        file.write('\n{"_type": "train_epoch", "step": 98, "step_accuracy": 2}')
        file.write('\n{"_type": "train_epoch", "step": 99, "step_accuracy": 3}\n')
    with open(run / "test_predictions.csv", "a") as file:
        file.write("a.mp4,1\n")
    slowvid("report", run)
    assert "test_predictions.csv, line 8" in page.read_text() and "svg" in page.read_text()
    assert "of step_accuracy" in page.read_text() and "after the test" in caplog.text
    with pytest.raises(SystemExit, match="Name the OUTPUT_DIR of a run"):
        slowvid("report", tmp_path)


def test_figures_of_many_classes(tmp_path):
    rng = np.random.default_rng(0)
    labels, scores = rng.integers(29, size=300), rng.dirichlet(np.ones(30), 300)
    chosen = scores.argmax(1)
    header = ["video", "label", "prediction", *(f"score_{c}" for c in range(30))]
    rows = [[f"{n}.mp4", labels[n], chosen[n], *scores[n]] for n in range(300)]
    predictions = read_predictions(fake_run(tmp_path / "run", header, rows), "")
    *present, absent = class_rows(predictions)
    for c, row in enumerate(present):
        right = ((labels == c) & (chosen == c)).sum()
        assert (row.precision, row.recall) == (right / (chosen == c).sum(), right / row.videos)
        assert row.auc == pytest.approx(
            (scores[labels == c, c, None] > scores[labels != c, c]).mean()
        )
    assert absent.videos == 0 and np.isnan(absent.recall) and np.isnan(absent.auc)
    label, prediction, count = commonest_confusions(predictions)[0]
    assert count == ((labels == int(label)) & (chosen == int(prediction))).sum() > 1
    slowvid("report", tmp_path / "run")
    assert "The commonest confusions" in (tmp_path / "run/report.html").read_text()


def test_with_several_labels_a_missed_one_is_a_mistake_too(tmp_path):
    header = ["video", "labels", "predictions", "score_0", "score_1"]
    rows = [["right", "[0]", "[0]", 0.9, 0.1], ["extra", "[]", "[1]", 0.2, 0.7]]
    rows += [["missed", "[0, 1]", "[1]", 0.1, 0.8]]
    mistakes = read_predictions(fake_run(tmp_path / "run", header, rows), "").mistakes()
    assert [(it.video, it.label, it.score) for it in mistakes] == [
        ("missed", 0, 0.1),
        ("extra", 1, 0.7),
    ]


def test_the_record_says_what_kind_of_table_it_is(tmp_path):
    # A user's metric has added the column label_0, which would pass for that of regression.
    header = ["video", "label", "prediction", "label_0", "score_0", "score_1"]
    rows = [["a.mp4", 1, 0, 0, 0.75, 0.25]]
    run = fake_run(tmp_path / "a", header, rows, predicts="scores", target_kind="one label")
    assert read_predictions(run, "").mistakes() == [("a.mp4", [1], [0], 0, 0.75)]
    run = fake_run(tmp_path / "b", header, rows, predicts="boxes", target_kind="several labels")
    assert read_predictions(run, "") is None


@pytest.mark.slow
@pytest.mark.parametrize(
    "config",
    [
        *("tasks/tiny_detection", "tasks/tiny_multilabel", "tasks/contrastive/tiny_moco"),
        *("projects/vsr/tiny", "projects/action4d/tiny"),
    ],
)
def test_every_kind_of_task_has_a_report(tmp_path, config, caplog):
    no_logging = ("TENSORBOARD.ENABLE", False, "LOG_MODEL_INFO", False)
    options = no_logging if "vsr" in config else QUIET  # vsr's length is in steps, not in epochs.
    run_here(ROOT / f"tests/{config}.yaml", tmp_path, *options)
    caplog.clear()
    slowvid("report", tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert 'class="headline"' in page and not caplog.text
    assert ("video/mp4" in page) == ("multilabel" in config)
