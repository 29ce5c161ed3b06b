import json
import os
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from slowvid.checkpoint import read_checkpoint
from slowvid.config import load_config
from slowvid.datasets import DecodeError, build_dataset, iter_frames
from slowvid.datasets.decoder.video_file import VideoFile
from slowvid.datasets.identity.copies import result_name
from slowvid.inference import Predictor
from slowvid.inference.windows import WindowPredictor
from slowvid.utils.files import pathmgr
from tests.datasets.frame_data import write_frames, write_ssv2_labels
from tests.datasets.videos import moving_frames, sound_packets, write_video, write_with_sound
from tests.engine.runs import TINY, table
from tests.inference.support import QUIET, scores_in, slowvid, small_checkpoint
from tests.support import ROOT, run_here

CLOSE = {"rtol": 0, "atol": 1e-6}


def only_test(checkpoint, folder, *overrides):
    """Test a checkpoint under its own config, and return the rows of test_predictions.csv."""
    (folder / "own.yaml").write_text(read_checkpoint(str(checkpoint))["cfg"])
    options = ("TRAIN.ENABLE", False, "TEST.CHECKPOINT_FILE_PATH", str(checkpoint), *QUIET)
    run_here(folder / "own.yaml", folder / "run", *options, "TEST.NUM_WORKERS", 0, *overrides)
    return table(folder / "run/test_predictions.csv")


def test_a_runs_folder_gives_the_scores_of_its_test(tmp_path):
    run_here(TINY, tmp_path / "run", *QUIET, "TRAIN.MIXED_PRECISION", True, "TASK", "mine")
    tested = table(tmp_path / "run/test_predictions.csv")
    [folder] = (tmp_path / "run").glob("moving_digits*/test")
    slowvid("predict", tmp_path / "run", folder, "--out", tmp_path / "out.csv")
    rows = table(tmp_path / "out.csv")
    torch.testing.assert_close(scores_in(rows), scores_in(tested), **CLOSE)
    assert [row["prediction_name"] for row in rows] == [row["prediction_name"] for row in tested]
    assert [row["video"] for row in rows] == [str(folder.parent / r["video"]) for r in tested]


@pytest.mark.parametrize(
    ("family", "keys"),
    [
        ("slowfast", {}),
        ("x3d", {"DATA.ENSEMBLE_METHOD": "max", "DATA.REVERSE_INPUT_CHANNEL": True}),
        ("mvitv2", {"TEST.NUM_SPATIAL_CROPS": 1, "DATA.TRAIN_JITTER_SCALES": [40, 40]}),
    ],
)
def test_scores_are_the_tests_for_any_views(tmp_path, videos, family, keys):
    small_checkpoint(tmp_path / "model.pyth", family, **keys)
    (tmp_path / "test.csv").write_text("".join(f"{video} 0\n" for video in videos))
    rows = only_test(tmp_path / "model.pyth", tmp_path, "DATA.PATH_TO_DATA_DIR", str(tmp_path))
    scores = torch.stack([Predictor(tmp_path / "model.pyth").scores(video) for video in videos])
    torch.testing.assert_close(scores, scores_in(rows), **CLOSE)
    assert (scores[0] - scores[1]).abs().max() > 1e-4


@pytest.mark.parametrize("dataset", ["charades", "ssv2"])
def test_frame_data_sets_keep_their_own_clips_crop_and_colours(tmp_path, dataset):
    write_frames(tmp_path, "val.csv", {"v": 30}, lambda *_: "1,3")
    write_ssv2_labels(tmp_path, {}, {"v": 1}, num_classes=5)
    for path, frame in zip(sorted(tmp_path.glob("v/*.png")), moving_frames(30), strict=True):
        Image.fromarray(frame).save(path)
    keys = {"TEST.DATASET": dataset, "TEST.NUM_SPATIAL_CROPS": 1, "DATA.SAMPLING_RATE": 2}
    keys |= {"DATA.REVERSE_INPUT_CHANNEL": True, "DATA.MEAN": [0.2, 0.4, 0.6]}
    if dataset == "charades":
        keys |= {
            "DATA.MULTI_LABEL": True,
            "MODEL.HEAD_ACT": "sigmoid",
            "MODEL.LOSS_FUNC": "bce_logit",
        }
    small_checkpoint(tmp_path / "model.pyth", class_names=(), **keys)
    tested = only_test(tmp_path / "model.pyth", tmp_path, "DATA.PATH_TO_DATA_DIR", str(tmp_path))
    slowvid("predict", tmp_path / "model.pyth", tmp_path / "v", "--out", tmp_path / "out.csv")
    rows = table(tmp_path / "out.csv")
    torch.testing.assert_close(scores_in(rows), scores_in(tested), **CLOSE)
    assert rows[0].get("predictions") == tested[0].get("predictions")


