"""Frames look as a player shows them, in every way of reading them and in every copy."""

import shutil
import subprocess
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from slowvid.data_tools import encoder
from slowvid.data_tools.encoder import VideoEncoder
from slowvid.datasets import read_frames
from slowvid.datasets.catalog.folders import find_videos
from slowvid.datasets.decoder import open_video
from slowvid.inference.prediction.copies import write_copy
from tests.datasets.videos import moving_frames, plain_decode, psnr, write_video

needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs the ffmpeg command")


def ffmpeg(words):
    command = ["ffmpeg", "-v", "error", "-nostdin", *words.split()]
    return subprocess.run(command, check=True, capture_output=True).stdout


def copies_of(path):
    """Return a prepared copy, and a copy as `predict --cut` and `--draw` write it."""
    video = open_video(path)
    VideoEncoder(crf=1).write(video, f"{path}.prepared.mp4")
    write_copy(f"{path}.cut.mp4", video, video, video.timing(), 30)
    return f"{path}.prepared.mp4", f"{path}.cut.mp4"


def every_reading(path):
    """Yield all frames of a video, as each way of reading it gives them."""
    video = open_video(path)
    frames = np.stack(list(video))
    count = video.timing().num_frames
    assert np.array_equal([video.read([index])[0] for index in range(count)], frames)
    assert np.array_equal([played.pixels() for played in video.play(20)], frames)
    yield frames
    # `plain_decode` ignores all tags, so a copy must have the picture in its pixels.
    for copy in copies_of(path):
        assert np.array_equal(read_frames(copy, range(count)), plain_decode(copy))
        yield plain_decode(copy)


def box(height, width, box_height, box_width, count=6):
    frames = np.zeros((count, height, width, 3), np.uint8)
    top, left = (height - box_height) // 2, (width - box_width) // 2
    frames[:, top : top + box_height, left : left + box_width] = 255
    return frames


def box_size(frame):
    white = frame[..., 1] > 128
    return int(white.any(1).sum()), int(white.any(0).sum())


