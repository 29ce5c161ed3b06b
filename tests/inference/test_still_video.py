"""A window whose picture has not changed gets the last result."""

from fractions import Fraction

import av
import numpy as np
import pytest
import torch

from slowvid.datasets import iter_frames
from slowvid.inference import Predictor
from slowvid.runtime.runner import Runner
from tests.datasets.videos import moving_frames, write_video
from tests.engine.runs import table
from tests.inference.support import scores_in, slowvid, stacked


@pytest.fixture
def windows_run(monkeypatch):
    """A list that gets the number of windows in each of the network's batches."""
    counts, run_batch = [], Runner.run_batch

    def counted(self, forward, items, *others):
        counts.append(len(items))
        return run_batch(self, forward, items, *others)

    monkeypatch.setattr(Runner, "run_batch", counted)
    return counts


def test_a_long_pause_in_a_file_is_scored_once(checkpoint, tmp_path, windows_run):
    with av.open(str(tmp_path / "pause.mkv"), "w") as file:
        stream = file.add_stream("libx264", 30)
        stream.width, stream.height = 64, 48
        stream.codec_context.time_base = Fraction(1, 30)
        for position, pixels in zip(
            [*range(30), *range(18000, 18030)], moving_frames(60), strict=True
        ):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = position, Fraction(1, 30)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    model = Predictor(checkpoint)
    windows = list(model.timeline(tmp_path / "pause.mkv", 1))
    assert [window.start for window in windows] == pytest.approx(list(range(601)))
    assert sum(windows_run) == 3
    held_frame = list(iter_frames(tmp_path / "pause.mkv"))[29]
    expected = model.scores(held_frame.expand(30, -1, -1, -1))
    torch.testing.assert_close(stacked(windows[1:-1]), expected.expand(599, -1))


def test_nearly_still_windows_are_skipped_only_on_request(checkpoint, tmp_path, windows_run):
    noise = np.random.default_rng(0).integers(0, 4, (45, 48, 64, 3), np.uint8)
    frames = np.asarray(moving_frames(20))[[0] * 30 + [19] * 15] // 2 + noise
    path, model = write_video(tmp_path / "a.mp4", frames), Predictor(checkpoint)
    every = stacked(model.timeline(path, 0.5))
    assert sum(windows_run) == 3
    slowvid(
        "predict", checkpoint, path, "--window=.5", "--skip-still=8", "--out", tmp_path / "a.csv"
    )
    torch.testing.assert_close(scores_in(table(tmp_path / "a.csv")), every[[0, 0, 2]])
    stream = model.stream(30, 0.5, skip_still=8)
    pushed = [window for frame in iter_frames(path) for window in stream.push(frame)]
    torch.testing.assert_close(stacked(pushed), every[[0, 0, 2]])
    assert sum(windows_run) == 3 + 2 + 2
    with pytest.raises(SystemExit, match="--skip-still needs --window"):
        slowvid("predict", checkpoint, path, "--skip-still", 8)
