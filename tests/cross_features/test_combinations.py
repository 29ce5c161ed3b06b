"""Seeded combinations of features keep three promises.

1. `predict` gives the test's scores and predictions.
2. An interrupted and resumed run ends exactly as the uninterrupted one.
3. Each printed claim that the test shares nothing with training is true of the raw files.

SLOWVID_DRAWS=100:400 runs the seeds from 100 to 399 instead of the usual sample.
"""

import json
import os
import re
import runpy
import shlex
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import yaml

from slowvid.config import load_config
from slowvid.datasets import build_dataset, read_frames
from slowvid.inference import Predictor
from slowvid.results.summary import summarise_run
from tests.cross_features.draws import config_of, draw
from tests.cross_features.hooks import Interrupter, PlannedError
from tests.cross_features.raw_data import RawData
from tests.engine.hooks.support import local_mlflow, mlflow_values
from tests.engine.job.support import TEST_ONLY, slowvid
from tests.engine.runs import assert_same_state, table
from tests.models.pretrained import tiny_models
from tests.support import emulate_bfloat16, records

QUICK_SEEDS, SLOW_SEEDS = range(2), range(2, 12)
FOLDS = 2


def seeds():
    if chosen := os.environ.get("SLOWVID_DRAWS"):
        return range(*map(int, chosen.split(":")))
    return [*QUICK_SEEDS, *(pytest.param(seed, marks=pytest.mark.slow) for seed in SLOW_SEEDS)]


@pytest.fixture(scope="module")
def backbone_folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("backbones")

    def saved(family):
        if not (root / family).exists():
            tiny_models.save(family, root / family)
        return str(root / family)

    return saved


class User:
    """Types commands, and allows a leak when slowvid rightly refuses it."""

    def __init__(self, drawn, capfd):
        self.drawn, self.capfd = drawn, capfd
        self.allowing = []
        planted_leak = drawn.leak and drawn.given_splits
        self.has_a_leak = bool(planted_leak or (drawn.fine_tune and drawn.groups != "none"))

    def type(self, command, *words):
        """Return what the command printed."""
        self.capfd.readouterr()
        try:
            slowvid(command, "--cfg", "my.yaml", *words, *self.allowing)
        except SystemExit as refusal:
            if self.allowing or "DATA.ALLOW_OVERLAP True" not in str(refusal):
                raise
            assert self.has_a_leak, f"Data without a leak was refused: {refusal}"
            self.allowing = ["DATA.ALLOW_OVERLAP", True]
            return self.type(command, *words)
        return "".join(self.capfd.readouterr())

    def train(self, folder, *overrides):
        command = ["crossval", "--folds", FOLDS] if self.drawn.crossval else ["run"]
        return self.type(*command, "OUTPUT_DIR", folder, *overrides)

    def sweep(self, folder, *overrides):
        grid = ("--grid", "TRAIN.DETECT_ANOMALY", True)
        return self.type("sweep", *grid, "OUTPUT_DIR", folder, *overrides)


def runs_in(folder, drawn):
    if drawn.crossval:
        return [Path(folder, f"fold_{number}") for number in range(1, FOLDS + 1)]
    return [Path(folder)]


def training_videos(run, raw):
    cfg = load_config(run / "resolved_config.yaml", ["OUTPUT_DIR", str(run)])
    dataset = build_dataset(cfg, "train")
    return {raw.find(dataset.name(index)) for index in range(len(dataset))}


def check_claims(printed, run, trained, raw):
    """Check what was printed about the test in `run`, whose weights have seen `trained`."""
    tested = {raw.find(row["video"]) for row in table(run / "test_predictions.csv")}
    shared_videos = {video.content_hash for video in tested} & {
        video.content_hash for video in trained
    }
    shared_groups = {video.group for video in tested} & {video.group for video in trained}
    shared_groups -= {None}
    # A claim is about videos, or about some kind of group, such as recordings.
    for claim in re.findall(r"shares no (.+?) with", printed):
        assert not shared_videos, printed
        assert claim == "videos" or not shared_groups, printed
    leaks = bool(shared_videos or shared_groups)
    summary = summarise_run(str(run))
    assert summary.evaluations[0].headlines
    assert not leaks or "possible leak" in [finding.kind for finding in summary.findings]
    return leaks


