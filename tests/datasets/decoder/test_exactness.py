"""`read_frames` equals a plain sequential decode, whichever path it takes."""

import random

import av
import numpy as np
import pytest

from slowvid.datasets import iter_frames, read_frames
from slowvid.datasets.decoder import open_video, selective, video_file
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
    remux,
    write_video,
)

FAST_PAIRS = [(c, s) for c in ("libx264", "libx265") for s in ("mp4", "mkv", "ts")]


def check_generated(folder, codec, suffix, seed):
    rng = random.Random(f"{codec} {suffix} {seed}")
    fragmented = suffix == "mp4" and rng.random() < 0.3
    path = write_video(
        folder / f"clip.{suffix}",
        moving_frames(rng.randint(40, 90), 64, 64, seed),
        codec,
        random_structure(codec, rng),
        fps=rng.choice([25, 30]),
        pix_fmt=rng.choice(PIXEL_FORMATS.get(codec, ["yuv420p"])),
        muxer={"movflags": "frag_keyframe+empty_moov"} if fragmented else None,
    )
    expected = assert_reads_like_plain_decode(path, rng)
    assert np.array_equal(np.stack(list(iter_frames(path))), expected)


@pytest.mark.parametrize(("codec", "suffix"), PAIRS)
def test_each_codec_and_container(tmp_path, codec, suffix):
    check_generated(tmp_path, codec, suffix, seed=0)


@pytest.mark.parametrize(("codec", "suffix"), FAST_PAIRS)
@pytest.mark.parametrize("seed", range(1, 5))
def test_gop_structures(tmp_path, codec, suffix, seed):
    check_generated(tmp_path, codec, suffix, seed)


@pytest.mark.slow
@pytest.mark.parametrize(("codec", "suffix"), FAST_PAIRS)
def test_many_gop_structures(tmp_path, codec, suffix):
    for seed in range(5, 25):
        check_generated(tmp_path / str(seed), codec, suffix, seed)


