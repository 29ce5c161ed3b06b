import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch

from slowvid.datasets import read_frames
from slowvid.datasets.identity.copies import result_name
from slowvid.inference import Predictor, extraction
from slowvid.models import pack_pathways
from slowvid.runtime.reader import VideoReader
from tests.datasets.videos import moving_frames, write_video
from tests.engine.runs import table
from tests.inference.support import slowvid, small_checkpoint
from tests.support import ENV, wait_for


def test_features_are_what_the_classifier_reads(tmp_path):
    model = small_checkpoint(tmp_path / "model.pyth")
    video = write_video(tmp_path / "a.mp4", moving_frames(8, 32, 32))
    clip = (read_frames(video, range(8)) / 255 - 0.45) / 0.225
    features = Predictor(tmp_path / "model.pyth").features(video)
    with torch.no_grad():
        expected = model(pack_pathways(clip.permute(3, 0, 1, 2)[None], 4))[0]
        torch.testing.assert_close(model.head.projection(features).softmax(0), expected)


@pytest.mark.slow
def test_extracting_resumes_and_survives_a_bad_file(tmp_path, checkpoint, videos, capsys):
    out, predictor = tmp_path / "out", Predictor(checkpoint)
    command = ("extract", checkpoint, tmp_path / "videos", "--out", out, "--workers", 2)
    (bad := tmp_path / "videos/bad.mp4").touch()
    with pytest.raises(SystemExit, match=r"leave out 1 unreadable:\n.*bad\.mp4: the file is empty"):
        slowvid(*command)
    expected = np.stack([predictor.features(video) for video in videos])
    np.testing.assert_allclose(np.load(out / "features.npy"), expected, atol=1e-5)
    assert table(out / "features.csv") == [
        {"video": str(video), "start": "0.0", "end": str(round(frames / 30, 3))}
        for video, frames in zip(videos, (20, 25, 30), strict=True)
    ]

    write_video(bad, moving_frames(9))
    slowvid(*command)
    assert "Extracted 1 video(s), and kept 3" in capsys.readouterr().out
    np.testing.assert_allclose(np.load(out / "features.npy")[[0, 2, 3]], expected, atol=1e-5)

    small_checkpoint(tmp_path / "other.pyth", "x3d")
    with pytest.raises(SystemExit, match="weights was"):
        slowvid("extract", tmp_path / "other.pyth", *command[2:])
    with pytest.raises(SystemExit, match=r"clips_and_crops was \[3, 3\] and is \[1, 3\]"):
        slowvid(*command, "--clips", 1)
    with pytest.raises(SystemExit, match="model was"):
        slowvid(*command, "--opts", "SLOWFAST.ALPHA", 2)


def test_frames_that_are_written_over_count_as_a_new_video(tmp_path):
    (tmp_path / "1.png").write_text("old")
    before = result_name(str(tmp_path), ".npz")
    assert result_name(str(tmp_path), ".npz") == before
    (tmp_path / "1.png").write_text("newer")
    assert result_name(str(tmp_path), ".npz") != before


@pytest.mark.slow
def test_a_killed_extraction_of_windows_ends_as_an_undisturbed_one(tmp_path, checkpoint):
    videos = [
        write_video(tmp_path / f"in/{n:02}.mp4", moving_frames(90, seed=n)) for n in range(12)
    ]
    words = ["extract", checkpoint, tmp_path / "in", "--out", tmp_path / "out", "--stride", 0.2]
    command = [sys.executable, "-m", "slowvid", *map(str, words)]
    with subprocess.Popen(command, env=ENV, start_new_session=True) as process:
        wait_for(lambda: list(tmp_path.glob("out/videos/*/*.npz")))
        os.killpg(process.pid, signal.SIGKILL)
    assert not (tmp_path / "out/features.npy").exists()
    slowvid(*words)
    predictor = Predictor(checkpoint)
    windows = [(str(v), it) for v in videos for it in predictor.feature_timeline(v, stride=0.2)]
    rows = [(row["video"], float(row["start"])) for row in table(tmp_path / "out/features.csv")]
    assert rows == [(video, round(it.start, 3)) for video, it in windows]
    expected = np.stack([it.values for _, it in windows])
    np.testing.assert_allclose(np.load(tmp_path / "out/features.npy"), expected, atol=1e-5)


@pytest.fixture
def extract(tmp_path, checkpoint):
    return lambda *words: slowvid("extract", checkpoint, "--out", tmp_path / "out", *words)