def score_columns(row):
    return [float(value) for column, value in row.items() if "score_" in column]


def check_predict(model, run, drawn, raw):
    """Check that `model` predicts what the test in `run` did, on the files that the test read."""
    rows = table(run / "test_predictions.csv")
    if drawn.spans:  # A fold may test corrections, whose windows are not the 1 s of other spans.
        rows = [row for row in rows if "corrections" not in raw.find(row["video"]).path.parts]
    copies = {raw.find(path.name): path for path in Path("prepared").rglob("*.mp4")}
    files = {}
    for row in rows:
        video = raw.find(row["video"])
        files[video] = copies[video] if drawn.prepare else video.path

    if drawn.task == "localisation":
        predictor = Predictor(model)
        for row in rows:
            found = [event[:3] for event in predictor.events(files[raw.find(row["video"])])]
            assert sorted(found) == sorted(tuple(event[:3]) for event in json.loads(row["events"]))
        return

    windows = ["--window", 1, "--skip-still", 0] if drawn.spans else []
    if drawn.names_a_region:
        _, height, width, _ = read_frames(next(iter(files.values())), [0]).shape
        windows += ["--crop", f"0,0,{width},{height}"]
    out = run / "predicted.csv"
    slowvid("predict", model, *files.values(), *windows, "--out", out)

    # In bfloat16, another batch size can round a value the other way.
    tolerance = 5e-3 if drawn.half_precision else 1e-5

    def by_video(unsorted):  # The sort is stable, so a video's spans stay in order.
        return sorted(unsorted, key=lambda row: raw.find(row["video"]).path)

    for tested, predicted in zip(by_video(rows), by_video(table(out)), strict=True):
        assert score_columns(tested)
        np.testing.assert_allclose(
            score_columns(predicted), score_columns(tested), rtol=1e-4, atol=tolerance
        )
        for column in ("prediction", "predictions", "label_prediction", "side_prediction"):
            assert predicted.get(column) == tested.get(column)


def check_small_export(run, raw):
    """Check that the script of a float16 export scores a file as `Predictor` scores its bytes."""
    slowvid("export", run, "--out", "small.onnx", "--precision", "float16")
    video = raw.find(table(run / "test_predictions.csv")[0]["video"]).path
    scores = runpy.run_path("small_predict.py")["ExportedModel"]().scores(video)
    expected = Predictor(run).scores(Path(video).read_bytes())
    np.testing.assert_allclose(scores, expected, rtol=0.01, atol=0.01)


def check_metrics_by_camera(run, raw):
    """Check that the test in `run` counted each video under the camera that its list gave."""
    cameras = [raw.find(row["video"]).camera for row in table(run / "test_predictions.csv")]
    by_camera = records(run, "test_final")[-1]["metrics_by"]["camera"]
    assert {name: fields["num_videos"] for name, fields in by_camera.items()} == Counter(cameras)


def check_resume(user, drawn, overrides):
    train, resumed_runs = user.train, runs_in("resumed", drawn)
    if drawn.resumes_in_sweep:
        train, resumed_runs = user.sweep, [Path("resumed/TRAIN.DETECT_ANOMALY=True/seed_1")]
    Interrupter.interruption, Interrupter.steps_left = drawn.interruption, drawn.interrupted_after
    with pytest.raises(PlannedError if drawn.interruption == "exception" else SystemExit):
        train("resumed", *overrides)
    assert Interrupter.steps_left <= 0
    assert list(Path("resumed").rglob("*.pyth")), "The interrupted run saved nothing."
    train("resumed", *overrides)
    for whole, resumed in zip(runs_in("whole", drawn), resumed_runs, strict=True):
        assert_same_state(whole, resumed)
        assert table(whole / "test_predictions.csv") == table(resumed / "test_predictions.csv")


