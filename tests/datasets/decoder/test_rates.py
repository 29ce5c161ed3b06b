"""Times from timestamps that repeat, jump or are missing, for clips, windows and copies alike."""

from fractions import Fraction

import av
import numpy as np
import pytest

from slowvid.data_tools.encoder import VideoEncoder
from slowvid.datasets.decoder import open_video
from slowvid.datasets.writing import write_video as write_with_source
from slowvid.inference.prediction.copies import EventClips
from tests.datasets.videos import (
    numbered_frames,
    numbers_of,
    plain_decode,
    remux,
    sound_packets,
    write_video,
    write_with_sound,
)

B_FRAMES = {"x264-params": "keyint=12:bframes=3:b-adapt=0:scenecut=0"}


def assert_shown_at(path, seconds):
    """In the file's timing, in its prepared copy, and as it plays."""
    seconds, video = np.asarray(seconds), open_video(path)
    VideoEncoder().write(video, f"{path}.mp4")
    for timing in (video.timing(), open_video(f"{path}.mp4").timing()):
        assert timing.seconds(1) == pytest.approx(seconds, abs=2e-3)
    ticks = [(tick.fps, numbers_of(tick.pixels())) for tick in video.play(30)]
    numbers, beats = np.unique([number for _, number in ticks], return_index=True)
    fps = ticks[0][0]
    assert numbers.tolist() == list(range(len(seconds))) and fps < 100
    assert beats / fps == pytest.approx(seconds, abs=0.6 / fps)


def as_a_browser_records(folder, stamps):
    """A WebM file with a clock in milliseconds, and no stated rate."""

    def restamp(packets):
        for packet, stamp in zip(packets, stamps, strict=True):
            packet.pts = packet.dts = round(stamp)
            packet.duration = 0
        return packets

    plain = write_video(folder / "plain.webm", numbered_frames(len(stamps)), "libvpx")
    path = remux(plain, folder / "a.webm", restamp)
    before, found, after = path.read_bytes().partition(b"\x23\xe3\x83\x84")
    if found:  # DefaultDuration becomes a Void element.
        path.write_bytes(before + b"\xec\x86" + bytes(6) + after[4:])
    return path


@pytest.mark.parametrize("repeats", [[1], [30], [59], [20, 21, 22, 40], range(1, 60, 2)])
def test_repeated_timestamps(tmp_path, repeats):
    stamps = [0]
    for number in range(1, 60):
        stamps.append(stamps[-1] if number in repeats else 40 * number)
    assert_shown_at(as_a_browser_records(tmp_path, stamps), np.arange(60) / 25)


def test_a_pause_stays_beside_a_repeated_timestamp(tmp_path):
    times = np.r_[0:800:40, 30_000:30_800:40]
    stamps = np.where(np.arange(40) == 19, times[18], times)
    assert_shown_at(as_a_browser_records(tmp_path, stamps), times / 1000)


@pytest.mark.parametrize("options", [B_FRAMES, {"bf": "0"}])
@pytest.mark.parametrize("step", [40, 200])
def test_an_avi_file_with_several_ticks_to_a_frame(tmp_path, step, options):
    def in_milliseconds(stream):
        stream.time_base = Fraction(1, 1000)

    times = np.arange(40) * step
    frames, path = numbered_frames(40), tmp_path / "a.avi"
    write_video(path, frames, options=options, times=times.tolist(), prepare=in_milliseconds)
    assert_shown_at(path, times / 1000)


@pytest.mark.parametrize("fps", [10, 60, Fraction(24000, 1001)])
@pytest.mark.parametrize(("suffix", "codec"), [("h264", "libx264"), ("hevc", "libx265")])
def test_a_bare_stream_has_the_rate_in_its_own_header(tmp_path, suffix, codec, fps):
    path = write_video(tmp_path / f"a.{suffix}", numbered_frames(30, 64, 64), codec, fps=fps)
    assert_shown_at(path, np.arange(30) / float(fps))


@pytest.mark.parametrize("options", [B_FRAMES, {"x264-params": "interlaced=1"}])
@pytest.mark.parametrize(("second_start", "shown_at"), [(7000, 1), (100, 1), (60, 1), (104, 4)])
def test_joined_recordings(tmp_path, options, second_start, shown_at):
    frames, times, data = numbered_frames(50), np.arange(25) * 40, b""
    for part, start in ((frames[:25], 100), (frames[25:], second_start)):
        stamps = (times + 1000 * start).tolist()
        path = write_video(tmp_path / "part.ts", part, options=options, fps=25, times=stamps)
        data += path.read_bytes()
    (path := tmp_path / "joined.ts").write_bytes(data)
    assert_shown_at(path, np.r_[times, times + 1000 * shown_at] / 1000)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "flv", "ts"])
