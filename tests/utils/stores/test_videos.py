"""Videos in a store give the frames that they give on a disk, for a part of their bytes."""

import signal

import av
import numpy as np
import pytest
import torch
from PIL import Image

from slowvid.datasets import DecodeError, read_frames
from slowvid.datasets.decoder import open_video
from slowvid.datasets.decoder.index_cache import INDEX_CACHE
from slowvid.utils.errors import StoreError, UserError
from slowvid.utils.stores import client, ranges
from slowvid.utils.stores.disk_cache import DiskCache
from slowvid.utils.workers import WorkerPool
from tests.datasets.videos import moving_frames, plain_decode, write_video

KINDS = {
    "b_frames.mp4": {"options": {"g": "10", "bf": "3"}},
    "open_gop.mp4": {"options": {"x264-params": "open-gop=1:keyint=10:bframes=3:b-adapt=0"}},
    "index_first.mp4": {"options": {"g": "10"}, "muxer": {"movflags": "faststart"}},
    "fragments.mp4": {"options": {"g": "10"}, "muxer": {"movflags": "frag_keyframe+global_sidx"}},
    "uneven.mp4": {"options": {"g": "10"}, "times": [n * n + 30 * n for n in range(40)]},
    "hevc.mp4": {"codec": "libx265", "options": {"g": "10"}},
    "vp9.mp4": {"codec": "libvpx-vp9", "options": {"g": "10"}},
    "a.mkv": {"options": {"g": "10"}},
    "a.ts": {"options": {"g": "10"}},
    "a.avi": {"codec": "mpeg4"},
}


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(ranges, "BLOCK_BYTES", 4096)


def assert_read_alike(path, s3, bucket):
    s3.put_file(str(path), url := f"{bucket}/{path.name}")
    here, there = open_video(path), open_video(url)
    np.testing.assert_equal(tuple(there.timing()), tuple(here.timing()))
    assert there.sequential == here.sequential
    indices = np.linspace(0, here.timing().num_frames, 5).astype(int)[1:]
    assert torch.equal(there.read(indices), here.read(indices))


@pytest.mark.parametrize("name", KINDS)
def test_frames_and_times_are_those_of_the_local_file(name, s3, bucket, tmp_path, small_blocks):
    assert_read_alike(write_video(tmp_path / name, moving_frames(40), **KINDS[name]), s3, bucket)


@pytest.mark.slow
def test_videos_from_the_wild(shared, s3, bucket):
    for path in sorted((shared / "data/videos").iterdir()):
        assert_read_alike(path, s3, bucket)


def test_a_folder_of_frames(s3, bucket, tmp_path):
    for number, frame in enumerate(frames := moving_frames(3), 9):
        Image.fromarray(frame).save(tmp_path / "frame.png")
        s3.put_file(str(tmp_path / "frame.png"), f"{bucket}/a/{number}.png")
    assert np.array_equal(read_frames(f"{bucket}/a", range(3)), frames)