@pytest.mark.parametrize("seed", seeds())
def test_features_work_together(seed, backbone_folder, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Interrupter, "steps_left", 0)
    drawn = draw(seed)
    if drawn.half_precision:
        emulate_bfloat16(monkeypatch)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache_home"))
    monkeypatch.setenv("SLOWVID_VIEW_CACHE_GB", "1" if drawn.caches_views else "0")
    for name, value in local_mlflow(tmp_path).items():
        monkeypatch.setenv(name, value)
    Path("draw.txt").write_text(repr(drawn))
    Path("my.yaml").write_text(yaml.safe_dump(config_of(drawn, backbone_folder(drawn.backbone))))
    raw, user = RawData(drawn), User(drawn, capfd)

    raw.write("data", takes=2, leak=drawn.leak)
    data = ["DATA.PATH_TO_DATA_DIR", "data"]
    if drawn.has_corrections:
        data += ["DATA.EXTRA_TRAIN_LIST", raw.write_corrections("corrections")]
    if drawn.prepare:
        printed = user.type(
            "prepare", "--out", "prepared", "--workers", 1, "OUTPUT_DIR", "x", *data
        )
        data = shlex.split(re.search(r"To use the copy, add: (.*)", printed)[1])

    start, seen_before = [], set()
    if drawn.fine_tune:
        raw.write("earlier_data", takes=1)
        earlier_data = ["DATA.PATH_TO_DATA_DIR", "earlier_data"]
        # Another seed puts other people into training, unless the splits are given.
        other_split = [] if drawn.given_splits else ["DATA.SPLIT_SEED", 7]
        user.type("run", "OUTPUT_DIR", "earlier", *earlier_data, *other_split)
        start = ["TRAIN.CHECKPOINT_FILE_PATH", max(Path("earlier/checkpoints").glob("*.pyth"))]
        if drawn.teacher_input:
            start = ["DISTILL.TEACHER", "earlier", "DISTILL.TEACHER_INPUT", drawn.teacher_input]
            # A teacher's scores cannot be used if they need extra inputs.
            start += [
                "DISTILL.FEATURE_WEIGHT",
                1,
                "DISTILL.LOGIT_WEIGHT",
                1 - bool(drawn.extra_inputs),
            ]
        seen_before = training_videos(Path("earlier"), raw)

    printed = user.train("whole", *data, *start)
    runs = runs_in("whole", drawn)
    results = [line for line in printed.splitlines() if "Result on" in line]
    assert len(results) == len(runs) + drawn.crossval
    for run, result in zip(runs, results, strict=False):
        pooled_result = results[-1] if drawn.crossval else ""
        trained = seen_before | training_videos(run, raw)
        leaks = check_claims(f"{result}\n{pooled_result}", run, trained, raw)
        assert user.allowing or not leaks, "A leak passed under default settings."
        check_predict(run, run, drawn, raw)
    if drawn.logs_to_mlflow:
        logged = [values[-1] for values in mlflow_values(tmp_path, "test_final/loss")]
        assert all(records(run, "test_final")[-1]["loss"] in logged for run in runs)
    if drawn.small_export:
        check_small_export(runs[0], raw)
    if drawn.uses_lists:
        check_metrics_by_camera(Path("whole"), raw)

    if drawn.debugs:  # The comparison below then shows that the real run is untouched.
        printed = user.type("run", "OUTPUT_DIR", "whole", *data, *start, "DEBUG_RUN.QUICK", True)
        # A first attempt that was refused for a leak has a folder too.
        [predictions] = Path("whole/debug").glob("quick_*/test_predictions.csv")
        assert "debugging run" in printed and table(predictions)

    check_resume(user, drawn, [*data, *start])

    if drawn.average:
        other_options = ["SOLVER.BASE_LR", 0.0002]
        if drawn.average_across_splits:  # Each run may then have trained on the other's test.
            other_options += ["DATA.SPLIT_SEED", 5]
            user.has_a_leak = True
        user.train("other", *data, *start, *other_options)
        slowvid("average", "whole", "other", "--out", "average.pyth")
        weights = ["TEST.CHECKPOINT_FILE_PATH", "average.pyth"]
        if drawn.average_across_splits:  # The average then has no split of its own.
            weights += ["DATA.SPLIT_RUN_DIR", "whole"]
        printed = user.type("run", "OUTPUT_DIR", "averaged", *data, *TEST_ONLY, *weights)
        trained = seen_before | training_videos(Path("whole"), raw)
        trained |= training_videos(Path("other"), raw)
        leaks = check_claims(printed, Path("averaged"), trained, raw)
        assert user.allowing or not leaks, "A leak passed under default settings."
        check_predict("average.pyth", Path("averaged"), drawn, raw)