def test_printed_lines_and_json(tmp_path, checkpoint, videos, capsys):
    scores = Predictor(checkpoint, overrides=["TEST.NUM_SPATIAL_CROPS", 1]).scores(videos[0])
    first, second = scores.argsort(descending=True)[:2].tolist()
    slowvid("predict", checkpoint, "--top", 2, videos[0], "--crops", 1)
    named = (f"{'abcde'[c]} {scores[c]:.3f}" for c in (first, second))
    assert capsys.readouterr().out == f"{videos[0]}  {', '.join(named)}\n"
    slowvid("predict", checkpoint, videos[0], "--crops", 1, "--out", tmp_path / "out.json")
    [result] = json.loads((tmp_path / "out.json").read_text())
    assert result["video"] == str(videos[0]) and torch.tensor(result["scores"]).equal(scores)
    best = {"label": first, "name": "abcde"[first], "score": result["scores"][first]}
    assert len(result["top"]) == 3 and result["top"][0] == best


def test_bad_files_lose_no_other_result(tmp_path, checkpoint, videos):
    (tmp_path / "videos/aa.mp4").write_text("no video")
    (tmp_path / "empty").mkdir()
    inputs = [tmp_path / "gone.mp4", tmp_path / "empty", tmp_path / "videos"]
    with pytest.raises(SystemExit, match=r"3 video.*\n.*gone.mp4.*\n.*empty.*\n.*aa.mp4"):
        slowvid("predict", checkpoint, *inputs, "--out", tmp_path / "out.csv")
    assert [row["video"] for row in table(tmp_path / "out.csv")] == list(map(str, videos))
    with pytest.raises(SystemExit, match="gone"):
        slowvid("predict", checkpoint, inputs[0], "--out", tmp_path / "out.csv")
    assert len(table(tmp_path / "out.csv")) == 3
    with pytest.raises(DecodeError):
        Predictor(checkpoint).scores(tmp_path / "gone.mp4")


def test_an_interrupt_keeps_the_results_so_far(tmp_path, checkpoint, videos, monkeypatch):
    predict_batch = WindowPredictor.predict_batch

    def interrupted(self, quantity, windows):
        if any(path == str(videos[2]) for path, _ in windows):
            raise KeyboardInterrupt
        return predict_batch(self, quantity, windows)

    monkeypatch.setattr(WindowPredictor, "predict_batch", interrupted)
    with pytest.raises(SystemExit, match="130"):
        slowvid("predict", checkpoint, *videos, "--out", tmp_path / "out.json")
    assert len(json.loads((tmp_path / "out.json").read_text())) == 2


def test_names_do_not_become_formulas(tmp_path, videos, monkeypatch):
    small_checkpoint(tmp_path / "model.pyth", class_names=[f"={c}()" for c in "abcde"])
    monkeypatch.chdir(tmp_path)
    shutil.copy(videos[0], "=1+1.mp4")
    slowvid("predict", "model.pyth", "=1+1.mp4", "--out", "out.csv")
    [row] = table("out.csv")
    assert row["video"] == "./=1+1.mp4" and row["prediction_name"].startswith("'=")


def test_pyslowfasts_files_need_a_config(tmp_path, checkpoint, videos, capsys):
    ours = read_checkpoint(str(checkpoint))
    theirs = tmp_path / "run/checkpoints/checkpoint_epoch_00003.pyth"
    theirs.parent.mkdir(parents=True)
    torch.save({"epoch": 2, "model_state": ours["model_state"], "cfg": "theirs"}, theirs)
    with pytest.raises(SystemExit, match="--cfg"):
        slowvid("predict", theirs, videos[0])
    (tmp_path / "base.yaml").write_text(ours["cfg"])
    (config := tmp_path / "theirs.yaml").write_text(
        "_BASE_: base.yaml\nMODEL.CLASS_NAMES: []\nNUM_GPUS: 8\n"
        "BN: {NORM_TYPE: sync_batchnorm, NUM_SYNC_DEVICES: 4}\n"
    )
    assert Predictor(tmp_path / "run", config).class_names == list("01234")
    (tmp_path / "names.txt").write_text("a\nb\nc\nd\ne\n")
    slowvid("predict", checkpoint, videos[0])
    naming = ("--opts", "DATA.CLASS_FILE", tmp_path / "names.txt")
    slowvid("predict", theirs, videos[0], "--cfg", config, *naming)
    first, second = capsys.readouterr().out.splitlines()
    assert first == second