def test_a_long_pause_keeps_its_time(tmp_path, caplog, suffix):
    times = [*range(0, 800, 40), *range(20_000, 20_800, 40)]
    path = tmp_path / f"a.{suffix}"
    write_video(path, numbered_frames(40), options=B_FRAMES, fps=25, times=times)
    assert_shown_at(path, np.array(times) / 1000)
    assert f"{path}: it has 1 gap(s) without frames, first from 0.8 s to 20.0 s" in caplog.text


@pytest.mark.parametrize("suffix", ["mkv", "ts"])
@pytest.mark.parametrize("strays", [[30], [30, 31, 32], [88]])
def test_stray_timestamps_move_no_other_frame(tmp_path, caplog, suffix, strays):
    def restamp(packets):
        for number in strays:
            packets[number].pts += round(600 / packets[number].time_base)
        return packets

    options = {"bf": "0", "g": "25"}
    plain = write_video(tmp_path / "plain.mp4", numbered_frames(90), options=options, fps=25)
    assert_shown_at(remux(plain, tmp_path / f"a.{suffix}", restamp), np.arange(90) / 25)
    assert not caplog.text


def test_a_clock_that_is_set_after_the_first_frame(tmp_path, caplog):
    stamps = [0, *range(10**9, 10**9 + 1000, 40)]
    assert_shown_at(as_a_browser_records(tmp_path, stamps), np.arange(26) / 25)
    assert "its timestamps jump 1 time(s), first at 0.0 s" in caplog.text


def test_a_guessed_frame_rate_is_reported(tmp_path, caplog):
    open_video(write_video(tmp_path / "a.h264", numbered_frames(9), fps=10)).timing()
    assert not caplog.text
    source = write_video(tmp_path / "a.mkv", numbered_frames(9), "mjpeg", pix_fmt="yuvj420p")
    open_video(remux(source, tmp_path / "a.mjpeg")).timing()
    assert "their times assume 25 fps" in caplog.text


@pytest.mark.parametrize(("start", "end"), [(0.5, 10), (3, 9), (0.2, 0.6)])
def test_a_clip_lasts_as_long_as_its_event(tmp_path, start, end):
    times = [*range(0, 1000, 100), *range(12_000, 13_000, 100)]
    path = str(write_video(tmp_path / "a.mkv", numbered_frames(20), fps=10, times=times))
    clips, events = EventClips(str(tmp_path / "clips"), [path]), [(start, end, "red", 1)]
    assert not any(clips.write(path, open_video(path), events, 30, lambda: None))
    [clip] = (tmp_path / "clips/red").iterdir()
    with av.open(str(clip)) as file:
        assert file.duration / av.time_base == pytest.approx(end - start, abs=0.1)
    assert numbers_of(plain_decode(clip)[-1]) == min(round(10 * end) - 1, 9)


@pytest.mark.parametrize("starts", [(1, 6000), (600, 1)])
def test_copied_sound_runs_on_with_the_frames(tmp_path, starts):
    parts = [write_with_sound(tmp_path / f"{start}.ts", "aac", start) for start in starts]
    (path := tmp_path / "joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    video = open_video(path)
    write_with_source(str(tmp_path / "a.mkv"), video, video.timing(), source=str(path))
    assert video.timing() == (20, 10, None)
    assert sound_packets(tmp_path / "a.mkv")[-1][0] == pytest.approx(2, abs=0.35)


def test_an_earlier_copy_with_a_wrong_rate_is_told(tmp_path):
    frames, encoder = numbered_frames(30), VideoEncoder()
    video = open_video(write_video(tmp_path / "a.h264", frames, fps=60))
    for name, part, fps, true in [("a", 30, 60, True), ("b", 30, 25, False), ("c", 20, 60, False)]:
        copy = write_video(tmp_path / f"{name}.mp4", frames[:part], fps=fps)
        assert encoder.is_true_copy(video, str(copy)) == true
    assert not encoder.is_true_copy(video, str(tmp_path / "missing.mp4"))
    encoder.write(video, str(tmp_path / "new.mp4"))
    assert encoder.is_true_copy(open_video(tmp_path / "never read.avi"), str(tmp_path / "new.mp4"))
