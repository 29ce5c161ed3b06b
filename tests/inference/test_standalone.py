"""Exports as they are used without slowvid: the manual's example, and what the files hold."""

import json
import zipfile

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from slowvid.checkpoint.files import write_checkpoint
from slowvid.config import dump_config
from slowvid.inference import Predictor
from slowvid.models import MODEL_REGISTRY
from tests.datasets.videos import moving_frames, write_video
from tests.docs.pages import blocks
from tests.inference.support import slowvid
from tests.support import ROOT, make_config

[EXAMPLE] = [text for _, text in blocks(ROOT / "docs/inference.md") if "onnxruntime" in text]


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
        *keys,
    )
    content = {"model_state": SeesDetail(cfg).state_dict(), "class_names": list("ab")}
    write_checkpoint(str(folder / "model.pyth"), {**content, "cfg": dump_config(cfg)})
    slowvid("export", folder / "model.pyth", "--out", folder / name)
    return folder / name


@pytest.fixture(scope="module")
def detailed(tmp_path_factory):
    """Blocks under noise of single pixels. The last is as from a phone that was held upright."""

    def write(name, height, width, fps, **options):
        noise = np.random.default_rng(0).integers(0, 128, (height, width, 3), np.uint8)
        frames = moving_frames(13, height, width) // 2 + noise
        return write_video(folder / name, frames, options=quick, fps=fps, **options)

    def as_a_phone(stream):
        stream.codec_context.colorspace = 1
        stream.set_display_rotation(-90)

    folder, quick = tmp_path_factory.mktemp("detailed"), {"preset": "ultrafast"}
    return [
        write("720p.mkv", 720, 1280, 25),
        write("1080p.mp4", 1080, 1920, 30),
        write("phone.mov", 1080, 1920, 30, prepare=as_a_phone),
    ]


@pytest.mark.parametrize(
    "keys",
    [
        (),
        (
            *("TEST.NUM_SPATIAL_CROPS", 1, "DATA.USE_OFFSET_SAMPLING", True),
            *("DATA.ENSEMBLE_METHOD", "max", "DATA.REVERSE_INPUT_CHANNEL", True),
        ),
        (
            *("TEST.NUM_SPATIAL_CROPS", 1, "DATA.SAMPLING_RATE", 0, "DATA.CROP_ROUNDING", "down"),
            *("DATA.INTERPOLATION", "bicubic_antialiased", "DATA.DECODING_SHORT_SIZE", 0),
        ),
    ],
)
def test_the_manuals_example_gives_the_scores_of_predict(tmp_path, monkeypatch, detailed, keys):
    monkeypatch.chdir(tmp_path)
    export(tmp_path, "model.onnx", *keys)
    write_video(tmp_path / "new.mp4", moving_frames(5))
    assert "slowvid" not in EXAMPLE.replace("slowvid.json", "") and "torch" not in EXAMPLE
    exec(EXAMPLE, example := {})
    predictor = Predictor("model.pyth")

    def error(video):
        return np.abs(example["classify"](video) - predictor.scores(video).numpy()).max()

    errors = [error(video) for video in [*detailed, "new.mp4"]]
    example["facts"]["decoding_short_side"] = 0
    unshrunk = max(map(error, detailed[:2]))
    print(f"At most {max(errors):.4f} from predict, and {unshrunk:.3f} without the shrinking.")
    assert max(errors) < 0.01 and (unshrunk > 0.02 or "DATA.DECODING_SHORT_SIZE" in keys)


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
