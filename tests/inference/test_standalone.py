"""Exports as they are used without slowvid: their script, and what the files hold."""

import json
import runpy
import subprocess
import sys
import zipfile
from fractions import Fraction

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from slowvid.checkpoint.files import write_checkpoint
from slowvid.config import dump_config
from slowvid.config.defaults.clips import INTERPOLATIONS
from slowvid.datasets.transforms import spatial
from slowvid.inference import Predictor
from slowvid.inference.standalone import replacements
from slowvid.inference.standalone.bundling import script_text
from slowvid.models import MODEL_REGISTRY
from tests.datasets.videos import moving_frames, write_video
from tests.inference.support import slowvid
from tests.support import ROOT, free_port, make_config


@MODEL_REGISTRY.register()
class SeesDetail(nn.Module):
    """Scores each pixel of each frame with a weight of its own, so any other view shows."""

    def __init__(self, cfg):
        super().__init__()
        size = 3 * cfg.DATA.NUM_FRAMES * cfg.DATA.TEST_CROP_SIZE**2
        weights = torch.randn(size, 2, generator=torch.Generator().manual_seed(0))
        self.weights = nn.Parameter(weights / size**0.5)

    def forward(self, pathways):
        with torch.autocast("cpu", enabled=False):  # It is exported as a graph of its own.
            return (pathways[0].flatten(1) @ self.weights).softmax(1)


