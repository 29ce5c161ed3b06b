"""The commands that use a trained model, on the simulated GPU.

A command or option joins with a line in `COMMANDS`.
"""

import functools
import importlib
import json
import os
import subprocess
from fractions import Fraction
from unittest import mock

import numpy as np
import pytest
import torch
from torchvision.models.optical_flow import raft_small

from slowvid.datasets import read_frames
from slowvid.inference import Predictor
from tests.datasets.videos import moving_frames, write_video
from tests.engine.runs import TINY, table
from tests.inference.support import scores_in, slowvid, stacked
from tests.models.pretrained.tiny_models import tiny_detector
from tests.simulated_gpu.hooks import TWO_STEPS
from tests.simulated_gpu.support import SimulatedGpu, shallow
from tests.support import ROOT

pytestmark = pytest.mark.simulated_gpu

CONFIGS = {
    "classifier": TINY,
    "detection": ROOT / "tests/tasks/tiny_detection.yaml",
    "localisation": ROOT / "tests/tasks/localisation/tiny_localisation.yaml",
    "refvos": ROOT / "tests/projects/refvos/tiny.yaml",
    "vsr": ROOT / "tests/projects/vsr/tiny.yaml",
}
#: The model, and a command that writes into the folder {out}.
COMMANDS = {
    "events": ("classifier", "predict {run} {video} --events --labels left --out {out}/a.csv"),
    "least sure": (
        "classifier",
        "predict {run} {video} --window 1 --least-sure 1 --out {out}/a.csv",
    ),
    "drawing": ("classifier", "predict {run} {video} --window 1 --draw {out}/a.mp4"),
    "region": (
        "classifier",
        "extract {run} {video} --window 1 --crop 2,2,40,40 --skip-still 4 --out {out}",
    ),
    "localisation": (
        "localisation",
        "predict {run} {video} --out {out}/a.json --format label-studio",
    ),
    "export": ("classifier", "export {run} --out {out}/a.pt2"),
    "report": ("classifier", "report {run} --out {out}/a.html"),
}


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """Return a function that gives the folder of a short run on the simulated GPU."""

    @functools.cache
    def train(name):
        folder = tmp_path_factory.mktemp(name)
        options = ("HOOKS", f"[{TWO_STEPS}]", "DATA_LOADER.NUM_WORKERS", 0, "LOG_MODEL_INFO", False)
        SimulatedGpu(folder).run(CONFIGS[name], folder / "run", *options, *shallow(CONFIGS[name]))
        return folder / "run"

    return train


