"""The manual's examples of users' own code."""

import numpy as np
import pytest
import torch

from slowvid.config import load_config
from slowvid.inference import Predictor
from slowvid.utils.errors import UserError
from tests.datasets.videos import moving_frames, write_video
from tests.docs.pages import example
from tests.engine.runs import TINY, TOY, newest, table
from tests.inference.support import QUIET, scores_in, slowvid
from tests.support import records, run_here


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def copy_examples(folder, *names):
    for name in names:
        (folder / name).write_text(example("extending.md", name))


def test_the_metric_and_hook(tmp_path, out):
    copy_examples(tmp_path, "confidence.py", "spikes.py")
    config = tmp_path / "mine.yaml"
    config.write_text(f"_BASE_: {TOY}\n" + example("extending.md", "mine.yaml"))
    run_here(config, out)
    expected = scores_in(table(out / "test_predictions.csv")).amax(1).mean().item()
    assert records(out, "test_final")[0]["confidence"] == pytest.approx(expected)
    assert all("confidence" in records(out, kind)[0] for kind in ("train_epoch", "val_epoch"))
    worst = max(record["loss"] for record in records(out, "train_iter"))
    assert newest(out)["resume"]["hooks"]["WorstLoss"] == {"worst": worst}


def test_the_loss(tmp_path, out):
    copy_examples(tmp_path, "poly.py")
    config = tmp_path / "poly.yaml"
    config.write_text(f"_BASE_: {TINY}\n" + example("extending.md", "poly.yaml"))
    keys = (*QUIET, "SOLVER.MAX_EPOCH", 1, "TEST.ENABLE", False, "TRAIN.EVAL_PERIOD", 0)
    run_here(config, out, *keys, "POLY.EPSILON", 1000)
    assert 500 < records(out, "train_epoch")[0]["loss"] < 1100
    assert Predictor(out).class_names  # Without the file.


def test_the_task_and_data_set(tmp_path, out):
    copy_examples(tmp_path, "denoise.py", "denoise.yaml")
    run_here(tmp_path / "denoise.yaml", out)
    assert records(out, "test_final")[0]["loss"] < records(out, "train_epoch")[0]["loss"] / 2


def test_the_model_and_the_videos_found_by_name(tmp_path, out, monkeypatch):
    monkeypatch.chdir(tmp_path)
    copy_examples(tmp_path, "small_net.py", "small_net.yaml", "by_name.py")
    for number, split in enumerate(["train"] * 4 + ["val", "val", "test", "test"]):
        name = f"data/{split}/{('run', 'walk')[number % 2]}_{number}.mp4"
        write_video(tmp_path / name, moving_frames(20, seed=number))
    projects = ("PROJECTS", "[small_net.py, by_name.py]")
    data = ("TRAIN.DATASET", "by_name", "DATA.PATH_TO_DATA_DIR", "data", "TRAIN.BATCH_SIZE", 2)
    own = ("SMALL_NET.WIDTH", 6, "MODEL.FROZEN_BN", True)
    run_here("small_net.yaml", out, *projects, *data, *own, *QUIET)
    saved = newest(out)
    assert not saved["model_state"]["body.1.running_mean"].any()
    assert load_config(out / "resolved_config.yaml").DATA.STD == [0.5] * 3
    with pytest.raises(UserError, match=r"SMALL_NET\.WIDTH was 6 and is 16"):
        run_here("small_net.yaml", out, *projects, *data, *own[2:], *QUIET)
    rows = table(out / "test_predictions.csv")
    assert [(r["video"], r["label_name"]) for r in rows] == [
        ("run_6.mp4", "run"),
        ("walk_7.mp4", "walk"),
    ]
    predictor = Predictor(out, overrides=projects)
    assert predictor.scores("data/test/run_6.mp4") == pytest.approx(scores_in(rows)[0], abs=1e-6)
    assert predictor.features("data/test/run_6.mp4").shape == (6,)

    # It gets every frame, although the base config is a SlowFast's.
    slowvid("export", out, "--out", "a.pt2", "--pathways", "--opts", *projects)
    assert len(torch.export.load("a.pt2").graph_signature.user_inputs) == 1
    slowvid("extract", out, "data/test", "--out", "features", "--workers", 1, "--opts", *projects)
    expected = predictor.features("data/test/run_6.mp4")
    assert np.load("features/features.npy")[0] == pytest.approx(expected.numpy(), abs=1e-5)


def test_keys_of_ones_own(tmp_path):
    (tmp_path / "my_project.py").write_text(example("config.md", "my_project.py"))
    (config := tmp_path / "my.yaml").write_text("PROJECTS: [my_project.py]\nMY_NET: {WIDTH: 128}")
    assert load_config(config).MY_NET == {"WIDTH": 128, "HEADS": 4, "DROPOUT": None}
    with pytest.raises(UserError, match="must divide"):
        load_config(config, ["MY_NET.HEADS", 5])
