"""The choice of the dtype. torch emulates bfloat16 for these tests."""

import functools

import numpy as np
import pytest
import torch
from torch import nn

from slowvid.checkpoint.files import read_checkpoint, write_checkpoint
from slowvid.config import default_config
from slowvid.inference import Predictor
from slowvid.inference.windows import WindowPredictor
from slowvid.models import packed_linear
from slowvid.runtime import dtypes
from slowvid.runtime.runner import Runner
from slowvid.tasks.loaded_model import load_trained
from tests.inference.support import slowvid
from tests.models.pretrained import support as pretrained
from tests.support import emulate_bfloat16

CPU = torch.device("cpu")
#: What torch reports of a CPU, whether oneDNN has bfloat16 kernels for it, and the right dtype.
CPUS = {
    "AVX2": ({"avx2": True}, False, torch.float32),
    "AVX2 that only converts bfloat16": (
        {"avx2": True, "avx_ne_convert": True},
        True,
        torch.float32,
    ),
    "AVX-512": ({"avx2": True, "avx512_f": True}, True, torch.float32),
    "AVX512_BF16": ({"avx512_f": True, "avx512_bf16": True}, True, torch.bfloat16),
    "AMX": ({"avx512_f": True, "amx_bf16": True}, True, torch.bfloat16),
    "Arm": ({"neon": True, "bf16": False}, False, torch.float32),
    "Arm with bfloat16": ({"neon": True, "bf16": True}, True, torch.bfloat16),
}


@pytest.fixture
def native_bfloat16(monkeypatch, tmp_path):
    """Treat this CPU as one with bfloat16, and the tiny models as large."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    emulate_bfloat16(monkeypatch)
    monkeypatch.setattr(dtypes, "MIN_CROP_SIZE", 0)
    monkeypatch.setattr(packed_linear, "_MIN_WEIGHT_ELEMENTS", 0)


def chosen(features, *overrides):
    cfg = default_config(["DATA.NUM_FRAMES", 1, *overrides])
    return Runner(nn.Identity(), cfg, CPU, features=features).dtype


def mean_colour(clips):
    return clips.float().mean((1, 2, 3))


@pytest.mark.parametrize("cpu", CPUS)
def test_each_kind_of_cpu_gets_its_fastest_dtype(monkeypatch, cpu):
    capabilities, has_kernels, expected = CPUS[cpu]
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: has_kernels)
    assert chosen(mean_colour) == expected
    assert chosen(mean_colour, "TEST.DTYPE", "float32") == torch.float32
    assert chosen(mean_colour, "DATA.TEST_CROP_SIZE", 64) == torch.float32
    assert chosen(None) == torch.float32


def test_a_dtype_that_the_device_lacks_is_replaced_with_a_warning(caplog):
    assert chosen(mean_colour, "TEST.DTYPE", "float16") == torch.float32
    assert "TEST.DTYPE is float16, which the device cpu does not have" in caplog.text


@pytest.mark.parametrize(("offset", "expected"), [(0, torch.bfloat16), (300, torch.float32)])
def test_a_network_that_loses_its_features_stays_in_float32(
    native_bfloat16, tiny, offset, expected
):
    trained = load_trained(tiny("dinov2").folder)
    # The next norm removes the offset, but bfloat16 has then rounded the signal away.
    trained.net.backbone.model.embeddings.patch_embeddings.projection.bias += offset
    assert WindowPredictor(trained, "cpu").runner.dtype == expected


@pytest.mark.parametrize("recipe", [pretrained.FROZEN, pretrained.LORA])
def test_predict_equals_the_test_in_bfloat16(native_bfloat16, tmp_path, tiny, data, recipe, capsys):
    one_at_a_time = ("TEST.BATCH_SIZE", 1, "SOLVER.MAX_EPOCH", 2)
    run = pretrained.run(recipe, tmp_path / "run", tiny("xclip").folder, data, *one_at_a_time)
    assert load_trained(str(run)).metadata.values["TEST.DTYPE"] == "bfloat16"
    assert "on cpu, float32 (TEST.DTYPE bfloat16)" in capsys.readouterr().out
    tested = pretrained.scores_of(run)
    videos = [data / name for name in tested]
    predictor, exact = Predictor(run), Predictor(run, overrides=["TEST.DTYPE", "float32"])
    scores = predictor.scores(videos)
    np.testing.assert_allclose(scores, list(tested.values()), atol=1e-5)
    assert not scores.equal(scores.bfloat16().float())  # The head has computed in float32.
    features, exact_features = predictor.features(videos), exact.features(videos)
    assert (features - exact_features).abs().max() > 1e-4
    assert torch.cosine_similarity(features, exact_features).min() > 0.999

    # A checkpoint of an earlier release does not have the option.
    path = load_trained(str(run)).path
    content = read_checkpoint(path)
    content["cfg"] = content["cfg"].replace("  DTYPE: bfloat16\n", "")
    write_checkpoint(str(tmp_path / "old.pyth"), content)
    assert Predictor(tmp_path / "old.pyth").features(videos).equal(exact_features)

    # Repeating the finished run in another dtype changes both its test and `predict`.
    pretrained.run(recipe, run, tiny("xclip").folder, data, *one_at_a_time, "TEST.DTYPE", "float32")
    assert Predictor(run).features(videos).equal(exact_features)


def test_extracted_features_of_another_dtype_are_computed_again(
    native_bfloat16, tmp_path, tiny, video, capsys
):
    for dtype, kept in [("auto", 0), ("bfloat16", 1), ("float32", 0)]:
        words = (tiny("clip").folder, video, "--out", tmp_path / "out")
        slowvid("extract", *words, "--opts", "TEST.DTYPE", dtype)
        assert f"and kept {kept} from" in capsys.readouterr().out


@pytest.mark.slow
def test_a_compiled_model_runs_in_bfloat16_too(native_bfloat16, tiny, video, monkeypatch):
    zero_shot = ["MODEL.HEAD", "text", "MODEL.CLASS_NAMES", ["day", "night"]]
    zero_shot += ["DATA.WHOLE_PICTURE", False]  # The mean of two views is no bfloat16 number.
    expected = Predictor(tiny("clip").folder, overrides=zero_shot).features(video)
    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend="eager"))
    compiled = Predictor(tiny("clip").folder, overrides=[*zero_shot, "COMPILE", True])
    features = compiled.features(video)
    assert features.equal(features.bfloat16().float())
    assert torch.cosine_similarity(features, expected, dim=0) > 0.999
    assert compiled.scores(video).dtype == torch.float32