@pytest.mark.slow
def test_a_clip_from_an_hour_fetches_under_a_twentieth(server, s3, bucket, tmp_path):
    # Two seconds, over and over, at 0.2 Mbit/s. A higher rate would only lower the share.
    noise = np.random.default_rng(0).integers(0, 256, (60, 48, 64, 3), dtype=np.uint8)
    options = {"b": "200k", "x264-params": "keyint=60:scenecut=0:bframes=3:b-adapt=0"}
    piece = write_video(tmp_path / "piece.mp4", noise, options=options)
    with av.open(str(piece)) as old, av.open(str(hour := tmp_path / "hour.mp4"), "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        packets = [packet for packet in old.demux(video=0) if packet.size]
        for turn in range(1800):
            for packet in packets:
                copy, shift = av.Packet(packet), int(2 * turn / packet.time_base)
                copy.pts, copy.dts = packet.pts + shift, packet.dts + shift
                copy.time_base, copy.is_keyframe = packet.time_base, packet.is_keyframe
                copy.stream, copy.duration = stream, packet.duration
                new.mux(copy)
    s3.put_file(str(hour), f"{bucket}/hour.mp4")
    before, indices = server.bytes_sent(), np.arange(70_000, 70_064, 8)
    video = open_video(f"{bucket}/hour.mp4")
    assert video.timing() == (108_000, 30, None)
    assert np.array_equal(video.read(indices), plain_decode(piece)[indices % 60])
    assert piece.stat().st_size < server.bytes_sent() - before < hour.stat().st_size / 20


@pytest.mark.parametrize("name", ["b_frames.mp4", "a.mkv", "a.avi"])
def test_a_failed_request_is_never_taken_for_damage(
    name, s3, bucket, tmp_path, monkeypatch, small_blocks
):
    path = write_video(tmp_path / name, moving_frames(40), **KINDS[name])
    s3.put_file(str(path), url := f"{bucket}/{name}")
    left = [0]

    def get_range(_, start, stop):
        left[0] -= 1
        if left[0] == 0:
            raise StoreError("down")
        return path.read_bytes()[start:stop]

    monkeypatch.setattr(client, "get_range", get_range)
    monkeypatch.setattr(ranges, "BLOCK_BYTES", 512)
    for failing in range(1, 100):
        INDEX_CACHE.clear()
        left[0] = failing
        try:
            frames = read_frames(url, [5, 39])
        except StoreError:
            frames = read_frames(url, [5, 39])  # Nothing wrong was remembered.
        assert np.array_equal(frames, plain_decode(path)[[5, 39]])
        if left[0] > 0:
            break
    assert 3 < failing < 99


@pytest.mark.slow
def test_a_silent_store_is_not_taken_for_a_hung_decoder(server, bucket, monkeypatch):
    monkeypatch.setattr(client, "_PATIENCE_SECONDS", 4)

    def read(path, heartbeat):
        yield read_frames(path, [0])

    server.process.send_signal(signal.SIGSTOP)
    try:
        with WorkerPool(read, timeout=2) as pool, pytest.raises(StoreError, match="no answer"):
            list(pool.stream(f"{bucket}/a.mp4"))
    finally:
        server.process.send_signal(signal.SIGCONT)


def test_bad_videos_are_still_bad(s3, bucket, tmp_path):
    whole = write_video(tmp_path / "a.mp4", moving_frames(40), **KINDS["index_first.mp4"])
    playlist = f"ffconcat version 1.0\nfile {whole.name}\n".encode()
    bad = {"cut": whole.read_bytes()[:-900], "empty": b"", "text": b"Not found", "list": playlist}
    s3.pipe({f"{bucket}/{name}.mp4": content for name, content in bad.items()})
    s3.put_file(str(whole), f"{bucket}/a.mp4")
    for name in (*bad, "gone"):
        with pytest.raises(DecodeError, match=f"{bucket}/{name}.mp4: "):
            read_frames(f"{bucket}/{name}.mp4", [39])


def test_the_disk_cache_saves_requests_and_follows_changes(
    s3, bucket, tmp_path, monkeypatch, requests
):
    monkeypatch.setenv("SLOWVID_STORE_CACHE_GB", "0.01")
    for seed in (0, 1):
        path = write_video(tmp_path / "a.mp4", moving_frames(10, seed=seed))
        s3.put_file(str(path), url := f"{bucket}/a.mp4")
        for _ in range(2):
            requests.clear()
            assert np.array_equal(read_frames(url, range(10)), plain_decode(path))
        assert requests == [("info", url)]
    for block in tmp_path.glob("cache/slowvid/store_blocks/*/*"):
        block.write_bytes(block.read_bytes()[:-50] + bytes(50))
    assert np.array_equal(read_frames(url, range(10)), plain_decode(path))
    monkeypatch.setenv("SLOWVID_STORE_CACHE_GB", "lots")
    with pytest.raises(UserError, match="SLOWVID_STORE_CACHE_GB is 'lots'"):
        read_frames(url, [0])


def test_the_bytes_of_a_replaced_object_are_not_cached_as_the_old_ones(
    s3, bucket, tmp_path, monkeypatch
):
    monkeypatch.setenv("SLOWVID_STORE_CACHE_GB", "0.01")
    s3.pipe(url := f"{bucket}/folder/a.mp4", b"old")
    stored, folder_version = ranges.StoredObject(url), client.version(f"{bucket}/folder")
    s3.pipe(url, b"new")
    with pytest.raises(StoreError, match="replaced while it was read"):
        stored.read(0, 3)
    assert not list(tmp_path.glob("cache/slowvid/store_blocks/*/*"))
    assert client.version(f"{bucket}/folder") != folder_version


def test_the_disk_cache_keeps_its_limit(tmp_path):
    for limit in (40_000_000, 5_000_000):
        cache = DiskCache(str(tmp_path), limit)
        for number in range(300):
            cache.put(f"{limit} {number}", block := bytes([number % 256]) * ranges.BLOCK_BYTES)
        assert limit * 0.9 < sum(file.stat().st_size for file in tmp_path.glob("*/*")) <= limit
        assert cache.get(f"{limit} 299") == block and cache.get(f"{limit} 0") is None
