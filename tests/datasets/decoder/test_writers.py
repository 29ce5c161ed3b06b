"""Whoever wrote a file, its frames equal a full decode, and its rate and length are as written."""

import random
import shutil
import subprocess
from fractions import Fraction

import numpy as np
import pytest

from slowvid.datasets.decoder import Span, open_video, restarts
from tests.datasets.decoder.support import (
    PAIRS,
    PIXEL_FORMATS,
    assert_reads_like_plain_decode,
    random_structure,
)
from tests.datasets.videos import (
    moving_frames,
    numbered_frames,
    numbers_of,
    plain_decode,
    write_video,
)

RATES = [Fraction(24000, 1001), 24, 25, Fraction(30000, 1001), 30, 50, 60]
# An encoder with its options, and the containers that it is written to in one go.
COMMANDS = {
    "libx264 -pix_fmt yuv420p -g 12": "mp4 mkv ts m2ts flv avi h264 nut wmv mpg",
    "libx264 -pix_fmt yuv420p -g 12 -bf 0": "mp4 mkv avi",
    "libx264 -g 1": "mp4 mkv ts avi",
    "libx264rgb -qp 0 -g 12": "mp4 mkv avi",
    "libx265 -pix_fmt yuv420p -x265-params log-level=none:keyint=12": "mp4 ts hevc",
    "libvpx -pix_fmt yuv420p -g 12": "webm ivf",
    "libvpx-vp9 -lossless 1 -g 12 -cpu-used 8 -deadline realtime": "webm mp4",
    "mpeg4 -bf 2": "avi mp4 mkv ts m4v",
    "mpeg2video -bf 2": "mpg ts mov m2v",
    "wmv2": "wmv",
    "rawvideo -pix_fmt yuv420p": "mkv avi",
    "wrapped_avframe -pix_fmt yuv420p": "y4m",
    "rawvideo -pix_fmt pal8": "mov avi",
    **dict.fromkeys(
        ("ffv1", "ffvhuff", "huffyuv", "jpegls", "magicyuv", "mjpeg", "png", "utvideo", "v210"),
        "mkv mov avi",
    ),
    "prores": "mov mkv",
}
needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs the ffmpeg command")


def assert_as_written(path, count, fps, rng):
    video = open_video(path)
    timing = video.timing()
    assert timing == (count, pytest.approx(float(fps), rel=2e-3), None), path
    rates = [tick.fps for tick in video.play(20)]
    assert len(rates) / rates[0] == pytest.approx(float(count / fps), abs=1.01 / fps), path
    # Once the frames are counted, every file is read from its key frames.
    expected = assert_reads_like_plain_decode(path, rng)
    first = rng.randrange(count - 9)
    span = Span(video, float(first / fps), float((first + 9) / fps), 1)
    assert np.array_equal(np.stack(list(span)), expected[first : first + 9]), path


def ffmpeg(*words, data=None):
    subprocess.run(["ffmpeg", "-v", "error", *map(str, words)], input=data, check=True)


@pytest.mark.parametrize(("codec", "suffix"), [pair for pair in PAIRS if pair[0] != "gif"])
def test_files_written_by_pyav(tmp_path, codec, suffix):
    rng = random.Random(f"{codec} {suffix}")
    count, fps = rng.randint(30, 60), rng.choice(RATES)
    path = write_video(
        tmp_path / f"a.{suffix}",
        moving_frames(count, 64, 64),
        codec,
        random_structure(codec, rng),
        fps=fps,
        pix_fmt=rng.choice(PIXEL_FORMATS.get(codec, ["yuv420p"])),
    )
    assert_as_written(path, count, fps, rng)


@needs_ffmpeg
@pytest.mark.parametrize("encoder", COMMANDS)
def test_files_written_by_the_ffmpeg_command(tmp_path, encoder):
    rng = random.Random(encoder)
    count, fps = rng.randint(40, 60), rng.choice(RATES)
    paths = [tmp_path / f"a.{suffix}" for suffix in COMMANDS[encoder].split()]
    outputs = [word for path in paths for word in ("-threads", 1, "-c:v", *encoder.split(), path)]
    source = f"-f rawvideo -pix_fmt rgb24 -s 96x64 -r {fps} -i -".split()
    ffmpeg(*source, *outputs, data=moving_frames(count, 64, 96).tobytes())
    for path in paths:
        assert_as_written(path, count, fps, rng)


@needs_ffmpeg
@pytest.mark.parametrize(
    ("codec", "suffix"), [("libx264", "mp4"), ("libx264", "mkv"), ("mpeg4", "mp4")]
)
def test_streams_copied_by_the_ffmpeg_command(tmp_path, codec, suffix):
    rng = random.Random(f"{codec} {suffix}")
    fps, source = rng.choice(RATES), tmp_path / f"source.{suffix}"
    write_video(source, moving_frames(50), codec, {"g": "12", "bf": "2"}, fps=fps)
    paths = [tmp_path / f"a.{kind}" for kind in ("mov", "mkv", "avi" if suffix == "mp4" else "ts")]
    ffmpeg("-i", source, *(word for path in paths for word in ("-c", "copy", path)))
    for path in paths:
        assert_as_written(path, 50, fps, rng)


@pytest.mark.parametrize(
    ("suffix", "codec", "options"),
    [
        ("avi", "mpeg4", {"bf": "2"}),
        ("mp4", "mpeg4", {}),
        ("webm", "libvpx", {}),
        ("ts", "mpeg2video", {"bf": "2"}),
        ("mpg", "mpeg2video", {"bf": "2"}),
        ("h264", "libx264", {}),
        ("ts", "libx264", {}),
        ("flv", "libx264", {}),
    ],
)
def test_a_late_clip_reads_few_packets(tmp_path, monkeypatch, slow_reads, suffix, codec, options):
    frames = np.random.default_rng(0).integers(0, 256, (300, 64, 64, 3), np.uint8)
    options = options | {"g": "12", "b": "4M", "qmax": "10", "preset": "veryfast"}
    path = write_video(tmp_path / f"a.{suffix}", frames, codec, options, fps=25)
    open_video(path).timing()
    slow_reads.clear()
    seen, packets = [], restarts.OpenedVideo.packets
    monkeypatch.setattr(
        restarts.OpenedVideo, "packets", lambda s: (seen.append(1) or p for p in packets(s))
    )
    clip = Span(open_video(path), 11, 11.4, 1).read([0, 9])
    assert np.array_equal(clip, plain_decode(path)[[275, 284]])
    assert not slow_reads and len(seen) < 80


def test_a_restart_that_gives_another_frame_falls_back(tmp_path, slow_reads):
    video = open_video(write_video(tmp_path / "a.avi", numbered_frames(60), "mpeg4"))
    video.timing()
    video.index.restarts.frames[1:] -= 1
    assert numbers_of(video.read([5, 30, 59])) == [5, 30, 59]
    assert len(slow_reads) == 2


def test_real_files_are_read_from_their_key_frames(shared, slow_reads):
    for name in ("ucf101_bframes.avi", "hmdb51_wrong_count.avi"):
        path = shared / "data/videos" / name
        count = open_video(path).timing().num_frames
        slow_reads.clear()
        assert_reads_like_plain_decode(path, requests=[[index] for index in range(0, count, 3)])
        assert not slow_reads