def test_real_files(shared):
    paths = sorted((shared / "data/videos").iterdir())
    assert len(paths) >= 12
    for path in paths:
        count = open_video(path).timing().num_frames
        requests = [[count - 1, count + 3], list(range(count // 3, count // 3 + 40, 5)), [1, 0, 1]]
        assert_reads_like_plain_decode(path, requests=requests)


@pytest.mark.parametrize("open_gop", [0, 1])
@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_ordinary_files_never_fall_back(tmp_path, slow_reads, suffix, open_gop):
    options = {"x264-params": f"keyint=12:bframes=3:b-adapt=0:scenecut=0:open-gop={open_gop}"}
    path = write_video(tmp_path / f"a.{suffix}", moving_frames(100), options=options)
    assert_reads_like_plain_decode(path, requests=[[index] for index in range(100)])
    assert_reads_like_plain_decode(path)
    assert not slow_reads


@pytest.mark.parametrize("suffix", ["mp4", "ts"])
def test_only_needed_frames_are_decoded(tmp_path, monkeypatch, suffix):
    options = {"x264-params": "keyint=50:bframes=3:b-adapt=0:b-pyramid=none:scenecut=0"}
    path = write_video(tmp_path / f"a.{suffix}", numbered_frames(200), options=options)
    decoded = []
    decode_run = selective._decode_run

    class Watched:
        def __init__(self, decoder):
            vars(self).update(decoder=decoder, flush_buffers=decoder.flush_buffers)

        def __setattr__(self, name, value):
            setattr(self.decoder, name, value)

        def decode(self, packet):
            frames = self.decoder.decode(packet)
            decoded.extend(numbers_of(f.to_ndarray(format="rgb24", threads=1)) for f in frames)
            return frames

    monkeypatch.setattr(selective, "_decode_run", lambda d, *rest: decode_run(Watched(d), *rest))
    assert numbers_of(read_frames(path, [159, 105])) == [159, 105]
    assert decoded == [100, 104, 105, 108, 150, 154, 158, 159, 162]


def test_a_surprise_in_mid_read_falls_back(tmp_path, monkeypatch, slow_reads):
    path = write_video(tmp_path / "a.mp4", numbered_frames(60))
    monkeypatch.setattr(
        video_file,
        "decode_selected",
        lambda source, table, indices: selective.decode_selected(source, table, indices[:2]),
    )
    assert numbers_of(read_frames(path, [3, 9, 30, 59, 70])) == [3, 9, 30, 59, 59]
    assert len(slow_reads) == 1


B_FRAMES = {"x264-params": "keyint=12:bframes=3:b-adapt=0:scenecut=0:open-gop=1"}


def retimed(stamp):
    def change(packets):
        for packet in packets:
            packet.pts, packet.dts = stamp(packet)
        return packets

    return change


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
@pytest.mark.parametrize(
    "change",
    [
        pytest.param(retimed(lambda p: (p.dts + 1024, p.dts + 1024)), id="stamped in file order"),
        pytest.param(retimed(lambda p: (p.pts + 76800, p.dts + 76800)), id="starts at 5 s"),
        pytest.param(retimed(lambda p: (p.pts - 8704, p.dts - 8704)), id="starts before zero"),
        pytest.param(lambda packets: packets[4:], id="starts between key frames"),
        pytest.param(
            lambda packets: packets[[p.is_keyframe for p in packets].index(True, 1) :],
            id="starts in an open GOP",
        ),
    ],
)
def test_untrustworthy_timestamps(tmp_path, suffix, change):
    source = write_video(tmp_path / "source.mp4", moving_frames(80), options=B_FRAMES)
    path = remux(source, tmp_path / f"a.{suffix}", change)
    assert_reads_like_plain_decode(path, requests=[[index] for index in range(0, 82, 1)])


def test_an_edit_list_hides_frames_on_the_fast_path(tmp_path, slow_reads):
    source = write_video(tmp_path / "source.mp4", numbered_frames(60), options=B_FRAMES)
    path = remux(source, tmp_path / "a.mp4", retimed(lambda p: (p.pts - 2560, p.dts - 2560)))
    assert numbers_of(read_frames(path, [0, 1, 40, 99])) == [5, 6, 45, 59]
    assert not slow_reads


@pytest.mark.parametrize("clock_restarts", [False, True])
def test_a_change_of_size_is_fitted_into_the_first(tmp_path, clock_restarts):
    start = 0 if clock_restarts else 20
    parts = [
        write_video(tmp_path / f"{name}.ts", frames, fps=25, times=[40 * n + 400 for n in times])
        for name, frames, times in [
            ("a", numbered_frames(20), range(20)),
            ("b", numbered_frames(40, 64, 96)[20:], range(start, start + 20)),
        ]
    ]
    path = tmp_path / "joined.ts"
    path.write_bytes(b"".join(part.read_bytes() for part in parts))
    late = read_frames(path, [25, 39])
    assert late.shape == (2, 32, 48, 3)
    assert numbers_of(late) == [25, 39]
    assert numbers_of(np.stack(list(iter_frames(path)))) == list(range(40))
    assert open_video(path).timing()[:2] == (40, 25)


def test_sound_and_a_second_video_stream_are_passed_over(tmp_path):
    path = tmp_path / "a.mkv"
    with av.open(str(path), "w") as container:
        sound = container.add_stream("pcm_s16le", 8000, layout="mono")
        videos = [container.add_stream("libx264", 25, {"g": "10"}) for _ in range(2)]
        for stream, scale in zip(videos, (1, 2), strict=True):
            stream.height, stream.width = 32 * scale, 48 * scale
        for number, pixels in enumerate(numbered_frames(60)):
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 320), np.int16), "s16", "mono")
            silence.sample_rate, silence.pts = 8000, 320 * number
            container.mux(sound.encode(silence))
            for stream in videos:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        for stream in videos:
            container.mux(stream.encode(None))
    clip = read_frames(path, [2, 55])
    assert (clip.shape, numbers_of(clip)) == ((2, 32, 48, 3), [2, 55])