def test_code_that_a_checkpoint_names_runs_only_when_asked(tmp_path, checkpoint, videos):
    (plugin := tmp_path / "named_by_checkpoint.py").write_text(
        "from slowvid.models import MODEL_REGISTRY\n"
        "open(__file__ + '.ran', 'w').close()\n"
        "CONFIG_DEFAULTS = {'MINE': {'WIDTH': 1}}\n"
        "@MODEL_REGISTRY.register()\n"
        "def Wrapped(cfg):\n"
        "    assert cfg.MINE.WIDTH == 7\n"
        "    return MODEL_REGISTRY.get('SlowFast')(cfg)\n"
    )
    content = read_checkpoint(str(checkpoint))
    content["cfg"] += f"PROJECTS: [{plugin}]\nHOOKS: [{plugin}]\nMINE: {{WIDTH: 7}}\n"
    content["cfg"] += "SETS: {other: {MINE: {WIDTH: 2}}}\nTEST.SETS: [other]\n"
    torch.save(content, tmp_path / "plain.pyth")
    content["cfg"] += "MODEL.MODEL_NAME: Wrapped\n"
    torch.save(content, tmp_path / "custom.pyth")
    expected = Predictor(checkpoint).scores(videos[0])
    assert Predictor(tmp_path / "plain.pyth").scores(videos[0]).equal(expected)
    with pytest.raises(SystemExit, match="--opts PROJECTS"):
        slowvid("predict", tmp_path / "custom.pyth", videos[0])
    assert not list(tmp_path.glob("*.ran"))
    trusting = Predictor(tmp_path / "custom.pyth", overrides=["PROJECTS", [str(plugin)]])
    assert trusting.scores(videos[0]).equal(expected)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--opts", "SOLVER.BASE_LR", "1"], "has no effect"),
        (["--opts", "RESNET.WIDTH_PER_GROUP", "4"], "does not fit"),
        (["--device", "cuda:99"], "no device"),
        (["--draw", "a.gif"], "name a folder"),
        (["--out", "a.txt"], "--out must be a file that ends in .csv"),
        (["--window", "0"], "--window: '0' is not a number of seconds"),
    ],
)
def test_mistakes_get_a_message(checkpoint, videos, capsys, words, message):
    with pytest.raises(SystemExit) as stopped:
        slowvid("predict", checkpoint, videos[0], *words)
    assert message in f"{stopped.value} {capsys.readouterr().err}"  # argparse prints its own.


@pytest.mark.slow
def test_a_task_without_scores_is_refused_by_name(tmp_path, videos):
    run_here(ROOT / "tests/projects/videomoco/tiny.yaml", tmp_path / "run", *QUIET)
    with pytest.raises(SystemExit, match="It gives features"):
        slowvid("predict", tmp_path / "run", videos[0])
    cfg = load_config(tmp_path / "run/resolved_config.yaml")
    video = build_dataset(cfg, "test").catalog.path(0)
    assert Predictor(tmp_path / "run").features(video).std() > 0


def test_labels_are_drawn_on_a_copy_of_every_frame(tmp_path, checkpoint):
    frames = np.full((30, 97, 161, 3), 128, np.uint8)
    frames[15:, 60:] = 250
    source = write_video(tmp_path / "in.mkv", frames, pix_fmt="yuv444p")
    words = ("predict", checkpoint, source, "--window", 0.5, "--draw", tmp_path / "out.mp4")
    slowvid(*words)
    drawn = torch.stack(list(iter_frames(tmp_path / "out.mp4"))).float()
    assert drawn.shape == (30, 98, 162, 3)
    corner = drawn[:, :40, :45]
    assert corner.amin((1, 2, 3)).max() < 60 and corner.amax((1, 2, 3)).min() > 180
    assert (drawn[:, :50, 100:] - 128).abs().max() < 6
    changes = (corner[1:] - corner[:-1]).abs().mean((1, 2, 3))
    assert changes.argmax() == 14


def test_drawn_copies_keep_their_folders_and_sound(tmp_path, checkpoint, videos, caplog):
    write_with_sound(tmp_path / "videos/a.mov", "aac")
    write_with_sound(tmp_path / "videos/old.avi", "pcm_mulaw")
    slowvid("predict", checkpoint, tmp_path / "videos", "--draw", tmp_path / "out")
    made = {str(p.relative_to(tmp_path / "out")) for p in (tmp_path / "out").rglob("*.*")}
    assert made == {"a.mov.mp4", "a.mp4.mp4", "old.mp4", "deep/b.mp4", "deep/c.mp4"}
    assert sound_packets(tmp_path / "out/a.mov.mp4") and "old.mp4 is silent" in caplog.text
    with pytest.raises(SystemExit, match="among the inputs"):
        slowvid("predict", checkpoint, videos[1], "--draw", videos[1].parent)


