"""Runs that commit 0482d7b stored give the same scores, and resume to the same weights.

write_runs.py says how each run was made.
"""

import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from tests.engine.job.support import TEST_ONLY, assert_same_scores, run, scores, slowvid
from tests.engine.runs import newest, table
from tests.release.write_runs import ARCHIVE, CONFIGS
from tests.support import records

CLIP_MODELS = [name for name in CONFIGS if name != "localisation"]
# Another CPU rounds differently.
SCORE_TOLERANCE = 1e-4


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


def backbone_of(name):
    """A run records its backbone's absolute path, so a moved one must be named again."""
    config = yaml.safe_load(Path(f"{name}.yaml").read_text())
    backbone = config.get("MODEL", {}).get("BACKBONE")
    return ["MODEL.BACKBONE", backbone] if backbone else []


def use_model(command, name, *arguments):
    overrides = backbone_of(name)
    slowvid(command, name, *arguments, *(["--opts", *overrides] if overrides else []))


def predicted_classes(path):
    return {Path(row["video"]).parts[-2:]: row.get("prediction") for row in table(path)}


@pytest.mark.parametrize("name", CLIP_MODELS)
def test_predict_gives_the_scores_of_the_stored_test(name):
    expected = scores(name)
    use_model("predict", name, *(f"videos/{video}" for video in expected), "--out", "again.csv")
    assert_same_scores(scores("again.csv"), expected, SCORE_TOLERANCE)
    assert predicted_classes("again.csv") == predicted_classes(f"{name}/test_predictions.csv")


@pytest.mark.parametrize("name", CLIP_MODELS)
@pytest.mark.slow
def test_a_new_test_gives_the_scores_of_the_stored_test(name):
    expected = scores(name)
    run(name, *TEST_ONLY, *backbone_of(name), config=f"{name}.yaml")
    assert_same_scores(scores(name), expected, SCORE_TOLERANCE)


def test_localisation_finds_the_same_events():
    use_model("predict", "localisation", "events/0.mp4", "--out", "again.csv")
    found, expected = (
        [[float(row[column]) for column in ("start", "end", "score")] for row in table(path)]
        for path in ("again.csv", "localisation_events.csv")
    )
    assert expected
    np.testing.assert_allclose(found, expected, atol=2e-3)

    [stored_test] = records("localisation", "test_final")
    run("localisation", *TEST_ONLY, *backbone_of("localisation"), config="localisation.yaml")
    new_test = records("localisation", "test_final")[-1]
    assert new_test["loss"] == pytest.approx(stored_test["loss"], rel=1e-3)


@pytest.mark.parametrize(
    "config",
    ["{name}.yaml", pytest.param("{name}_stopped/resolved_config.yaml", marks=pytest.mark.slow)],
)
@pytest.mark.parametrize("name", CONFIGS)
def test_a_stopped_run_resumes_to_the_weights_of_the_finished_one(name, config):
    stopped = f"{name}_stopped"
    assert newest(stopped)["step"] == 1
    run(stopped, *backbone_of(name), config=config.format(name=name))
    resumed, finished = newest(stopped), newest(name)
    assert resumed["step"] == finished["step"]
    assert resumed["class_names"] == finished["class_names"]
    torch.testing.assert_close(
        resumed["model_state"], finished["model_state"], rtol=1e-2, atol=3e-4
    )
    losses = [records(folder, "test_final")[-1]["loss"] for folder in (stopped, name)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)


@pytest.mark.parametrize("name", ["scratch", "frozen"])
@pytest.mark.slow
def test_the_command_of_a_finished_run_gives_its_result_again(name):
    expected = scores(name)
    run(name, config=f"{name}.yaml")
    assert_same_scores(scores(name), expected, SCORE_TOLERANCE)


@pytest.mark.slow
def test_stored_runs_have_a_report():
    slowvid("report", "threshold", "regression", "lora", "localisation", "--out", "report.html")
    assert "localisation" in Path("report.html").read_text()


@pytest.mark.slow
def test_a_feature_folder_is_filled_again_with_the_same_features():
    shutil.copy("features/features.npy", "expected.npy")
    use_model("extract", "frozen", "videos/red", "--out", "features", "--workers", 1)
    np.testing.assert_allclose(np.load("features/features.npy"), np.load("expected.npy"), atol=1e-4)
