import os
import re

import av
import numpy as np
import pytest
from iopath.common.file_io import PathHandler

from slowvid.datasets import DecodeError, iter_frames, read_frames
from slowvid.datasets.decoder import container, open_video, video
from slowvid.utils.files import pathmgr
from tests.datasets.videos import moving_frames, numbered_frames, numbers_of, remux, write_video

# An H.264 unit with a writer's own note.
MESSAGE = b"\x06\x05\x11" + b"a" * 17 + b"\x80"


def refused(path, cause):
    return pytest.raises(DecodeError, match=f"^{re.escape(str(path))}: .*{cause}")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (b"<html>404 Not Found</html>" * 40, "not a video"),
        (b"\0\0\0\x18ftypisom" + bytes(200), "header is damaged or missing"),
    ],
)
def test_what_is_no_video(tmp_path, content, cause):
    path = tmp_path / "a.mp4"
    if content is not None:
        path.write_bytes(content)
    with refused(path, cause):
        read_frames(path, [0])
    with refused(path, cause):
        next(iter_frames(path))


def test_sound_alone(tmp_path):
    path = tmp_path / "a.mp4"
    with av.open(str(path), "w") as file:
        stream = file.add_stream("aac", 8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 4096), np.float32), "fltp", "mono")
        frame.sample_rate = 8000
        file.mux(stream.encode(frame) + stream.encode(None))
    with refused(path, "no video stream"):
        read_frames(path, [0])


def test_a_pipe_does_not_block(tmp_path):
    os.mkfifo(tmp_path / "a.mp4")
    with refused(tmp_path / "a.mp4", "not a regular file"):
        read_frames(tmp_path / "a.mp4", [0])


@pytest.mark.parametrize("share", [0.45, 0.7, 0.85])
@pytest.mark.parametrize(
    ("suffix", "codec", "muxer"),
    [
        ("mp4", "libx264", {"movflags": "faststart"}),
        ("mkv", "libx264", None),
        ("webm", "libvpx", None),
        ("avi", "mpeg4", None),
    ],
)
def test_a_cut_off_file_gives_its_first_frames_and_says_so(tmp_path, suffix, codec, muxer, share):
    whole = write_video(tmp_path / f"a.{suffix}", moving_frames(120), codec, muxer=muxer)
    expected = read_frames(whole, range(120)).numpy()
    path = tmp_path / f"cut.{suffix}"
    path.write_bytes(whole.read_bytes()[: int(whole.stat().st_size * share)])
    got = []
    with refused(path, "cut off after"):
        got.extend(iter_frames(path))
    assert 0 < len(got) < 120
    assert np.array_equal(np.stack(got), expected[: len(got)])
    assert np.array_equal(read_frames(path, [0, 2]), expected[[0, 2]])
    with refused(path, "cut off"):
        read_frames(path, [0, 119])
    with refused(path, "cut off"):
        open_video(path).timing()


def test_an_avi_file_that_lacks_only_its_index_is_whole(tmp_path):
    path = write_video(tmp_path / "a.avi", numbered_frames(30), "mpeg4")
    path.write_bytes(path.read_bytes().rpartition(b"idx1")[0])
    assert numbers_of(np.stack(list(iter_frames(path)))) == list(range(30))


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi", "ts"])
def test_random_damage_gives_frames_or_a_decode_error(tmp_path, suffix):
    whole = write_video(tmp_path / f"a.{suffix}", moving_frames(20, 32, 32)).read_bytes()
    rng = np.random.default_rng(0)
    outcomes = set()
    descriptors = len(os.listdir("/dev/fd"))
    for trial in range(60):
        data = np.frombuffer(whole, np.uint8).copy()
        data[rng.integers(0, len(data), 2 ** (trial % 10))] = rng.integers(0, 256)
        path = tmp_path / f"{trial}.{suffix}"
        path.write_bytes(data.tobytes())
        try:
            open_video(path).timing()
            outcomes.add(len(read_frames(path, [0, 7, 19])))
        except DecodeError:
            outcomes.add("refused")
    assert 3 in outcomes and outcomes <= {3, "refused"}
    assert len(os.listdir("/dev/fd")) <= descriptors


def test_frame_size_limit(tmp_path, monkeypatch):
    path = write_video(tmp_path / "a.mp4", moving_frames(2))
    monkeypatch.setattr(video, "MAX_PIXELS", 1000)
    with refused(path, "64x48 frames exceed the limit"):
        read_frames(path, [0])


@pytest.mark.parametrize(
    ("name", "codec", "pix_fmt"),
    [
        *((f"a.{suffix}", "libx264", "yuv420p") for suffix in ("mp4", "mkv", "ts")),
        ("a.webm", "libvpx-vp9", "yuv420p"),
        ("a.avi", "mjpeg", "yuvj420p"),
        ("a.mkv", "ffv1", "yuv420p"),
        ("a.gif", "gif", "rgb8"),
    ],
)
def test_frames_that_ffmpeg_refuses_for_their_size_are_not_called_damaged(
    tmp_path, monkeypatch, name, codec, pix_fmt
):
    path = write_video(tmp_path / name, moving_frames(2, 128, 128), codec, pix_fmt=pix_fmt)
    for module in (video, container):
        monkeypatch.setattr(module, "MAX_PIXELS", 10_000)
    with refused(path, "frames exceed the limit"):
        open_video(path).timing()
    assert av.logging.get_level() is None