def export(folder, name, *keys):
    cfg = make_config(
        *("MODEL.MODEL_NAME", "SeesDetail", "MODEL.ARCH", "single", "MODEL.NUM_CLASSES", 2),
        *("MODEL.CLASS_NAMES", list("ab"), "DATA.NUM_FRAMES", 4, "DATA.SAMPLING_RATE", 2),
        *("DATA.TRAIN_JITTER_SCALES", [128, 160], "TEST.NUM_ENSEMBLE_VIEWS", 2),
        *("DATA.TRAIN_CROP_SIZE", 112, "DATA.TEST_CROP_SIZE", 112, "OUTPUT_DIR", str(folder)),
        *("TEST.DTYPE", "float32"),
        *keys,
    )
    content = {"model_state": SeesDetail(cfg).state_dict(), "class_names": list("ab")}
    write_checkpoint(str(folder / "model.pyth"), {**content, "cfg": dump_config(cfg)})
    slowvid("export", folder / "model.pyth", "--out", folder / name)
    return folder / name


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """Blocks under noise of single pixels, in files that each take another way through the code."""

    def write(name, height, width, count=13, darkening=1, **options):
        noise = np.random.default_rng(0).integers(0, 128, (height, width, 3), np.uint8)
        frames = (moving_frames(count, height, width) // 2 + noise) // darkening
        return str(write_video(folder / name, frames, options={"preset": "ultrafast"}, **options))

    def as_a_phone(stream):
        stream.codec_context.colorspace = 1
        stream.set_display_rotation(-90)

    def with_wide_pixels(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    folder = tmp_path_factory.mktemp("awkward")
    return [
        write("phone.mov", 360, 640, prepare=as_a_phone),
        write("variable.mkv", 48, 64, times=[0, 30, 60, 90, 400, *range(430, 670, 30)]),
        write("slow.ts", 150, 134, fps=10, prepare=with_wide_pixels),
        write("short.mp4", 48, 96, count=3, darkening=8),
        write("thin.mp4", 8, 96),
    ]


@pytest.mark.parametrize(
    "keys",
    [
        (),
        (
            *("TEST.NUM_SPATIAL_CROPS", 1, "DATA.USE_OFFSET_SAMPLING", True),
            *("DATA.WHOLE_PICTURE", True, "DATA.BRIGHTEN", True),
            *("DATA.ENSEMBLE_METHOD", "max", "DATA.REVERSE_INPUT_CHANNEL", True),
        ),
        (
            *("TEST.NUM_SPATIAL_CROPS", 1, "DATA.SAMPLING_RATE", 0, "DATA.CROP_ROUNDING", "down"),
            *("DATA.INTERPOLATION", "bicubic_antialiased", "DATA.DECODING_SHORT_SIZE", 0),
            *("DATA.AS_DISPLAYED", False),
        ),
    ],
)
def test_the_script_gives_the_results_of_predict(tmp_path, awkward, keys):
    export(tmp_path, "model.onnx", *keys)
    script = runpy.run_path(str(tmp_path / "model_predict.py"))["ExportedModel"]()
    predictor = Predictor(tmp_path / "model.pyth")
    for video in awkward:
        np.testing.assert_allclose(script.scores(video), predictor.scores(video), atol=1e-5)
        windows = zip(
            script.timeline(video, None, 0.2), predictor.timeline(video, None, 0.2), strict=True
        )
        for (*times, scores), (*expected_times, expected) in windows:
            assert times == expected_times
            np.testing.assert_allclose(scores, expected, atol=1e-5)


# Only the script's three packages and the standard library can be imported.
WITHOUT_TORCH = """
import runpy, sys
sys.modules.update(dict.fromkeys(["torch", "slowvid", "PIL", "tqdm", "cachetools", "onnx"]))
main = runpy.run_path("model_predict.py")["main"]
for command in sys.argv[1:]:
    main(command.split())
"""


@pytest.mark.slow
def test_the_script_prints_what_predict_prints_without_torch(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    export(tmp_path, "model.onnx", "MODEL.POSITIVE_CLASS", "a", "MODEL.THRESHOLDS", [["a", 0.45]])
    write_video(tmp_path / "a.mp4", moving_frames(60))
    (tmp_path / "bad.mp4").write_text("no video")
    commands = ["a.mp4", "a.mp4 --window 0.5 --top 1", "a.mp4 --events --stride 0.1"]
    commands += ["a.mp4 --events --threshold 0.4 --labels a b --gap 0.3 --shortest 0.2"]
    capsys.readouterr()
    for command in [*commands, "a.mp4"]:
        slowvid("predict", "model.pyth", *command.split())
    words = [sys.executable, "-c", WITHOUT_TORCH, *commands, "bad.mp4 a.mp4"]
    result = subprocess.run(words, capture_output=True, text=True)
    assert result.stdout == capsys.readouterr().out and " s  a 0." in result.stdout
    assert result.returncode == 1 and "error: bad.mp4: not a video" in result.stderr


@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
def test_the_script_resizes_to_the_pixels_of_torch(interpolation):
    random = np.random.default_rng(0)
    for height, width, *size in random.integers(1, 120, (30, 4)).tolist():
        clip = random.integers(0, 256, (2, height, width, 3), np.uint8)
        expected = spatial.resize_array(clip, *size, interpolation)
        assert np.array_equal(replacements.resize_array(clip, *size, interpolation), expected)


@pytest.mark.parametrize("name", ["model.onnx", "model.pt2"])
def test_an_export_replaces_its_like_and_holds_facts_but_no_path(tmp_path, capsys, name):
    export(tmp_path, name)
    path = export(tmp_path, name, "MODEL.POSITIVE_CLASS", "0")
    assert f"Using {tmp_path / 'model.pyth'}" in capsys.readouterr().err
    if name.endswith("onnx"):
        held = path.read_bytes()
        facts = {it.key: it.value for it in onnx.load(path).metadata_props}["slowvid.json"]
    else:
        with zipfile.ZipFile(path) as archive:
            held = b"".join(entry.encode() + archive.read(entry) for entry in archive.namelist())
        torch.export.load(path, extra_files=(extra := {"slowvid.json": ""}))
        facts = extra["slowvid.json"]
    assert json.loads(facts)["positive_class"] == "a"
    for folder in (ROOT, tmp_path, torch.__path__[0]):
        assert str(folder).encode() not in held


def test_the_script_starts_no_telemetry(tmp_path, monkeypatch):
    """With telemetry, importing ONNX Runtime stores a device id in the cache folder."""
    (tmp_path / "script.py").write_text(script_text("model.onnx"))
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    subprocess.run([sys.executable, tmp_path / "script.py", "--help"], check=True)
    assert not (tmp_path / "cache").exists()
