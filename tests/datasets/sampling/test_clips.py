import numpy as np
import pytest
import torch

from slowvid.datasets.decoder import Timing
from slowvid.datasets.sampling.clips import ClipSampler


@pytest.mark.parametrize(
    ("frames", "fps", "shape", "clip", "expected"),
    [  # What PySlowFast takes from a video that it decodes whole.
        (300, 30, (8, 8), 0, [0, 9, 18, 27, 36, 45, 54, 63]),
        (300, 30, (8, 8), 1, [23, 32, 41, 50, 59, 68, 77, 86]),
        (300, 30, (8, 8), 9, [212, 221, 230, 239, 248, 257, 266, 275]),
        (250, 25, (8, 8), 0, [0, 7, 14, 22, 29, 37, 44, 52]),
        (250, 25, (8, 8), 9, [177, 184, 191, 199, 206, 214, 221, 229]),
        (300, 30, (4, 12), 0, [0, 15, 31, 47]),
        (300, 30, (32, 2), 0, [*range(0, 62, 2), 63]),
        (40, 30, (8, 8), 6, [0, 9, 18, 27, 36, 39, 39, 39]),
        (1, 30, (4, 2), 3, [0, 0, 0, 0]),
        (300, None, (8, 8), 1, [23, 32, 41, 50, 59, 68, 77, 86]),
    ],
)
def test_ten_test_clips(frames, fps, shape, clip, expected):
    assert ClipSampler(*shape).spread(Timing(frames, fps), 10)[clip].tolist() == expected


def test_offset_sampling_covers_both_ends_and_centres_one_clip():
    sampler, timing = ClipSampler(8, 8, cover_both_ends=True), Timing(300, 30)
    assert sampler.spread(timing, 10)[:, 0].tolist() == list(range(0, 235, 26))
    assert sampler.spread(timing, 5)[[0, -1], [0, -1]].tolist() == [0, 299]
    assert sampler.spread(timing, 1).tolist() == [list(range(118, 182, 9))]
    assert sampler.centre(timing).tolist() == list(range(118, 182, 9))


def test_random_clips_start_anywhere_that_fits():
    torch.manual_seed(0)
    clips = np.stack([ClipSampler(4, 4).random(Timing(26, 30)) for _ in range(500)])
    assert (np.diff(clips) == 5).all()
    assert np.bincount(clips[:, 0]).min() > 30 and set(clips[:, 0]) == set(range(10))


def test_target_rate_and_its_jitter_set_the_span():
    torch.manual_seed(0)
    timing = Timing(1000, 30)
    assert np.ptp(ClipSampler(8, 8, target_fps=15).centre(timing)) == 127
    spans = [np.ptp(ClipSampler(8, 8, jitter_fps=30).random(timing)) for _ in range(300)]
    assert 31 <= min(spans) <= 33 and 61 <= max(spans) <= 63


def test_at_a_variable_rate_frames_are_even_in_time():
    seconds = np.concatenate([np.arange(10) / 10, 1 + np.arange(61) / 60])
    timing = Timing(71, 35, seconds * 35)
    shown = seconds[ClipSampler(6, 10).spread(timing, 2)[0]]
    due = np.linspace(0, 69 / 35, 6)
    assert ((due - 0.1 < shown) & (shown <= due + 1e-4)).all()
    assert (shown < 1).sum() == 3
