"""`export --precision`, on a run whose data was split automatically."""

import re
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch import nn

from slowvid.checkpoint.files import write_checkpoint
from slowvid.config import dump_config
from slowvid.datasets import build_dataset
from slowvid.inference import Predictor
from slowvid.models import MODEL_REGISTRY
from tests.datasets.videos import moving_frames, write_video
from tests.inference.support import slowvid
from tests.support import make_config


@MODEL_REGISTRY.register()
class ConvAndLinear(nn.Module):
    """Has each kind of weight that is shrunk: a kernel, a table, and matrices of any width."""

    def __init__(self, cfg):
        super().__init__()
        self.patches = nn.Conv3d(3, 200, (2, 4, 4), (2, 4, 4))
        self.positions = nn.Parameter(torch.randn(1, 16, 200) / 10)
        self.hidden = nn.Linear(200, 512)
        self.head = nn.Linear(512, 2)

    def forward(self, pathways):
        tokens = self.patches(pathways[0]).flatten(2).transpose(1, 2) + self.positions
        return self.head(self.hidden(tokens).relu().mean(1)).softmax(1)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """A run's folder with random weights, and its validation videos with their labels."""
    monkeypatch.chdir(tmp_path)
    for seed in range(12):
        path = tmp_path / "videos" / "ab"[seed % 2] / f"{seed}.mp4"
        write_video(path, moving_frames(4, 16, 16, seed))
    cfg = make_config(
        *("MODEL.MODEL_NAME", "ConvAndLinear", "MODEL.ARCH", "single", "MODEL.NUM_CLASSES", 2),
        *("MODEL.CLASS_NAMES", list("ab"), "DATA.NUM_FRAMES", 2, "DATA.SAMPLING_RATE", 1),
        *("DATA.TRAIN_JITTER_SCALES", [16, 16], "TEST.NUM_ENSEMBLE_VIEWS", 2),
        *("DATA.TRAIN_CROP_SIZE", 16, "DATA.TEST_CROP_SIZE", 16, "OUTPUT_DIR", "first"),
        *("DATA.PATH_TO_DATA_DIR", "videos", "DATA.VAL_FRACTION", 0.5, "TEST.NUM_SPATIAL_CROPS", 1),
    )
    validation = build_dataset(cfg, "val")
    Path("first").rename("run")
    torch.manual_seed(0)
    model = ConvAndLinear(cfg)

    def save():
        content = {"model_state": model.state_dict(), "class_names": list("ab")}
        write_checkpoint(CHECKPOINT, {**content, "cfg": dump_config(cfg)})

    save()
    videos = {validation.media(n)[0]: validation.label_of(n) for n in range(len(validation))}
    return model, save, videos


CHECKPOINT = "run/checkpoints/model.pyth"


@pytest.mark.parametrize(
    ("precision", "bytes_per_weight", "tolerance"),
    [pytest.param("float16", 2.1, 1e-3, marks=pytest.mark.slow), ("int8", 1.4, 1e-2)],
)
def test_a_small_export_is_small_and_close(run, capsys, precision, bytes_per_weight, tolerance):
    model, _, videos = run
    slowvid("export", CHECKPOINT, "--out", "a.onnx", "--precision", precision)
    num_weights = sum(weight.numel() for weight in model.parameters())
    assert Path("a.onnx").stat().st_size < bytes_per_weight * num_weights + 20_000
    assert Path("a_predict.py").exists() and not Path("first").exists()

    clips = np.random.default_rng(0).integers(0, 256, (3, 2, 16, 16, 3), np.uint8)
    [scores] = onnxruntime.InferenceSession("a.onnx").run(None, {"clips": clips})
    predictor = Predictor(CHECKPOINT)
    np.testing.assert_allclose(scores, predictor.scores(clips), atol=tolerance)

    printed = capsys.readouterr().out
    assert f"On {len(videos)} validation videos" in printed
    assert f"0 of {len(videos)} predictions changed" in printed
    auc = roc_auc_score(list(videos.values()), predictor.scores(list(videos))[:, 1])
    assert float(re.search(r"auc goes from (\S+)", printed)[1]) == pytest.approx(auc, abs=1e-3)


@pytest.mark.slow
def test_a_model_that_breaks_is_refused_and_the_advice_works(run, capsys):
    model, save, _ = run
    # One huge weight in each row, for an input that is always 0, leaves no bits for the others.
    for zeroed in (model.patches.weight, model.patches.bias, model.positions[0].T):
        zeroed.data[::100] = 0
    model.hidden.weight.data[:, [0, 100]] = 1000
    model.head.weight.data *= 30
    save()
    options = ("--out", "a.onnx", "--check-videos", "videos", "--check-limit", 5, "--precision")
    with pytest.raises(SystemExit, match=r"(?s)this model breaks.*On 5 videos.*precision float16"):
        slowvid("export", CHECKPOINT, *options, "int8")
    assert sorted(path.name for path in Path().iterdir()) == ["run", "videos"]
    slowvid("export", CHECKPOINT, *options, "float16")
    assert "0 of 5 predictions changed" in capsys.readouterr().out


def test_a_small_export_needs_videos_and_onnx(run, capsys):
    Path("videos").rename("moved")
    with pytest.raises(SystemExit, match="name other videos with --check-videos"):
        slowvid("export", CHECKPOINT, "--out", "a.onnx", "--precision", "int8")
    for options in ("--out a.pt2 --precision int8", "--out a.onnx --check-videos moved"):
        with pytest.raises(SystemExit):
            slowvid("export", CHECKPOINT, *options.split())
        assert "need" in capsys.readouterr().err
