import functools
import gc

import av
import numpy as np
import pytest
import torch
from PIL import Image

from slowvid.datasets import iter_frames
from slowvid.datasets.decoder import open_video, video_file
from slowvid.datasets.sampling.clips import ClipSampler
from slowvid.datasets.sampling.view_rule import ViewRule
from slowvid.datasets.sampling.windows import window_views
from slowvid.inference import Predictor
from tests.datasets.videos import moving_frames, numbered_frames, numbers_of, write_video
from tests.engine.runs import table
from tests.inference.support import scores_in, slowvid


def numbers_in_windows(path, window, stride, clips=1, **options):
    rule = ViewRule(ClipSampler(4, 1, 10, cover_both_ends=True), 36, 36, clips, **options)
    windows = window_views(open_video(path).play(10), rule, window, stride)
    return [
        (round(start, 3), round(end, 3), numbers_of(torch.tensor(views[order])))
        for start, end, views, order, *_ in windows
    ]


@pytest.mark.parametrize(("window", "stride"), [(20, 7), (5, 5), (10, 25), (35, 35), (90, 90)])
def test_a_window_scores_as_that_stretch_does_alone(tmp_path, checkpoint, window, stride):
    video, predictor = write_video(tmp_path / "a.mp4", moving_frames(60)), Predictor(checkpoint)
    frames = list(iter_frames(video))
    timeline = list(predictor.timeline(video, window / 30, stride / 30))
    starts = range(0, min(60 - window + stride, 60), stride)
    for start, result in zip(starts, timeline, strict=True):
        (folder := tmp_path / str(start)).mkdir()
        for number, frame in enumerate(frames[start : start + window]):
            Image.fromarray(frame.numpy()).save(folder / f"{number}.png")
        assert result[:2] == pytest.approx((start / 30, min(start + window, 60) / 30))
        torch.testing.assert_close(result.values, predictor.scores(folder), rtol=0, atol=1e-6)


def test_the_last_window_ends_with_the_video(tmp_path):
    path = write_video(tmp_path / "a.mp4", numbered_frames(16, 36, 36), fps=10)
    assert [it[:2] for it in numbers_in_windows(path, 0.8, 0.4)] == [
        (0, 0.8),
        (0.4, 1.2),
        (0.8, 1.6),
    ]
    assert numbers_in_windows(path, 60, 1, clips=2) == [(0, 1.6, [[0, 1, 2, 3], [12, 13, 14, 15]])]

    padded = functools.partial(numbers_in_windows, path, pads_last_window=True)
    assert padded(1, 1, clips=3)[1:] == [(1, 1.6, [[10, 11, 12, 13]])]
    assert padded(0.7, 0.7, clips=2)[2:] == [(1.4, 1.6, [[14, 15, 15, 15]])]
    assert padded(60, 1, clips=2) == [(0, 1.6, [[0, 1, 2, 3]])]


def test_windows_meet_for_any_length_and_rate(tmp_path):
    rng = np.random.default_rng(0)
    for number, fps in enumerate([10, 25, 30]):
        path = write_video(tmp_path / f"{number}.mp4", numbered_frames(41, 36, 36), fps=fps)
        for window in [0.25, 0.5, 0.01, *rng.uniform(0.05, 2, 4)]:
            starts, ends, _ = zip(*numbers_in_windows(path, window, window), strict=True)
            assert (0, *ends) == (*starts, round(41 / fps, 3))


def test_a_variable_rate_is_followed_in_time(tmp_path):
    times = [*range(0, 1000, 100), *range(3000, 4000, 100)]
    path = write_video(tmp_path / "a.mkv", numbered_frames(20, 36, 36), fps=10, times=times)
    firsts = [(start, clip[0][0]) for start, _, clip in numbers_in_windows(path, 0.4, 1)]
    assert firsts == [(0, 0), (1, 9), (2, 9), (3, 10)]


def test_a_low_mean_rate_hides_no_burst_of_frames(tmp_path):
    times = [*range(0, 2000, 100), 30_000, 60_000]
    frames = numbered_frames(22, 36, 36)
    path = write_video(tmp_path / "a.mp4", frames, options={"bf": "0"}, fps=10, times=times)
    start, end, [clip] = numbers_in_windows(path, 0.5, 1)[1]
    assert (start, end) == pytest.approx((1, 1.5), abs=0.1)
    assert len(set(clip)) > 2 and set(clip) <= set(range(9, 15))


@pytest.mark.parametrize(
    ("name", "codec"), [("a.avi", "mpeg4"), ("a.ts", "libx264"), ("a.h264", "libx264")]
)
def test_any_file_is_decoded_once(tmp_path, monkeypatch, name, codec):
    path = write_video(tmp_path / name, numbered_frames(50, 36, 36), codec, fps=25)
    opened, real = [], video_file.open_source
    monkeypatch.setattr(video_file, "open_source", lambda it: opened.append(it) or real(it))
    windows = numbers_in_windows(path, 0.4, 0.4)
    assert [(start, clips[0][0]) for start, _, clips in windows] == [
        (first / 25, first) for first in range(0, 50, 10)
    ]
    assert len(opened) == 1


def test_real_files_play_every_frame_at_their_rate(shared):
    paths = sorted((shared / "data/videos").iterdir())
    assert len(paths) >= 12
    for path in paths:
        timing = open_video(path).timing()
        rates = [tick.fps for tick in open_video(path).play(30)]
        assert len(rates) / rates[0] == pytest.approx(timing.num_frames / timing.fps, abs=0.15), (
            path
        )


def test_a_cut_off_recording_keeps_its_earlier_windows(tmp_path, checkpoint):
    whole = write_video(tmp_path / "whole.mkv", moving_frames(240), options={"g": "10"})
    (cut := tmp_path / "cut.mkv").write_bytes(whole.read_bytes()[: whole.stat().st_size // 2])
    with pytest.raises(SystemExit, match=r"cut\.mkv"):
        slowvid("predict", checkpoint, cut, whole, "--window", 1, "--out", tmp_path / "out.csv")
    rows = table(tmp_path / "out.csv")
    early, full = rows[:-8], rows[-8:]
    assert [(row["start"], row["end"]) for row in full] == [
        (f"{s}.0", f"{s + 1}.0") for s in range(8)
    ]
    assert 2 <= len(early) < 8 and scores_in(early).equal(scores_in(full[: len(early)]))


def test_what_is_held_does_not_grow(tmp_path):
    def held():
        return sum(type(it) in (torch.Tensor, av.VideoFrame) for it in gc.get_objects())

    path = write_video(tmp_path / "a.mp4", numbered_frames(500, 36, 36), fps=10)
    rule = ViewRule(ClipSampler(4, 1, 10), 36, 36, clips=3)
    windows = window_views(open_video(path).play(10), rule, 2, 0.5)
    gc.collect()
    early, late = (held() for number, _ in enumerate(windows) if number in (5, 85))
    assert late <= early