def test_a_drawing_that_fails_costs_no_result(tmp_path, checkpoint, videos):
    (tmp_path / "drawn.v1").mkdir()
    (tmp_path / "drawn.v1/deep").touch()
    words = ("--draw", tmp_path / "drawn.v1", "--out", tmp_path / "out.csv")
    with pytest.raises(SystemExit, match=r"2 video.*\n.*Cannot write.*b.mp4"):
        slowvid("predict", checkpoint, tmp_path / "videos", videos[0], *words)
    assert len(table(tmp_path / "out.csv")) == 3


@pytest.mark.gpu
def test_a_gpu_gives_the_cpus_results(tmp_path, checkpoint, videos):
    on_cpu, on_gpu = (Predictor(checkpoint, device=name) for name in ("cpu", "cuda"))
    close = {"rtol": 1e-2, "atol": 1e-2}  # TF32.
    torch.testing.assert_close(on_gpu.scores(videos[0]), on_cpu.scores(videos[0]), **close)
    slowvid("extract", checkpoint, *videos, "--out", tmp_path / "out", "--workers", 2)
    features = torch.from_numpy(np.load(tmp_path / "out/features.npy"))
    torch.testing.assert_close(features[0], on_cpu.features(videos[0]), **close)


def misbehave(monkeypatch, method, **by_name):
    """Let the decoder do something else than `method` for the files with these stems."""
    real = getattr(VideoFile, method)

    def replacement(self, *args):
        by_name.get(Path(self.path).stem, lambda: None)()
        return real(self, *args)

    monkeypatch.setattr(VideoFile, method, replacement)


def crash():
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize(("method", "words"), [("pick", ()), ("play", ("--window", 9))])
def test_a_crash_a_hang_or_an_odd_error_costs_only_its_video(
    tmp_path, checkpoint, videos, monkeypatch, method, words
):
    slowvid("predict", checkpoint, *videos[::-1], *words, "--out", tmp_path / "good.csv")
    bad = [shutil.copy(videos[0], tmp_path / f"{name}.mp4") for name in ("crash", "hang", "odd")]
    misbehave(monkeypatch, method, crash=crash, hang=lambda: time.sleep(600), odd=lambda: 1 / 0)
    inputs = [video for pair in zip(bad, videos[::-1], strict=True) for video in pair]
    causes = r"3 video.*\n.*crash.mp4.*crashed.*\n.*hang.mp4.*hung.*\n.*odd.mp4.*ZeroDivision"
    with pytest.raises(SystemExit, match=causes):
        slowvid("predict", checkpoint, *inputs, *words, "--timeout", 2, "--out", tmp_path / "a.csv")
    assert table(tmp_path / "a.csv") == table(tmp_path / "good.csv")


def test_a_crash_while_drawing_leaves_the_results_and_no_half_file(
    tmp_path, checkpoint, videos, monkeypatch
):
    misbehave(monkeypatch, "__iter__", a=crash)
    words = ("--draw", tmp_path / "drawn", "--out", tmp_path / "out.csv")
    with pytest.raises(SystemExit, match=r"a\.mp4 was not drawn.*crashed"):
        slowvid("predict", checkpoint, *videos[:2], *words)
    assert len(table(tmp_path / "out.csv")) == 2
    assert [path.name for path in (tmp_path / "drawn").rglob("*.*")] == ["b.mp4"]


def test_a_signed_urls_token_is_neither_printed_nor_written(
    tmp_path, checkpoint, videos, monkeypatch, capsys
):
    good, bad = (f"https://videos.invalid/{name}.mp4?token=se.cret" for name in ("good", "bad"))
    fetched = {good: str(videos[0]), bad: str(tmp_path / "gone")}
    monkeypatch.setattr(pathmgr, "get_local_path", fetched.get)
    out, allow = tmp_path / "out", ("--opts", "DATA.ALLOW_URLS", True)
    slowvid("predict", checkpoint, good, "--draw", out, *allow)
    slowvid("predict", checkpoint, good, "--out", out / "a.csv", *allow)
    with pytest.raises(SystemExit, match=r"bad\.mp4") as refusal:
        slowvid("predict", checkpoint, bad, videos[0])  # Refused before it is opened.
    said = f"{capsys.readouterr()} {refusal.value} {table(out / 'a.csv')} {os.listdir(out)}"
    assert said.count("videos.invalid") == 3 and "token=" not in said and "cret" not in said
    assert "token" not in result_name(good, ".npz")
