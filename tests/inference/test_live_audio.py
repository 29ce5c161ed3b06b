"""A live source's audio belongs to the very frames of each window."""

import os
import shutil
import statistics
import threading
import time

import pytest

from slowvid.inference.live.reading import LiveDecoder
from slowvid.inference.live.sources import LiveSource, live_source
from slowvid.runtime.reader import Spacing, VideoReader
from slowvid.utils.errors import DecodeError, UserError
from tests.datasets.inputs.timed_videos import (
    STEADY,
    VARIABLE,
    assert_in_sync,
    config_and_pipeline,
    time_heard,
    write_timed,
)
from tests.datasets.videos import numbered_frames, numbers_of, write_video
from tests.inference import senders


def windows_of(source, *overrides):
    reader = VideoReader(*config_and_pipeline("TEST.NUM_ENSEMBLE_VIEWS", 1, *overrides))
    decoder = LiveDecoder(source, reader, Spacing(0.8, 1))
    return (window.views for window in decoder(source.name, lambda: None) if window)


def piped_windows(content):
    read_end, write_end = os.pipe()

    def send():
        with open(write_end, "wb") as pipe:
            pipe.write(content)

    sender = threading.Thread(target=send, daemon=True)
    sender.start()
    try:
        return list(windows_of(LiveSource("pipe", "the pipe", f"/dev/fd/{read_end}")))
    finally:
        sender.join()
        os.close(read_end)


def count_in_sync(windows, *truth, tolerance=0.01):
    return sum(
        assert_in_sync(window.views, window.inputs["audio"], *truth, tolerance=tolerance)
        for window in windows
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        # This muxer holds back audio for up to a second, so it comes after its frames.
        ("a.ts", {"clock": 50, "rate": 8000, "muxer": {"max_delay": "2000000"}}),
        ("a.mkv", {"times": VARIABLE, "audio_start": 1.5, "codec": "libopus", "rate": 48000}),
    ],
)
def test_a_pipe(tmp_path, name, options):
    windows = piped_windows(write_timed(tmp_path / name, **options).read_bytes())
    truth = options.get("times", STEADY), options.get("audio_start", 0)
    assert len(windows) >= 7 and count_in_sync(windows, *truth, tolerance=0.03) >= 22


def test_a_sender_that_restarts(tmp_path):
    options = {"rate": 16000, "layout": "mono"}
    first = write_timed(tmp_path / "a.ts", numbers=slice(75), clock=1, **options)
    second = write_timed(
        tmp_path / "b.ts", numbers=slice(75, None), audio_start=3, clock=-2, **options
    )
    windows = piped_windows(first.read_bytes() + second.read_bytes())
    assert [window.start for window in windows] == [0, 1, 2, 0, 1, 2, 3]
    assert count_in_sync(windows) >= 30


def test_a_source_that_lacks_an_input_is_refused(tmp_path):
    silent = write_video(tmp_path / "a.ts", numbered_frames(10))
    with pytest.raises(UserError, match="the pipe has no audio, which this model needs"):
        piped_windows(silent.read_bytes())
    with pytest.raises(UserError, match=r"reads \.pose\.npy beside each video file"):
        windows_of(LiveSource("pipe", "the pipe", "-"), "INPUTS.EXTRA", ["pose"])


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("mediamtx"), reason="needs the mediamtx command")
def test_an_rtsp_camera(tmp_path):
    video = write_timed(tmp_path / "a.mp4", codec="aac", rate=48000, layout="mono")
    with senders.rtsp_server(tmp_path) as host:
        target = f"-f rtsp -rtsp_transport tcp rtsp://sender:word@{host}/camera"
        source = live_source(f"rtsp://me:{senders.PASSWORD}@{host}/camera")
        windows = []
        with senders.ffmpeg(video, target, before="-re") as sender:
            while len(windows) < 2 and sender.poll() is None:
                try:
                    for window in windows_of(source):
                        windows.append(window)
                except DecodeError:  # The sender has not begun yet, or has ended.
                    time.sleep(0.1)
    # The server aligns the two tracks by when their packets reach it, which varies from run to run.
    # So this checks only that each window has its own audio. The pipes above test exact sync.
    lags = []
    for window in windows:
        middle_frame = numbers_of(window.views)[0][2]
        middle_samples = window.inputs["audio"][0, 3000:3200, 0]
        lags.append(time_heard(middle_samples) - STEADY[middle_frame])
    assert len(lags) >= 2 and abs(statistics.median(lags)) < 0.5
