"""A clip's audio is from the very time of its frames, in every kind of file."""

import numpy as np
import pytest
import torch

from slowvid.data_tools.encoder import VideoEncoder
from slowvid.datasets.decoder import Span, open_video
from slowvid.runtime.reader import Spacing, VideoReader
from tests.datasets.inputs.timed_videos import (
    FPS,
    STEADY,
    VARIABLE,
    assert_in_sync,
    config_and_pipeline,
    write_timed,
)

FILES = {
    "aac_priming.mp4": {},
    "late_audio.mp4": {"audio_start": 1.3, "rate": 48000, "layout": "mono"},
    "early_audio.mkv": {"audio_start": -0.6, "clock": 1.0, "codec": "libopus", "rate": 48000},
    "surround.mkv": {"codec": "ac3", "rate": 32000, "layout": "5.1"},
    "eight_channels.mov": {"rate": 8000, "layout": "7.1"},
    "late_clock.ts": {"clock": 100.0, "audio_start": 0.5, "rate": 22050},
    "uncompressed.avi": {"codec": "pcm_s16le", "rate": 11025, "video_codec": "mpeg4"},
    "program.mpg": {"codec": "mp2", "clock": 1.0, "video_codec": "mpeg2video"},
    "variable.mp4": {"times": VARIABLE, "rate": 16000},
    "variable.mkv": {"times": VARIABLE, "codec": "flac", "rate": 96000, "audio_start": 0.2},
}


@pytest.fixture(scope="module", params=FILES)
def timed(request, tmp_path_factory):
    options = FILES[request.param]
    path = write_timed(tmp_path_factory.mktemp("timed") / request.param, **options)
    return path, (options.get("times", STEADY), options.get("audio_start", 0))


def whole_video(video):
    [window] = VideoReader(*config_and_pipeline()).read_opened(video, None, lambda **_: None)
    return window.views, window.inputs["audio"]


def test_test_clips_and_spans(timed):
    path, truth = timed
    assert assert_in_sync(*whole_video(open_video(path)), *truth) >= 12
    for start, end in [(1.5, 3.5), (5.01, 6.5)]:
        span = Span(open_video(path), start, end, FPS)
        assert assert_in_sync(*whole_video(span), *truth, fps=span.timing().fps) >= 16


def test_training_clips(timed):
    path, truth = timed
    _, pipeline = config_and_pipeline(split="train")
    torch.manual_seed(0)
    drawn = [pipeline.training_crops_and_inputs(open_video(path), {}) for _ in range(3)]
    assert sum(assert_in_sync(np.stack(crops), inputs["audio"], *truth) for crops, inputs in drawn)


def test_windows(timed):
    path, truth = timed
    reader = VideoReader(*config_and_pipeline("TEST.NUM_ENSEMBLE_VIEWS", 1))
    windows = list(reader.read(path, Spacing(1, 1.5)))
    # Playback moves each frame to the nearest position of a constant frame rate.
    checked = [assert_in_sync(w.views, w.inputs["audio"], *truth, tolerance=0.03) for w in windows]
    assert sum(checked) >= 12


def test_prepared_copies(timed, tmp_path):
    path, truth = timed
    VideoEncoder().write(open_video(path), str(tmp_path / "copy.mp4"), keep_audio=True)
    assert assert_in_sync(*whole_video(open_video(tmp_path / "copy.mp4")), *truth) >= 12


@pytest.mark.parametrize("second_clock", [-2, 5000])  # A shorter gap would be a pause.
def test_recordings_that_were_joined(tmp_path, second_clock):
    options = {"rate": 16000, "layout": "mono"}
    first = write_timed(tmp_path / "a.ts", numbers=slice(75), clock=1, **options)
    second = write_timed(
        tmp_path / "b.ts", numbers=slice(75, None), audio_start=3, clock=second_clock, **options
    )
    (tmp_path / "joined.ts").write_bytes(first.read_bytes() + second.read_bytes())
    assert assert_in_sync(*whole_video(open_video(tmp_path / "joined.ts"))) >= 16


def test_a_span_hears_nothing_outside_itself_and_what_its_window_hears(tmp_path):
    path = write_timed(tmp_path / "a.mp4", rate=16000, layout="mono")
    _, waveforms = whole_video(Span(open_video(path), 1, 1.4, FPS))
    assert np.abs(waveforms[0, :3200]).max() > 0.4 and not waveforms[0, 3200:].any()
    window = list(VideoReader(*config_and_pipeline()).read(path, Spacing(1, 5)))[1]
    _, waveforms = whole_video(Span(open_video(path), 5, 6, FPS))
    assert np.array_equal(window.inputs["audio"][window.order], waveforms)


def test_the_check_itself_notices_a_shift_of_two_frames(tmp_path):
    views, waveforms = whole_video(open_video(write_timed(tmp_path / "a.mp4", rate=8000)))
    with pytest.raises(AssertionError):
        assert_in_sync(views, np.roll(waveforms, 640, axis=1))
