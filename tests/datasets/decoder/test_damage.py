"""A damaged packet costs its own frames. The others keep their numbers and their times."""

import av
import numpy as np
import pytest

from slowvid.data_tools.encoder import VideoEncoder
from slowvid.datasets import DecodeError, iter_frames, read_frames
from slowvid.datasets.decoder import open_video
from tests.datasets.videos import numbered_frames, numbers_of, remux, write_video

ENCODERS = {
    "libx264": {"x264-params": "keyint=12:bframes=2:b-adapt=0:scenecut=0"},
    "libx265": {"x265-params": "keyint=12:bframes=2:open-gop=0:scenecut=0"},
    "libvpx-vp9": {"g": "12"},
    "mpeg4": {"g": "12"},
    "mjpeg": {},
}


def write_damaged(path, codec, packet_numbers):
    """Write 60 numbered frames, and overwrite these packets."""
    pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
    write_video(path, numbered_frames(60, 64, 64), codec, ENCODERS[codec], pix_fmt=pix_fmt)
    with av.open(str(path)) as file:
        packets = [(packet.pos, bytes(packet)) for packet in file.demux(video=0)]
    content = bytearray(path.read_bytes())
    for number in packet_numbers:
        position, data = packets[number]
        start = content.index(data, position)
        content[start : start + len(data)] = b"\x7f" * len(data)
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("packet", [0, 24, 26], ids=["first", "key frame", "between key frames"])
@pytest.mark.parametrize(
    ("suffix", "codec"),
    [
        ("mp4", "libx264"),
        ("mkv", "libx265"),
        ("webm", "libvpx-vp9"),
        ("avi", "mpeg4"),
        ("avi", "mjpeg"),
    ],
)
def test_one_bad_packet(tmp_path, caplog, suffix, codec, packet):
    path = write_damaged(tmp_path / f"a.{suffix}", codec, [packet])
    video = open_video(path)
    frames = np.stack(list(video))
    assert video.timing() == (60, 30, None)
    intact = [number for number in range(60) if number // 12 != packet // 12]
    assert numbers_of(frames[intact]) == intact
    assert f"{path}: skipped" in caplog.text and "of its 60 frames as damaged" in caplog.text
    for indices in ([3, 15], [packet, packet + 5], [35, 36, 59]):
        assert np.array_equal(video.read(indices), frames[indices])
    assert np.array_equal([played.pixels() for played in video.play(30)], frames)
    VideoEncoder().write(video, copy := str(tmp_path / "copy.mp4"))
    assert numbers_of(read_frames(copy, intact)) == intact


def test_a_lost_frame_repeats_the_one_before_it_and_is_counted(tmp_path, caplog):
    frames = np.stack(list(iter_frames(write_damaged(tmp_path / "a.mov", "mjpeg", [7, 8, 30]))))
    assert np.array_equal(frames[[7, 8, 30]], frames[[6, 6, 29]])
    assert "skipped 3 of its 60 frames as damaged, starting at frame 7." in caplog.text


def test_a_video_that_is_mostly_damaged_is_unreadable(tmp_path):
    path = write_damaged(tmp_path / "a.mov", "mjpeg", range(10, 50))
    with pytest.raises(DecodeError, match="40 of its 60 frames are damaged"):
        list(iter_frames(path))


def test_an_appended_recording_that_is_not_read_is_reported(tmp_path, caplog):
    parts = [
        write_video(tmp_path / f"{pid}.ts", numbered_frames(60), muxer={"mpegts_start_pid": pid})
        for pid in ("256", "512")
    ]
    list(iter_frames(parts[0]))
    assert not caplog.text
    (path := tmp_path / "joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert len(list(iter_frames(path))) == 60
    assert "its video stream ends after" in caplog.text


def test_an_undecodable_start_is_reported(tmp_path, caplog):
    options = {"g": "30", "bf": "0", "sc_threshold": "0"}
    whole = write_video(tmp_path / "a.ts", numbered_frames(60), options=options)
    path = remux(whole, tmp_path / "late.ts", lambda packets: packets[3:])
    assert numbers_of(read_frames(path, [0])) == [30]
    assert "which a player shows at 0.9 s" in caplog.text
