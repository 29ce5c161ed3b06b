"""Training with extra inputs: the manual's own input, the frozen cache, and what is refused."""

import contextlib
import io

import numpy as np
import pytest
import torch

from slowvid.config import load_config, with_classes
from slowvid.inference import Predictor
from slowvid.tasks import build_task
from slowvid.utils.errors import UserError
from tests.datasets.inputs.demo_arrays import TINY_AUDIO, demo_with_arrays
from tests.docs.pages import example
from tests.engine.runs import table
from tests.inference.support import QUIET, scores_in, slowvid
from tests.models.pretrained.fixtures import tiny  # noqa: F401
from tests.models.pretrained.support import FROZEN, scores_of
from tests.support import make_config, records, run_here


def test_the_input_of_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "imu.py").write_text(example("extra_inputs.md", "imu.py"))
    config = f"_BASE_: {TINY_AUDIO}\n" + example("extra_inputs.md", "imu.yaml")
    (tmp_path / "imu.yaml").write_text(config)
    data = demo_with_arrays(tmp_path / "run")
    options = (*QUIET, "MIXUP.ENABLE", True)
    with pytest.raises(UserError, match="The input imu lacks 19 files of the train set"):
        run_here("imu.yaml", "run", *options)
    for number, video in enumerate(data.rglob("*.mp4")):
        rows = np.c_[np.linspace(0, 1.1, 50), np.random.default_rng(number).random((50, 3))]
        np.savetxt(video.with_suffix(".imu.csv"), rows, delimiter=",", header="seconds,x,y,z")
    run_here("imu.yaml", "run", *options)
    rows = table(tmp_path / "run/test_predictions.csv")
    predictor = Predictor("run", overrides=["PROJECTS", "[imu.py]"])
    torch.testing.assert_close(predictor.scores(data / rows[0]["video"]), scores_in(rows)[0])
    with pytest.raises(UserError, match=r"IMU\.STEPS was 32 and is 8"):
        run_here("imu.yaml", "run", *options, "IMU.STEPS", 8)


def test_a_frozen_head_reads_the_inputs_and_their_cache_follows_the_files(tmp_path, tiny):  # noqa: F811
    data = demo_with_arrays(tmp_path)
    for video in data.rglob("*.mp4"):  # Only the sensors tell the whole label.
        label = int(video.stem) % 4
        np.save(video.with_suffix(".sensors.npy"), np.tile(np.eye(4)[label], (32, 1)))

    def train(name):
        run_here(
            *(FROZEN, tmp_path / name, *QUIET, "SOLVER.MAX_EPOCH", 10, "SOLVER.BASE_LR", 0.02),
            *("MODEL.BACKBONE", str(tiny("dinov2").folder), "DATA.PATH_TO_DATA_DIR", str(data)),
            *("PROBE.CACHE_DIR", str(tmp_path / "cache"), "PROBE.DECAY_FACTORS", [1]),
            *("INPUTS.EXTRA", ["sensors", "flow"], "INPUTS.SENSORS.SHAPE", [4]),
        )
        return scores_of(tmp_path / name)

    before = train("first")
    assert records(tmp_path / "first", "test_final")[0]["top1_acc"] > 70  # Chance is 25.
    entries = set(tmp_path.glob("cache/**/*.npz"))
    np.save(data / "test/0000.sensors.npy", np.tile(np.eye(4)[1], (32, 1)))
    after = train("second")
    assert len(set(tmp_path.glob("cache/**/*.npz")) - entries) == 1
    assert [video for video in before if before[video] != after[video]] == ["test/0000.mp4"]
    predicted = Predictor(tmp_path / "second").scores(data / "test/0000.mp4")
    np.testing.assert_allclose(predicted, after["test/0000.mp4"], atol=1e-5)


def test_check_lists_a_bad_array(tmp_path):
    data = demo_with_arrays(tmp_path)
    np.save(data / "val/0001.pose.npy", np.zeros((3, 17, 3)))
    with pytest.raises(SystemExit), contextlib.redirect_stdout(io.StringIO()) as printed:
        options = ("OUTPUT_DIR", tmp_path, "INPUTS.EXTRA", "[audio, pose]")
        slowvid("check", "--cfg", TINY_AUDIO, "--workers", 1, *options)
    assert "Unreadable (1)" in printed.getvalue() and "it has 3 rows" in printed.getvalue()


def test_a_model_that_is_called_without_its_inputs_says_so():
    task = build_task(with_classes(load_config(TINY_AUDIO), list("abcd")))
    net = task.build_nets()["model"].eval()
    with pytest.raises(UserError, match=r"needs audio .* but was called with frames alone"):
        task.clip_scores(net, torch.zeros(1, 8, 32, 32, 3, dtype=torch.uint8))


def test_options_that_would_be_ignored_are_refused():
    with pytest.raises(UserError, match=r"INPUTS\.EXTRA has no effect in the task Detection"):
        build_task(load_config("configs/demo/detection.yaml", ["INPUTS.EXTRA", ["audio"]]))
    with pytest.raises(UserError, match=r"unless INPUTS\.EXTRA lists pose"):
        load_config(TINY_AUDIO, ["INPUTS.POSE.SUFFIX", ".joints.npy"])
    with pytest.raises(UserError, match="does not fit 33 keypoints"):
        make_config("INPUTS.EXTRA", ["pose"], "INPUTS.POSE.SHAPE", [33, 3])
