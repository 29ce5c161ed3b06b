"""A backbone computes nothing twice: views across commands, and frames across windows."""

import os
import shutil
import subprocess

import numpy as np
import pytest
import safetensors.torch
import torch

from slowvid.inference import Predictor
from slowvid.models.pretrained.families.dinov2 import Dinov2
from slowvid.models.pretrained.families.xclip import XClip
from slowvid.runtime import dtypes
from tests.datasets.videos import moving_frames, write_video
from tests.engine.runs import table
from tests.inference.senders import running
from tests.inference.support import scores_in, slowvid, stacked
from tests.models.pretrained.support import FROZEN, ZERO_SHOT, scores_of
from tests.support import run_here

CLASSES = ["dark room", "light room"]
TEXT_HEAD = ["MODEL.HEAD", "text", "MODEL.CLASS_NAMES", CLASSES]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """The default folder of the view cache, which has its default size."""
    monkeypatch.delenv("SLOWVID_VIEW_CACHE_GB", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/slowvid/features/views"


def count_rows(monkeypatch, owner, method):
    """Return a list that gets the number of rows of each call. Blank trial clips do not count."""
    counts, original = [], getattr(owner, method)

    def counted(self, rows):
        if rows.flatten(1).std(1).any():
            counts.append(len(rows))
        return original(self, rows)

    monkeypatch.setattr(owner, method, counted)
    return counts


@pytest.mark.parametrize("has_bfloat16", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_zero_shot_extract_a_frozen_run_and_predict_encode_each_view_once(
    tiny, data, cache, tmp_path, monkeypatch, has_bfloat16
):
    backbone = tiny("xclip").folder
    if has_bfloat16:
        monkeypatch.setattr(dtypes, "native_half_dtypes", lambda device: [torch.bfloat16])
        monkeypatch.setattr(dtypes, "MIN_CROP_SIZE", 0)
        monkeypatch.setattr(dtypes, "MIN_COSINE", 0)
        # The first use of a backbone checks the dtype on a made-up clip.
        assert Predictor(backbone)._model.runner.dtype == torch.bfloat16
    encoded = count_rows(monkeypatch, XClip, "_encode")
    options = ["MODEL.BACKBONE", backbone, "DATA.PATH_TO_DATA_DIR", str(data)]
    run_here(ZERO_SHOT, tmp_path / "zero_shot", *options)
    assert sum(encoded) == len(scores_of(tmp_path / "zero_shot"))
    slowvid("extract", backbone, data, "--out", tmp_path / "features")
    run_here(FROZEN, tmp_path / "frozen", *options, "SOLVER.MAX_EPOCH", 1)
    slowvid("predict", tmp_path / "frozen", data)
    slowvid("predict", backbone, data, "--classes", *CLASSES, "--out", tmp_path / "cached.csv")
    assert sum(encoded) == 30 == len(list(cache.glob("*/*.npz")))

    monkeypatch.setenv("SLOWVID_VIEW_CACHE_GB", "0")
    slowvid("predict", backbone, data, "--classes", *CLASSES, "--out", tmp_path / "fresh.csv")
    assert sum(encoded) == 60
    cached, fresh = (scores_in(table(tmp_path / name)) for name in ("cached.csv", "fresh.csv"))
    torch.testing.assert_close(cached, fresh, rtol=0, atol=0.02 if has_bfloat16 else 1e-5)


def test_an_entry_belongs_to_its_pixels_and_its_weights(tiny, cache, tmp_path):
    path = write_video(tmp_path / "a.mp4", moving_frames(8))
    model, status = Predictor(tiny("xclip").folder), path.stat()
    model.features(path)
    write_video(path, moving_frames(8, seed=1))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    # Bytes are never looked up in the cache.
    torch.testing.assert_close(model.features(path), model.features(path.read_bytes()))

    other_folder = shutil.copytree(tiny("xclip").folder, tmp_path / "other")
    weights = safetensors.torch.load_file(other_folder / "model.safetensors")
    weights["visual_projection.weight"] = -weights["visual_projection.weight"]
    safetensors.torch.save_file(weights, other_folder / "model.safetensors", {"format": "pt"})
    assert not torch.allclose(Predictor(other_folder).features(path), model.features(path))


def test_arrays_bytes_and_live_video_leave_the_disk_alone(tiny, cache, tmp_path):
    frames = np.asarray(moving_frames(8))
    path = write_video(tmp_path / "a.ts", frames)
    model = Predictor(tiny("xclip").folder, overrides=TEXT_HEAD)
    model.scores([frames, path.read_bytes()])
    stream = model.stream(30, 0.2)
    assert [window for frame in frames for window in stream.push(frame)]
    with running(["cat", path], stdout=subprocess.PIPE) as sender:
        assert list(model.watch(f"/dev/fd/{sender.stdout.fileno()}"))
    assert not cache.exists()
    model.scores(path)
    assert cache.exists()


def test_predict_goes_on_without_a_cache_folder(tiny, video, cache, tmp_path, capsys):
    (tmp_path / "file").touch()
    options = ["--opts", "PROBE.CACHE_DIR", tmp_path / "file/cache"]
    slowvid("predict", tiny("xclip").folder, video, "--classes", *CLASSES, *options)
    assert CLASSES[0] in capsys.readouterr().out and not cache.exists()


def test_an_image_backbone_encodes_each_frame_of_overlapping_windows_once(tiny, monkeypatch):
    frames, overrides = np.asarray(moving_frames(24)), ["DATA.NUM_FRAMES", 4]
    model = Predictor(tiny("dinov2").folder, overrides=[*overrides, "TEST.BATCH_SIZE", 2])
    encoded = count_rows(monkeypatch, Dinov2, "_embed_frames")
    # Five windows of 8 frames, of which each uses every second one.
    timeline = stacked(model.feature_timeline(frames, 8 / 30, 4 / 30))
    assert sum(encoded) == 12

    monkeypatch.setattr("slowvid.models.pretrained.backbone.active_reuse", lambda _: None)
    alone = model.features([frames[start : start + 8] for start in range(0, 17, 4)])
    assert sum(encoded) == 12 + 20
    torch.testing.assert_close(timeline, alone)