def test_no_earlier_rows_outlast_a_command_that_fails_or_is_stopped(
    tmp_path, extract, videos, monkeypatch
):
    extract(videos[0])
    videos[0].write_text("no longer a video")
    with pytest.raises(SystemExit, match="1 unreadable"):
        extract(videos[0])
    assert not list(tmp_path.glob("out/features.*"))

    shutil.rmtree(tmp_path / "out")
    extract(videos[1])
    monkeypatch.setattr(
        extraction.Extractor, "_extract", lambda *_: signal.raise_signal(signal.SIGINT)
    )
    with pytest.raises(SystemExit, match="130"):
        extract(*videos[1:])
    assert not list(tmp_path.glob("out/features.*"))


def test_new_videos_add_to_a_folder_and_a_changed_one_is_read_again(
    tmp_path, extract, videos, capsys
):
    def listed():
        return [row["video"] for row in table(tmp_path / "out/features.csv")]

    extract(videos[0])
    first_row = np.load(tmp_path / "out/features.npy")[0]
    (tmp_path / "out/inputs.json").unlink()  # As in a folder of version 0.1.
    videos[0].rename(tmp_path / "away")
    with pytest.raises(SystemExit, match="would drop their rows"):
        extract(videos[1])
    (tmp_path / "away").rename(videos[0])
    for _ in range(2):
        extract(videos[1])
        assert listed() == [str(videos[0]), str(videos[1])]
    assert np.array_equal(np.load(tmp_path / "out/features.npy")[0], first_row)
    assert "Extracted 0 video(s), and kept 2" in capsys.readouterr().out
    write_video(videos[0], moving_frames(9))
    extract(videos[0])
    assert table(tmp_path / "out/features.csv")[-1]["end"] == "0.3"


def test_a_users_own_keys_count_also_in_a_folder_that_did_not_record_them(
    tmp_path, extract, videos, capsys
):
    (code := tmp_path / "with_a_gain.py").write_text(
        "from slowvid.models import MODEL_REGISTRY\n"
        "CONFIG_DEFAULTS = {'MINE': {'GAIN': 1}}\n"
        "@MODEL_REGISTRY.register()\n"
        "def WithAGain(cfg):\n"
        "    model = MODEL_REGISTRY.get('SlowFast')(cfg)\n"
        "    model.gain = cfg.MINE.GAIN\n"
        "    return model\n"
    )
    own = videos[0], "--opts", "PROJECTS", f"[{code}]", "MODEL.MODEL_NAME", "WithAGain", "MINE.GAIN"
    extract(*own, 1, "DATA.AS_DISPLAYED", False)  # As the first release decoded.
    recorded = json.loads((path := tmp_path / "out/extracted.json").read_text())
    first_release = list(recorded)[: list(recorded).index("model") + 1]
    path.write_text(json.dumps({key: recorded[key] for key in first_release}))
    extract(*own, 1)
    assert "Extracted 0 video(s), and kept 1" in capsys.readouterr().out
    with pytest.raises(SystemExit, match=r"MINE\.GAIN was 1 and is 2"):
        extract(*own, 2)
    path.write_text("")
    with pytest.raises(SystemExit, match="does not say how its folder was begun"):
        extract(*own, 2)


def test_damaged_files_and_those_of_an_unknown_decoder_are_recomputed(
    tmp_path, extract, videos, capsys
):
    extract(*videos)
    expected = np.load(tmp_path / "out/features.npy")
    damaged, old, _ = sorted(tmp_path.glob("out/videos/*/*.npz"))
    os.truncate(damaged, 100)
    with np.load(old) as stored:
        arrays = {name: 2 * stored[name] for name in ("features", "start", "end")}
    np.savez(old, **arrays)
    extract(*videos)
    assert "Extracted 2 video(s), and kept 1" in capsys.readouterr().out
    np.testing.assert_allclose(np.load(tmp_path / "out/features.npy"), expected, atol=1e-5)


def test_a_video_that_changes_while_it_is_read_is_not_stored(
    tmp_path, extract, videos, monkeypatch
):
    def replace_and_read(reader, video, *rest):
        shutil.copy(videos[1], video)
        return read(reader, video, *rest)

    read = VideoReader.read
    monkeypatch.setattr(VideoReader, "read", replace_and_read)
    with pytest.raises(SystemExit, match="changed while it was read"):
        extract(videos[0])
    assert not list(tmp_path.glob("out/videos/*/*.npz"))
