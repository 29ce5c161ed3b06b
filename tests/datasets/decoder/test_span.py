"""A span gives its own frames and no others. Each frame shows its number."""

import numpy as np
import pytest
from PIL import Image

from slowvid.data_tools.encoder import VideoEncoder
from slowvid.datasets import DecodeError, read_frames
from slowvid.datasets.decoder import Span, SpanError, open_video, video_file
from slowvid.datasets.sampling.clips import ClipSampler
from tests.datasets.videos import numbered_frames, numbers_of, write_video

# Two seconds at 10 fps, a pause until 5 s, and two seconds at 50 fps.
VARIABLE = [*range(0, 2000, 100), *range(5000, 7000, 20)]
B_FRAMES = {"x264-params": "keyint=20:bframes=2:b-adapt=0:scenecut=0"}


@pytest.fixture(scope="module", params=["mp4", "ts", "avi", "folder"])
def ten_seconds(request, tmp_path_factory):
    folder, frames = tmp_path_factory.mktemp("whole"), numbered_frames(250)
    if request.param == "folder":
        for number, pixels in enumerate(frames):
            Image.fromarray(pixels).save(folder / f"{number}.png")
        return folder
    codec, options = ("mpeg4", {"bf": "2"}) if request.param == "avi" else ("libx264", B_FRAMES)
    return write_video(folder / f"a.{request.param}", frames, codec, options, fps=25)


def assert_has(span, numbers):
    numbers = list(numbers)
    assert span.timing().num_frames == len(numbers)
    assert numbers_of(np.stack(list(span))) == numbers
    assert numbers_of([f.to_ndarray(format="rgb24") for f in span.stored_frames()]) == numbers
    assert numbers_of(span.read([999, 0, len(numbers)])) == [numbers[-1], numbers[0], numbers[-1]]
    played = numbers_of([tick.pixels() for tick in span.play(100)])
    assert sorted(set(played)) == numbers and played == sorted(played)
    for sampler in (ClipSampler(4, 2), ClipSampler(8, 64)):
        for clip in (sampler.random(span.timing()), *sampler.spread(span.timing(), 3)):
            assert set(numbers_of(span.read(clip))) <= set(numbers)


@pytest.mark.parametrize(
    ("start", "end", "numbers"),
    [
        (0, 1, range(25)),
        (4.2, 6.4, range(105, 160)),
        (4.21, 4.5, range(106, 113)),
        (9, None, range(225, 250)),
        (9, 10.4, range(225, 250)),
        (2.01, 2.02, [50]),
        (9.99, None, [249]),
    ],
)
def test_a_span_has_its_own_frames_alone(ten_seconds, start, end, numbers):
    assert_has(Span(open_video(ten_seconds), start, end, 25), numbers)


def test_a_long_clip_repeats_the_last_frame(ten_seconds):
    span = Span(open_video(ten_seconds), 2, 2.4, 25)
    clip = ClipSampler(4, 5, target_fps=25).centre(span.timing())
    assert numbers_of(span.read(clip)) == [50, 56, 59, 59]


@pytest.mark.parametrize(("start", "end"), [(10, None), (12, 14), (5, 11), (-1, 2), (3, 3), (3, 2)])
def test_a_span_outside_its_video_is_no_decode_error(ten_seconds, start, end):
    with pytest.raises(SpanError, match=f"{ten_seconds.name}: the span from {start} s") as caught:
        Span(open_video(ten_seconds), start, end, 25).read([0])
    assert not isinstance(caught.value, DecodeError)


@pytest.mark.parametrize(
    ("start", "end", "numbers", "seconds"),
    [
        (0.5, 1.5, range(5, 15), np.arange(10) / 10),
        (5.5, 6, range(45, 70), np.arange(25) / 50),
        (1.8, 5.05, range(18, 23), [0, 0.1, 3.2, 3.22, 3.24]),
        (4, 5.05, range(19, 23), [0, 1, 1.02, 1.04]),
        (3, 4, [19], [0]),
    ],
)
def test_a_variable_rate(tmp_path, start, end, numbers, seconds):
    path = write_video(tmp_path / "a.mkv", numbered_frames(len(VARIABLE)), times=VARIABLE)
    span = Span(open_video(path), start, end, 30)
    assert_has(span, numbers)
    VideoEncoder().write(span, str(tmp_path / "copy.mp4"))
    for count, fps, onsets in (span.timing(), open_video(tmp_path / "copy.mp4").timing()):
        assert (np.arange(count) if onsets is None else onsets) / fps == pytest.approx(
            seconds, abs=2e-3
        )


def test_a_span_is_encoded_alone(ten_seconds, tmp_path):
    VideoEncoder(fps=25).write(Span(open_video(ten_seconds), 4.2, 6.4, 25), str(tmp_path / "a.mp4"))
    copy = open_video(tmp_path / "a.mp4")
    assert copy.timing() == (55, 25, None)
    assert numbers_of(np.stack(list(copy))) == list(range(105, 160))


def test_the_copy_of_a_turned_span_is_upright(tmp_path):
    stored = np.rot90(numbered_frames(90), -1, (1, 2))
    path = write_video(
        tmp_path / "a.mp4", stored, options=B_FRAMES, prepare=lambda s: s.set_display_rotation(90)
    )
    VideoEncoder().write(Span(open_video(path), 2, 3, 30), str(tmp_path / "b.mp4"))
    assert numbers_of(read_frames(tmp_path / "b.mp4", [0, 99])) == [60, 89]


def test_spans_share_one_scan_and_never_decode_from_the_start(tmp_path, monkeypatch, slow_reads):
    scans = []
    scan = video_file.scan_packets
    monkeypatch.setattr(video_file, "scan_packets", lambda source: scans.append(1) or scan(source))
    path = write_video(tmp_path / "a.mp4", numbered_frames(300), options=B_FRAMES)
    for second in (9, 4):
        assert_has(
            Span(open_video(path), second, second + 1, 30), range(30 * second, 30 * second + 30)
        )
    assert (len(scans), slow_reads) == (1, [])