def with_aspect(aspect, degrees=0):
    def prepare(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(aspect)
        if degrees:
            stream.set_display_rotation(degrees)

    return prepare


def colour_tags(path):
    with av.open(str(path)) as file:
        frame = next(file.decode(video=0))
        return frame.color_trc, frame.color_primaries


@needs_ffmpeg
@pytest.mark.parametrize(
    "transfer", ["arib-std-b67", pytest.param("smpte2084", marks=pytest.mark.slow)]
)
def test_hdr_has_the_colours_of_its_sdr_twin(tmp_path, transfer):
    sdr, hdr = tmp_path / "sdr.mp4", tmp_path / "hdr.mov"
    tags = "-colorspace {} -color_trc {} -color_primaries {} -crf 5".format
    ffmpeg(f"-f lavfi -i smptehdbars=s=192x108:d=0.12 {tags('bt709', 'bt709', 'bt709')} {sdr}")
    to_hdr = f"zscale=tin=bt709:pin=bt709:min=bt709:t={transfer}:p=bt2020:m=bt2020nc:npl=203"
    to_hdr += ":agamma=0"  # By default, zscale only approximates HLG.
    ffmpeg(f"-i {sdr} -vf {to_hdr},format=yuv420p10le {tags('bt2020nc', transfer, 'bt2020')} {hdr}")
    # The middles of the coloured bars.
    bars = np.s_[:, 30, 34:168:21]
    twin = plain_decode(sdr)[bars].astype(int)
    for frames in every_reading(hdr):
        assert np.abs(frames[bars] - twin).mean() < 12
    as_stored = open_video(hdr, as_stored=True).read(range(3)).numpy()
    assert np.array_equal(as_stored, plain_decode(hdr))
    assert np.abs(as_stored[bars] - twin).mean() > 30
    assert [colour_tags(copy) for copy in copies_of(hdr)] == [(1, 1), (1, 1)]


def test_copies_keep_their_colour_tags(tmp_path):
    options = {"color_trc": "iec61966-2-1", "color_primaries": "smpte432"}
    path = write_video(tmp_path / "a.mp4", moving_frames(2), options=options)
    assert [colour_tags(file) for file in (path, *copies_of(path))] == [(13, 12)] * 3


@pytest.mark.parametrize(
    ("name", "codec", "aspect", "degrees", "shape"),
    [
        ("a.mp4", "libx264", "2", 0, (48, 128)),
        ("a.mov", "libx264", "2", 90, (128, 48)),
        ("a.mkv", "libx264", "1/2", 0, (96, 64)),
        ("a.ts", "mpeg2video", "5/3", 0, (48, 106)),
        ("a.h264", "libx264", "2", 0, (48, 128)),
        ("a.avi", "mpeg4", "2", 0, (48, 128)),
    ],
)
def test_pixels_become_square(tmp_path, name, codec, aspect, degrees, shape):
    frames = box(48, 64, 24, round(24 / Fraction(aspect)))
    path = write_video(tmp_path / name, frames, codec, prepare=with_aspect(aspect, degrees))
    for shown in every_reading(path):
        height, width = box_size(shown[-1])
        assert shown.shape[1:3] == pytest.approx(shape, abs=2) and abs(height - width) <= 2
    assert np.array_equal(open_video(path, as_stored=True).read(range(6)), plain_decode(path))


def test_almost_square_pixels_are_not_resampled(tmp_path):
    path = write_video(tmp_path / "a.mp4", moving_frames(2, 240), prepare=with_aspect("224/225"))
    assert np.array_equal(read_frames(path, [0, 1]), plain_decode(path))


@needs_ffmpeg
def test_a_containers_aspect_ratio_overrides_the_streams_as_in_ffmpeg(tmp_path):
    source = write_video(tmp_path / "a.mp4", box(48, 64, 24, 16, 2), prepare=with_aspect("1"))
    for path in (tmp_path / "b.mp4", tmp_path / "b.mkv"):
        ffmpeg(f"-i {source} -c copy -aspect 2:1 {path}")
        shown = ffmpeg(f"-i {path} -vf scale=iw*sar:ih:flags=bilinear -f rawvideo -pix_fmt rgb24 -")
        expected = np.frombuffer(shown, np.uint8).reshape(2, 48, 96, 3)
        assert psnr(read_frames(path, [0, 1]), expected) > 35


@pytest.mark.parametrize("change", ["size", "aspect", pytest.param("rotation", marks=needs_ffmpeg)])
def test_a_change_in_mid_stream_distorts_nothing(tmp_path, change):
    def write(name, frames, aspect="1"):
        return write_video(tmp_path / name, frames, fps=25, prepare=with_aspect(aspect))

    first = write("a.h264", box(64, 128, 32, 32))
    if change == "size":
        second = write("b.h264", box(128, 64, 32, 32))
    elif change == "aspect":
        second = write("b.h264", box(64, 128, 32, 16), aspect="2")
    else:
        unturned, second = write("c.h264", box(64, 128, 32, 32)), tmp_path / "b.h264"
        turn = "h264_metadata=display_orientation=insert:rotate=90"
        ffmpeg(f"-i {unturned} -c copy -bsf:v {turn} {second}")
    (path := tmp_path / "joined.h264").write_bytes(first.read_bytes() + second.read_bytes())
    for frames in every_reading(path):
        assert frames.shape == (12, 64, 128, 3)
        assert [box_size(frame) for frame in frames] == [(32, 32)] * 6 + [(16, 16)] * 6


def test_a_folder_whose_images_change_shape(tmp_path):
    for number, frames in enumerate([box(64, 128, 32, 32), box(128, 64, 32, 32)]):
        Image.fromarray(frames[0]).save(tmp_path / f"{number}.png")
    assert box_size(read_frames(tmp_path, [1]).numpy()[0]) == (16, 16)
    assert box_size(open_video(tmp_path, as_stored=True).read([1]).numpy()[0]) == (16, 64)


@pytest.mark.parametrize(("aspect", "is_kept"), [("1", True), ("2", False)])
def test_an_earlier_copy_is_renewed_only_if_its_pixels_change(
    tmp_path, monkeypatch, aspect, is_kept
):
    path = write_video(tmp_path / "a.mp4", moving_frames(3), prepare=with_aspect(aspect))
    stored, displayed = open_video(path, as_stored=True), open_video(path)
    with monkeypatch.context() as earlier:
        earlier.setitem(encoder._DESCRIPTIONS, True, "")
        VideoEncoder().write(stored, old := str(tmp_path / "old.mp4"))
    VideoEncoder().write(displayed, new := str(tmp_path / "new.mp4"))
    assert VideoEncoder().is_true_copy(stored, old) and VideoEncoder().is_true_copy(displayed, new)
    assert VideoEncoder().is_true_copy(displayed, old) == is_kept
    assert VideoEncoder().is_true_copy(stored, new) == is_kept


def test_a_video_counts_whatever_its_extension(tmp_path, caplog):
    video = write_video(tmp_path / "a.ts", moving_frames(9))
    (folder := tmp_path / "data/walk").mkdir(parents=True)
    for name in ("a.tod", "b", "c.mp4", "c.LRV", "d.mp4.part"):
        shutil.copy(video, folder / name)
    Image.fromarray(moving_frames(1)[0]).save(folder / "photo.jfif", "JPEG")
    (folder / "notes.docx").write_bytes(b"PK" + bytes(999))
    assert list(find_videos(str(tmp_path / "data"))) == ["walk/a.tod", "walk/b", "walk/c.mp4"]
    assert "walk/c.LRV" in caplog.text
