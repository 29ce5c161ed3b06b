"""Frame counts, rates, and the cache that holds them."""

from fractions import Fraction

import numpy as np
import pytest

from slowvid.datasets import read_frames
from slowvid.datasets.decoder import Timing, open_video, video_file
from slowvid.datasets.decoder.index_cache import IndexCache, VideoIndex
from tests.datasets.videos import numbered_frames, numbers_of, write_video


@pytest.mark.parametrize("fps", [25, 30, Fraction(30000, 1001)])
@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi", "ts", "flv"])
def test_a_steady_rate_is_exact_despite_rounded_timestamps(tmp_path, suffix, fps):
    timing = open_video(
        write_video(tmp_path / f"a.{suffix}", numbered_frames(32), fps=fps)
    ).timing()
    assert timing == (32, pytest.approx(float(fps), abs=1e-3), None)


@pytest.mark.parametrize(("suffix", "codec"), [("mp4", "libx264"), ("webm", "libvpx")])
def test_variable_rate(tmp_path, suffix, codec):
    times = [*range(0, 1000, 100), *range(1000, 2001, 20)]
    path = write_video(tmp_path / f"a.{suffix}", numbered_frames(61), codec, times=times)
    assert numbers_of(read_frames(path, [5, 30])) == [5, 30]
    timing = open_video(path).timing()
    seconds = np.array([0, 0.25, 0.5, 0.99, 1, 1.5, 2, 9])
    assert timing.frames_at(seconds * timing.fps).tolist() == [0, 2, 5, 9, 10, 35, 60, 60]


def test_a_file_is_scanned_once_until_it_changes(tmp_path, monkeypatch):
    scans = []
    scan = video_file.scan_packets
    monkeypatch.setattr(video_file, "scan_packets", lambda source: scans.append(1) or scan(source))
    path = write_video(tmp_path / "a.mp4", numbered_frames(10))
    assert [numbers_of(read_frames(path, [20])) for _ in range(2)] == [[9], [9]]
    assert len(scans) == 1
    write_video(path, numbered_frames(30))
    assert numbers_of(read_frames(path, [20])) == [20]


def test_a_file_without_a_table_is_counted_once(tmp_path, slow_reads):
    path = write_video(tmp_path / "a.avi", numbered_frames(10), "mpeg4")
    assert [open_video(path).timing().num_frames for _ in range(3)] == [10] * 3
    assert len(slow_reads) == 1


def test_the_cache_drops_what_was_used_longest_ago():
    index = VideoIndex(None, Timing(1000, 30, np.zeros(1000)))
    cache = IndexCache(max_bytes=3 * index.nbytes)
    for key in "abcc":
        cache.put(key, index)
    cache.get("a")
    cache.put("d", index)
    assert [key for key in "abcd" if cache.get(key)] == ["a", "c", "d"]
    cache.put("too large", VideoIndex(None, Timing(10**5, 30, np.zeros(10**5))))
    assert cache.get("too large") is None and cache.get("d")


def test_an_index_is_not_cached_under_a_file_that_it_was_not_read_from(tmp_path, monkeypatch):
    for name, count in (("a", 10), ("b", 20)):
        write_video(tmp_path / name / "video.mp4", numbered_frames(count))

    def swap_folders():
        for old, new in (("a", "spare"), ("b", "a"), ("spare", "b")):
            (tmp_path / old).rename(tmp_path / new)

    def swap_and_open(path):
        patch.undo()
        swap_folders()
        return open_source(path)

    open_source = video_file.open_source
    with monkeypatch.context() as patch:
        patch.setattr(video_file, "open_source", swap_and_open)
        assert open_video(tmp_path / "a/video.mp4").timing().num_frames == 20
    swap_folders()
    assert open_video(tmp_path / "a/video.mp4").timing().num_frames == 10
