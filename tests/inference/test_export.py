import json
import os

import numpy as np
import onnxruntime
import pytest
import torch
from torch.export.passes import move_to_device_pass

from slowvid.config import load_config
from slowvid.datasets import read_frames
from slowvid.inference import Predictor, exporting
from tests.datasets.videos import moving_frames, write_video
from tests.inference.support import filled, slowvid, small_checkpoint
from tests.models.fill import clip
from tests.models.reference_cases import RECIPES, REFERENCES
from tests.support import ROOT


def session(path):
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])


@pytest.fixture
def one_clip(tmp_path):
    """A video that is its own only view, and a batch of four of that view."""
    video = write_video(tmp_path / "a.mp4", moving_frames(8, 32, 32))
    return video, read_frames(video, range(8)).expand(4, -1, -1, -1, -1).contiguous()


@pytest.mark.parametrize(
    "family",
    ["slowfast", *(pytest.param(f, marks=pytest.mark.slow) for f in ("i3d", "mvit", "r3d"))],
)
def test_onnx_takes_frames_and_gives_the_scores_of_predict(tmp_path, one_clip, family):
    (video, clips), weights = one_clip, tmp_path / "model.pyth"
    small_checkpoint(weights, family)
    slowvid("export", weights, "--out", tmp_path / "model.onnx")
    onnx = session(tmp_path / "model.onnx")
    [scores] = onnx.run(["scores"], {"clips": clips.numpy()})
    np.testing.assert_allclose(scores, [Predictor(weights).scores(video)] * 4, rtol=1e-4)
    assert onnx.get_inputs()[0].shape == ["batch", 8, 32, 32, 3]
    facts = json.loads(onnx.get_modelmeta().custom_metadata_map["slowvid.json"])
    assert facts["class_names"] == list("abcde") and facts["crop_size"] == 32
    assert bytes(ROOT) not in (tmp_path / "model.onnx").read_bytes()


def test_a_program_of_features(tmp_path, checkpoint, one_clip):
    video, clips = one_clip
    path = tmp_path / os.fsdecode(b"caf\xe9/model.pt2")
    slowvid("export", checkpoint, "--features", "--out", path)
    with open(path, "rb") as file:
        features = torch.export.load(file).module()(clips)
    torch.testing.assert_close(features[3], Predictor(checkpoint).features(video))


@pytest.mark.slow
def test_a_program_moves_to_another_device_as_the_manual_says(tmp_path, checkpoint, one_clip):
    _, clips = one_clip
    slowvid("export", checkpoint, "--out", tmp_path / "model.pt2")
    program = move_to_device_pass(torch.export.load(tmp_path / "model.pt2"), "meta")
    scores = program.module()(clips.to("meta"))
    assert scores.is_meta and scores.shape == (4, 5)


@pytest.mark.parametrize("lead", [0, 30], ids=["unsure", "confident"])
def test_an_export_that_differs_is_not_kept(tmp_path, checkpoint, monkeypatch, lead):
    capture, wrap = exporting._capture, exporting._ExportWrapper

    def wrap_with_a_leading_class(trained, *options):
        trained.net.head.projection.bias.data[1] += lead
        return wrap(trained, *options)

    def capture_other_weights(model):
        model.net.head.projection.bias[0] += 0.01
        return capture(model)

    monkeypatch.setattr(exporting, "_ExportWrapper", wrap_with_a_leading_class)
    monkeypatch.setattr(exporting, "_capture", capture_other_weights)
    with pytest.raises(SystemExit, match="differs from the eager one"):
        slowvid("export", checkpoint, "--out", tmp_path / "model.pt2")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("X3D_M", marks=pytest.mark.slow),
        # CI exports these two families at a small size, above.
        pytest.param("SLOWFAST_8x8_R50", marks=pytest.mark.long),
        pytest.param("MVITv2_S_16x4", marks=pytest.mark.long),
    ],
)
def test_onnxruntime_matches_the_full_eager_model_and_pyslowfast(tmp_path, name):
    case, config = REFERENCES[name], RECIPES / f"{name}.yaml"
    model = filled(load_config(config))
    torch.save({"model_state": model.state_dict()}, tmp_path / "model.pyth")
    slowvid(
        "export",
        tmp_path / "model.pyth",
        "--cfg",
        config,
        "--pathways",
        "--out",
        tmp_path / "m.onnx",
    )
    onnx, pathways = session(tmp_path / "m.onnx"), clip(case["input_shapes"])
    inputs = {it.name: x.numpy() for it, x in zip(onnx.get_inputs(), pathways, strict=True)}
    [scores] = onnx.run(None, inputs)
    with torch.no_grad():
        eager = model(pathways).numpy()
    print(f"{name}: at most {np.abs(scores / eager - 1).max():.1e} from the eager model")
    np.testing.assert_allclose(scores, eager, rtol=1e-4)
    np.testing.assert_allclose(scores, case["output"], rtol=1e-4)