def test_frames_that_grow_past_the_limit(tmp_path, monkeypatch):
    parts = [write_video(tmp_path / f"{s}.h264", moving_frames(60, s, s)) for s in (32, 128)]
    (path := tmp_path / "a.h264").write_bytes(b"".join(part.read_bytes() for part in parts))
    for module in (video, container):
        monkeypatch.setattr(module, "MAX_PIXELS", 10_000)
    with refused(path, "frames exceed the limit"):
        open_video(path).timing()


def test_a_picture_that_pillow_refuses_for_its_size(tmp_path):
    (tmp_path / "1.pgm").write_bytes(b"P5 20000 20000 255 ")
    with refused(tmp_path / "1.pgm", "frames exceed the limit"):
        read_frames(tmp_path, [0])


@pytest.mark.parametrize(
    "trailer",
    [b"\n", bytes(5000), b"--boundary\r\n" * 9, b"\0\0\0\1\x09\xf0", b"\0\0\0\1" + MESSAGE],
    ids=["newline", "zeros", "text", "delimiter", "message"],
)
@pytest.mark.parametrize(
    ("suffix", "codec"),
    [
        *((suffix, "libx264") for suffix in ("h264", "ts", "mp4", "mkv", "avi", "flv")),
        ("ivf", "libvpx"),
        ("y4m", "rawvideo"),
    ],
)
def test_bytes_after_the_last_picture_are_no_damage(tmp_path, suffix, codec, trailer):
    path = write_video(tmp_path / f"a.{suffix}", numbered_frames(20, 64, 64), codec)
    path.write_bytes(path.read_bytes() + trailer)
    assert open_video(path).timing() == (20, 30, None)
    assert numbers_of(np.stack(list(iter_frames(path)))) == list(range(20))


@pytest.mark.parametrize("place", [10, 20])
@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
@pytest.mark.parametrize(
    ("codec", "unit"),
    [("libx264", MESSAGE), ("libx264", b"\x0c\xff\x80"), ("libx265", b"\x4e\x01" + MESSAGE[1:])],
    ids=["message", "filler", "HEVC message"],
)
def test_a_packet_without_a_picture_is_no_frame(tmp_path, codec, unit, suffix, place):
    def insert(packets):
        extra = av.Packet(len(unit).to_bytes(4) + unit)
        extra.time_base = packets[0].time_base
        extra.pts = extra.dts = packets[place - 1].pts + 100
        return [*packets[:place], extra, *packets[place:]]

    options = {f"{codec[3:]}-params": "bframes=0:keyint=6"}
    source = write_video(tmp_path / "source.mp4", numbered_frames(20, 64, 64), codec, options)
    path = remux(source, tmp_path / f"a.{suffix}", insert)
    assert open_video(path).timing() == (20, 30, None)
    assert numbers_of(read_frames(path, [9, 13, 19])) == [9, 13, 19]
    assert numbers_of(np.stack(list(iter_frames(path)))) == list(range(20))


@pytest.mark.parametrize("lost", [1, 10])
@pytest.mark.parametrize(("suffix", "codec"), [("mp4", "libx264"), ("ivf", "libvpx")])
def test_last_pictures_that_are_lost(tmp_path, suffix, codec, lost):
    path = write_video(tmp_path / f"a.{suffix}", numbered_frames(20), codec, {"bf": "0"})
    data = bytearray(path.read_bytes())
    with av.open(str(path)) as source:
        for packet in [packet for packet in source.demux(video=0) if packet.size][-lost:]:
            data[packet.pos : packet.pos + packet.size] = b"\xff" * packet.size
    path.write_bytes(data)
    if suffix == "ivf":  # Its packets state their own sizes, so the next one cannot be found.
        with refused(path, f"damaged after {20 - lost} frames"):
            list(iter_frames(path))
    else:
        shown = numbers_of(np.stack(list(iter_frames(path))))
        assert shown == [*range(20 - lost), *[19 - lost] * lost]


def test_a_header_that_claims_huge_frames_is_refused(tmp_path):
    path = tmp_path / "a.y4m"
    path.write_bytes(b"YUV4MPEG2 W12000 H12000 F25:1 Ip C420\nFRAME\n" + bytes(100))
    with refused(path, "12000x12000 frames exceed"):
        read_frames(path, [0])


@pytest.mark.parametrize("name", ["12:30.mp4", "concat:a|b.mp4", "-%03d.mp4", "é\udcff 1.mp4"])
def test_a_name_is_only_a_name(tmp_path, monkeypatch, name):
    write_video(tmp_path / "a.mp4", numbered_frames(4)).rename(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    assert numbers_of(read_frames(name, [3])) == [3]


@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile other.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{folder}/other.ts\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_opens_nothing(tmp_path, monkeypatch, playlist):
    write_video(tmp_path / "other.ts", numbered_frames(4))
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "list.m3u8"
    path.write_text(playlist.format(folder=tmp_path))
    with refused(path, "not a video"):
        read_frames(path, [0])


def test_urls_are_fetched_only_when_allowed(tmp_path):
    write_video(tmp_path / "a.mp4", numbered_frames(4))
    fetched = []

    class Store(PathHandler):
        def _get_supported_prefixes(self):
            return ["clip-store://"]

        def _get_local_path(self, path, **kwargs):
            fetched.append(path)
            return str(tmp_path / path.removeprefix("clip-store://"))

    pathmgr.register_handler(Store(), allow_override=True)
    with refused("clip-store://a.mp4", "DATA.ALLOW_URLS"):
        read_frames("clip-store://a.mp4", [0])
    assert not fetched
    assert numbers_of(open_video("clip-store://a.mp4", allow_urls=True).read([2])) == [2]
