"""Comparing the decoder with a plain decode of the whole file."""

import random

import numpy as np

from slowvid.datasets.decoder import open_video
from tests.datasets.videos import (
    plain_decode,
)

CONTAINERS = {
    "libx264": ["mp4", "mov", "mkv", "ts", "flv", "avi", "h264", "nut", "3gp"],
    "libx265": ["mp4", "mkv", "ts", "hevc"],
    "libvpx-vp9": ["webm", "mp4"],
    "libvpx": ["webm"],
    "libsvtav1": ["mp4", "mkv"],
    "mpeg4": ["avi", "mp4", "mkv"],
    "mpeg2video": ["mpg", "ts", "mov"],
    "mjpeg": ["avi", "mov"],
    "ffv1": ["mkv"],
    "prores": ["mov"],
    "wmv2": ["wmv"],
    "flv": ["flv"],
    "gif": ["gif"],
    "rawvideo": ["y4m", "avi"],
    "qtrle": ["mov"],
}
PIXEL_FORMATS = {
    "libx264": ["yuv420p", "yuv420p", "yuv444p", "yuv422p", "yuv420p10le", "yuvj420p"],
    "libx265": ["yuv420p", "yuv420p10le"],
    "mjpeg": ["yuvj420p"],
    "ffv1": ["yuv420p", "gbrp10le", "gray16le"],
    "prores": ["yuv422p10le"],
    "gif": ["rgb8"],
    "qtrle": ["rgb24", "argb"],
}
PAIRS = [(codec, suffix) for codec, suffixes in CONTAINERS.items() for suffix in suffixes]


def random_structure(codec, rng):
    gop = rng.choice([1, 5, 12, 30, 250])
    if codec == "libx264":
        extra = rng.choice(["", "", "", ":intra-refresh=1", ":slices=2", ":interlaced=1"])
        return {
            "x264-params": f"keyint={gop}:bframes={rng.choice([0, 1, 3, 7])}:b-adapt=0"
            f":b-pyramid={rng.choice(['none', 'strict', 'normal'])}:open-gop={rng.randint(0, 1)}"
            f":ref={rng.choice([1, 4])}:scenecut=0{extra}"
        }
    if codec == "libx265":
        return {
            "x265-params": f"keyint={gop}:bframes={rng.choice([0, 2, 4])}:rc-lookahead=8"
            f":open-gop={rng.randint(0, 1)}:temporal-layers={rng.choice([0, 0, 2, 3])}"
        }
    if codec in ("mpeg4", "mpeg2video"):
        return {"g": str(gop), "bf": str(rng.choice([0, 2]))}
    return {"g": str(gop)} if codec.startswith(("libvpx", "libsvt")) else {}


def random_requests(count, rng):
    yield [count - 1]
    yield [0, count + 5, count]
    for _ in range(5):
        start, stride = rng.randrange(count), rng.choice([1, 2, 5, 9])
        yield list(range(start, start + 6 * stride, stride))
        yield [rng.randrange(count) for _ in range(rng.randint(1, 5))]


def assert_reads_like_plain_decode(path, rng=None, requests=None):
    expected = plain_decode(path)
    for indices in requests or random_requests(len(expected), rng or random.Random(0)):
        frames = open_video(path, as_stored=True).read(indices).numpy()
        assert np.array_equal(frames, expected[np.minimum(indices, len(expected) - 1)]), indices
    assert open_video(path).timing().num_frames == len(expected)
    return expected