@pytest.fixture(scope="session")
def footage(tmp_path_factory):
    def with_wide_pixels(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    path = tmp_path_factory.mktemp("footage") / "a.mkv"
    return write_video(path, moving_frames(60), prepare=with_wide_pixels)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_runs(gpu, tmp_path, trained, footage, name):
    model, command = COMMANDS[name]
    (out := tmp_path / "out").mkdir()
    places = {"run": trained(model), "video": footage, "out": out}
    gpu.command(*(word.format(**places) for word in command.split()))
    assert any(out.iterdir())


def test_predict_on_the_second_gpu_gives_the_scores_of_the_cpu(gpu, tmp_path, trained, footage):
    run = trained("classifier")
    gpu.command("predict", run, footage, "--device", "cuda:1", "--out", tmp_path / "a.csv")
    on_cpu = Predictor(run, device="cpu").scores(footage)
    torch.testing.assert_close(scores_in(table(tmp_path / "a.csv"))[0], on_cpu, rtol=0, atol=1e-4)


def test_extract_gives_the_features_of_the_cpu(gpu, tmp_path, trained, footage):
    run, other = trained("classifier"), write_video(tmp_path / "b.mp4", moving_frames(20, seed=1))
    gpu.command("extract", run, footage, other, "--out", tmp_path / "features", "--workers", 2)
    predictor = Predictor(run, device="cpu")
    on_cpu = [predictor.features(row["video"]) for row in table(tmp_path / "features/features.csv")]
    assert len(on_cpu) == 2
    np.testing.assert_allclose(np.load(tmp_path / "features/features.npy"), on_cpu, atol=1e-4)
    assert str(other) in gpu.command("search", tmp_path / "features", other, "--top", 1)


def test_predict_reads_classes_as_text(gpu, tiny, footage):
    output = gpu.command("predict", tiny("xclip").folder, footage, "--classes", "walk", "run")
    assert "walk" in output


def test_cached_views_and_reused_frames_give_the_features_of_the_cpu(gpu, tmp_path, tiny, footage):
    backbone = tiny("dinov2").folder
    gpu.call(extract_twice, backbone, footage, tmp_path)
    assert list(tmp_path.glob("cache/views/*/*.npz"))
    on_cpu = stacked(Predictor(backbone, device="cpu").feature_timeline(footage, 1, 0.5))
    for out in ("computed", "cached"):
        np.testing.assert_allclose(np.load(tmp_path / out / "features.npy"), on_cpu, atol=1e-4)


def extract_twice(backbone, video, folder):
    options = ("--window", 1, "--stride", 0.5, "--opts", "PROBE.CACHE_DIR", folder / "cache")
    with mock.patch.dict(os.environ, SLOWVID_VIEW_CACHE_GB="1"):
        for out in ("computed", "cached"):
            slowvid("extract", backbone, video, "--out", folder / out, *options)


def score_frames_on_the_gpu(run, video):
    model, frames = Predictor(run), read_frames(video, range(60))
    torch.testing.assert_close(model.scores(frames.cuda(), fps=30), model.scores(video))


def test_predictor_takes_a_tensor_on_the_gpu(gpu, trained, footage):
    gpu.call(score_frames_on_the_gpu, trained("classifier"), footage)


def predict_from_two_pipes(run, video):
    send = functools.partial(subprocess.Popen, ["cat", video], stdout=subprocess.PIPE)
    with send() as first, send() as second:
        pipes = [f"/dev/fd/{sender.stdout.fileno()}" for sender in (first, second)]
        slowvid("predict", run, *pipes, "--window", 1, "--every-window")


def test_live_input_gives_the_scores_of_the_cpu(gpu, trained, footage):
    run = trained("classifier")
    gpu.call(predict_from_two_pipes, run, footage)
    rows = [json.loads(line) for line in gpu.output.splitlines() if line[:1] == "{"]
    live = [row["scores"] for row in sorted(rows, key=lambda row: row["video"])]
    on_cpu = [window.values for window in Predictor(run, device="cpu").timeline(footage, 1)]
    np.testing.assert_allclose(live, on_cpu * 2, atol=1e-4)


def test_predict_finds_people_and_their_actions(gpu, tmp_path, trained, footage):
    options = ("--detector", tiny_detector(tmp_path / "detector", ["person"]))
    options += ("--out", tmp_path / "a.csv", "--opts", "AVA.DETECTION_SCORE_THRESH", 0)
    gpu.command("predict", trained("detection"), footage, *options)
    assert table(tmp_path / "a.csv")


def test_bench(gpu, tmp_path):
    output = gpu.command(
        "bench", "--cfg", TINY, "--steps", 2, "NUM_GPUS", 1, "OUTPUT_DIR", tmp_path
    )
    assert "loader" in output


def run_module(name, *words):
    importlib.import_module(name).main([str(word) for word in words])


def test_vsr_enlarges_a_video(gpu, tmp_path, trained):
    video = write_video(tmp_path / "a.mp4", moving_frames(4, 16, 16))
    words = (video, tmp_path / "frames", "--checkpoint", last_checkpoint(trained("vsr")))
    gpu.call(run_module, "slowvid.projects.vsr.enlarge", *words)
    assert len(list(tmp_path.glob("frames/*.png"))) == 4


def test_refvos_segments_a_video(gpu, tmp_path, trained):
    video = write_video(tmp_path / "a.mp4", moving_frames(3))
    torch.save(raft_small().state_dict(), tmp_path / "raft.pth")
    words = (video, "a disc", tmp_path / "out", "--checkpoint", last_checkpoint(trained("refvos")))
    words += ("--method", "raft", "--raft-weights", tmp_path / "raft.pth")
    gpu.call(run_module, "slowvid.projects.refvos.segment", *words)
    assert len(list(tmp_path.glob("out/masks/*.png"))) == 3


def last_checkpoint(run):
    return max(run.glob("checkpoints/*.pyth"))
