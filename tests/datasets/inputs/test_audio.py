"""The audio input's values, and what becomes of videos without audio."""

import ast
import importlib
import shutil

import numpy as np
import pytest
import torch

from slowvid.data_tools.encoder import VideoEncoder
from slowvid.datasets import SampleKey, build_dataset
from slowvid.datasets.builtin.demo.files import write_h264
from slowvid.datasets.decoder import open_video
from slowvid.datasets.inputs.audio import log_mel
from slowvid.utils.errors import UserError
from tests.datasets.inputs.timed_videos import CLIP_OPTIONS
from tests.datasets.videos import numbered_frames
from tests.support import ROOT, make_config


def test_the_spectrogram_is_that_of_torch_with_the_mel_filters_of_transformers():
    audio_utils = pytest.importorskip("transformers.audio_utils")
    samples = np.random.default_rng(0).normal(0, 0.1, 16000).astype(np.float32)
    window = torch.hann_window(400)
    # Each of the 100 windows is centred in its hop of 160 samples.
    padded = torch.nn.functional.pad(torch.from_numpy(samples), (176, 176))
    spectrum = torch.stft(padded, 512, 160, 400, window, center=False, return_complex=True)
    power = (spectrum.abs() / window.sum()).square().T.numpy()
    mel_power = power @ audio_utils.mel_filter_bank(257, 40, 0, 8000, 16000, mel_scale="htk")
    for steps in (100, 20):
        expected = np.log(mel_power.reshape(steps, -1, 40).mean(1) + 1e-8)
        np.testing.assert_allclose(log_mel(samples, 16000, steps, 40), expected, atol=1e-3)


@pytest.fixture
def dataset_of(tmp_path):
    """Build a training set from a label and whether it has audio, for each video."""
    write_h264(str(tmp_path / "True.mp4"), numbered_frames(5), 25, np.full(1600, 0.2), 8000)
    write_h264(str(tmp_path / "False.mp4"), numbered_frames(5), 25)

    def build(rows, *overrides):
        lines = ["path,label"]
        for number, (label, has_audio) in enumerate(rows):
            shutil.copy(tmp_path / f"{has_audio}.mp4", tmp_path / f"video{number}.mp4")
            lines.append(f"video{number}.mp4,{label}")
        for split in ("train", "val", "test"):
            (tmp_path / f"{split}.csv").write_text("\n".join(lines))
        folders = ("DATA.PATH_TO_DATA_DIR", str(tmp_path), "OUTPUT_DIR", str(tmp_path / "out"))
        cfg = make_config(*CLIP_OPTIONS, *folders, "DATA.ALLOW_OVERLAP", True, *overrides)
        return build_dataset(cfg, "train")

    return build


def test_a_video_without_audio_is_marked(dataset_of, caplog):
    dataset = dataset_of([("calm", True), ("calm", False), ("fight", True), ("fight", False)] * 5)
    heard, silent = dataset[SampleKey(0)], dataset[SampleKey(1)]
    assert heard["has_audio"].tolist() == [1] and heard["audio"].max() > 0.15
    assert silent["has_audio"].tolist() == [0] and not silent["audio"].any()
    assert "10 of the 20 train videos have no audio" in caplog.text
    assert "predicts" not in caplog.text


def test_a_mark_that_predicts_the_label_is_reported(dataset_of, caplog):
    dataset_of([("calm", True)] * 9 + [("fight", False)] * 8 + [("fight", True)])
    assert "100% of the videos without it are fight, and 10% of the others" in caplog.text
    rows = [(number, number > 5) for number in range(12)]
    dataset_of(rows, "TASK_NAME", "regression")
    assert "the mean of label is 2.5 without it, and 8.5 with it" in caplog.text


def test_data_without_any_audio_is_refused(dataset_of, tmp_path):
    with pytest.raises(UserError, match="None of the 2 train videos has audio"):
        dataset_of([("calm", False), ("fight", False)])
    original, copy, encoder = open_video(tmp_path / "True.mp4"), str(tmp_path / "c"), VideoEncoder()
    encoder.write(original, copy)
    with pytest.raises(UserError, match="was prepared without its audio"):
        assert open_video(copy).has_audio
    assert encoder.is_true_copy(original, copy)
    assert not encoder.is_true_copy(original, copy, keep_audio=True)


@pytest.mark.parametrize("name", ["audio", "arrays"])
def test_the_built_in_inputs_use_only_public_names(name):
    modules = ("slowvid.datasets", "slowvid.config", "slowvid.utils.errors")
    public = {name for module in modules for name in importlib.import_module(module).__all__}
    for node in ast.walk(ast.parse((ROOT / f"slowvid/datasets/inputs/{name}.py").read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("slowvid"):
            assert {alias.name for alias in node.names} <= public
        if isinstance(node, ast.Attribute):
            assert not node.attr.startswith("_") or node.attr == "__init__"
