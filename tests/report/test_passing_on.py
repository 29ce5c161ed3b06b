"""A run is data from someone else, and its page is for someone else."""

import http.server
import json
import os
import shutil
import threading
import tracemalloc

import pytest
import yaml

from slowvid.report import charts
from slowvid.report.class_metrics import commonest_confusions, roc_curves
from slowvid.report.privacy import redact, redact_sentences
from slowvid.results.predictions import read_predictions
from slowvid.results.runs import read_runs
from tests.datasets.videos import moving_frames, write_video
from tests.engine.runs import TINY
from tests.inference.support import QUIET, slowvid
from tests.report.support import fake_run
from tests.support import records, run_here


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Two classes of noise, so with mistakes, listed by absolute paths."""
    root = tmp_path_factory.mktemp("private folder")
    for split, numbers in {"train": range(6), "val": range(6, 8), "test": range(8, 18)}.items():
        for n in numbers:
            write_video(root / f"data/{n}.mp4", moving_frames(10, 32, 32, seed=n))
        rows = [f"{root}/data/{n}.mp4,{('fight', 'noFight')[n % 2]}\n" for n in numbers]
        (root / f"data/{split}.csv").write_text("".join(rows))
    keys = ("TRAIN.DATASET", "kinetics", "DATA.PATH_TO_DATA_DIR", str(root / "data"), *QUIET)
    keys += ("MODEL.POSITIVE_CLASS", "fight", "METRICS", ["slowvid.meters.PrecisionRecall"])
    run_here(TINY, root / "run", *keys, "TRAIN.BEST_METRIC", "loss")
    return root / "run"


@pytest.fixture
def run(trained, tmp_path, monkeypatch):
    # Drawing is most of a report's time, and test_report.py covers it.
    monkeypatch.setattr(charts, "line_chart", lambda title, *_, **__: charts.Chart(title, ""))
    return shutil.copytree(trained, tmp_path / "run")


@pytest.fixture
def server():
    """Yield a URL on this machine, and the paths that it was asked for."""
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{listener.server_port}", asked
        listener.shutdown()


def edit_config(run, section, **values):
    config = yaml.safe_load((path := run / "resolved_config.yaml").read_text())
    (config[section] if section else config).update(values)
    path.write_text(yaml.safe_dump(config))


def page_of(*runs_and_options):
    slowvid("report", *runs_and_options)
    return (runs_and_options[0] / "report.html").read_text()


def test_the_page_names_the_classes_and_the_weights(run):
    page, tested = page_of(run, "--mistakes", 1), records(run, "test_final")[0]
    for name, recall in zip(("fight", "noFight"), tested["class_recall"], strict=True):
        assert f"<th>test recall of {name}</th><td>{recall:.4g}</td>" in page
    assert "<th>test recall</th>" not in page
    assert ">F1 of fight<" in page and "<figcaption>ROC of fight<" in page
    assert "checkpoint_best.pyth, step 1, the best by loss" in page and "video/mp4" in page
    [(title, _, _)] = roc_curves(read_predictions(read_runs([str(run)])[0], ""))
    assert title == f"fight: AUC {tested['auc']:.3f}"


def test_weights_that_were_saved_again_give_no_clips(run, caplog):
    lines = [json.dumps({**record, "step": 7}) + "\n" for record in records(run)]
    (run / "metrics.jsonl").write_text("".join(lines))
    assert "video/mp4" not in page_of(run) and "saved again since it was tested" in caplog.text


@pytest.mark.parametrize("key", ["TEST_LIST", "CLASS_FILE"])
def test_no_url_is_fetched_unless_the_user_says_so(run, server, key, caplog, monkeypatch):
    monkeypatch.setenv("FVCORE_CACHE", str(run / "cache"))
    url, asked = server
    edit_config(run, "DATA", ALLOW_URLS=True, **{key: f"{url}/beacon.csv"})
    assert "no clips" in page_of(run) and "DATA.ALLOW_URLS True" in caplog.text
    assert asked == []
    page_of(run, "--opts", "DATA.ALLOW_URLS", True)
    assert asked


def test_no_code_is_run(run, monkeypatch):
    monkeypatch.chdir(run)
    (run / "mine.py").write_text("raise SystemExit('imported')")
    edit_config(run, "", PROJECTS=["mine.py"], METRICS=["mine.Metric"], HOOKS=["mine.py:Hook"])
    assert "video/mp4" in page_of(run, "--mistakes", 1)


def test_the_page_holds_no_absolute_path_and_no_secret(trained, run, tmp_path):
    signed = "https://me:SECRET@example.invalid/w.pyth?token=SECRET/SECRET"
    edit_config(run, "TRAIN", CHECKPOINT_FILE_PATH=signed)
    edit_config(run, "DATA", PATH_TO_DATA_DIR=str(tmp_path / "gone away/videos"))
    edit_config(run, "", PROJECTS=[str(tmp_path / "mine.py")])
    with open(run / "metrics.jsonl", "a") as file:
        file.write("torn\n" + json.dumps({**records(trained)[-1], "checkpoint": signed}))
    page = page_of(run, trained, "--mistakes", 1)
    assert all(shown in page for shown in ("…/videos", "…/mine.py", "w.pyth", "no clips"))
    assert "<code>…/" in page and "video/mp4" in page
    for hidden in ("SECRET", "gone away", tmp_path.parent.name, f"{trained.parent.name}/data"):
        assert hidden not in page


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ("/home/a b/data/", "…/data/"),
        ("C:\\Users\\me\\a.mp4", "…/a.mp4"),
        ("file:///home/me/a.mp4 [1 s to 2 s]", "…/a.mp4 [1 s to 2 s]"),
        (["/x/m.py:Net", 3, "size=/x/y"], ["…/m.py:Net", 3, "size=…/y"]),
        *((kept, kept) for kept in ("fight/1.mp4", "a (1)/b/c.mp4", "https://host/a/b.mp4")),
    ],
)
def test_only_absolute_paths_lose_their_folders(value, shown):
    assert redact(value) == shown


def test_a_warning_loses_its_folders_and_keeps_its_words():
    warning = (
        "Since /home/a b/x.pyth was saved, 1 video changed: a/1.mp4. See /tmp/y and /z, 3 / 4."
    )
    assert redact_sentences(warning) == (
        "Since …/x.pyth was saved, 1 video changed: a/1.mp4. See …/y and …/z, 3 / 4."
    )


def test_an_existing_page_is_moved_aside(run):
    (page := run / "index.html").write_text("<title>My site</title>")
    slowvid("report", run, "--out", page)
    assert "slowvid report" in page.read_text()
    assert [path.read_text() for path in run.glob("earlier_output_*/index.html")] == [
        "<title>My site</title>"
    ]
    assert "mistake" not in page_of(run, "--mistakes", 0).partition("</style>")[2]
    assert "most confident" in page_of(run, "--mistakes", 1)


def test_the_config_is_the_tests_whatever_the_times_of_the_files(run):
    (tested := run / "resolved_test_config.yaml").write_text("MODEL: {CLASS_NAMES: [a, b]}")
    os.utime(tested, (0, 0))
    assert read_runs([str(run)])[0].class_names(2) == ["a", "b"]


def test_many_classes_need_no_square_of_memory(tmp_path):
    header = ["video", "label", "prediction", *(f"score_{c}" for c in range(12_000))]
    rows = [[f"{n}.mp4", n % 2, 11_999, *[0.0001] * 12_000] for n in range(3)]
    saved = fake_run(tmp_path / "run", header, rows)
    tracemalloc.start()
    try:
        confusions = commonest_confusions(read_predictions(saved, ""))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert confusions == [("0", "11999", 2), ("1", "11999", 1)] and peak < 100e6
