"""Frames are upright, in the right colours, and of the size asked for."""

import av
import numpy as np
import pytest
import torch

from slowvid.data_tools.encoder import VideoEncoder
from slowvid.datasets import iter_frames, read_frames
from slowvid.datasets.decoder import open_video
from tests.datasets.videos import moving_frames, numbered_frames, numbers_of, psnr, write_video

LOSSLESS = {"qp": "0"}


@pytest.mark.parametrize("codec", ["libx264", "mpeg4"])
@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_display_matrix(tmp_path, degrees, mirrored, codec):
    frames = moving_frames(3)
    stored = read_frames(write_video(tmp_path / "plain.mp4", frames, codec), range(3)).numpy()
    path = write_video(
        tmp_path / "turned.mp4",
        frames,
        codec,
        prepare=lambda stream: stream.set_display_rotation(degrees, hflip=mirrored),
    )
    expected = np.rot90(stored, degrees // 90, (1, 2))
    expected = expected[:, :, ::-1] if mirrored else expected
    assert np.array_equal(read_frames(path, range(3)), expected)
    assert np.array_equal(np.stack(list(iter_frames(path))), expected)


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv444p", "yuv420p10le"])
@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize("matrix", ["ITU601", "ITU709", "BT2020"])
def test_colours(tmp_path, matrix, full_range, pix_fmt):
    colours = np.array([[220, 30, 30], [30, 200, 60], [40, 60, 230], [20, 20, 20], [240] * 3])
    frames = np.broadcast_to(colours[:, None, None].astype(np.uint8), (5, 32, 32, 3))
    name = {"ITU601": "smpte170m", "ITU709": "bt709", "BT2020": "bt2020nc"}[matrix]
    tags = {"colorspace": name, "color_range": "pc" if full_range else "tv"}
    conversion = {"dst_colorspace": matrix, "dst_color_range": "JPEG" if full_range else "MPEG"}
    path = write_video(
        tmp_path / "a.mp4", frames, options=LOSSLESS | tags, pix_fmt=pix_fmt, colours=conversion
    )
    assert np.abs(read_frames(path, range(5)).numpy()[:, 16, 16] - colours).max() <= 4


@pytest.mark.parametrize("matrix", range(2, 18))
def test_every_colour_matrix_converts(tmp_path, matrix):
    """The luma weights are those of ITU-T H.273. Without any, the nearest matrix holds."""
    red, green, blue = rgb = np.array([200, 60, 30])
    bt2020 = 0.2627, 0.0593
    weights = {4: (0.3, 0.11), 7: (0.212, 0.087), 9: bt2020, 10: bt2020, 14: bt2020}
    of_red, of_blue = weights.get(matrix, (0.299, 0.114))
    luma = of_red * red + (1 - of_red - of_blue) * green + of_blue * blue
    signal = [luma, (blue - luma) / (2 - 2 * of_blue), (red - luma) / (2 - 2 * of_red)]
    if matrix == 8:  # YCgCo
        signal = np.array([[1, 2, 1], [-1, 2, -1], [2, 0, -2]]) @ rgb / 4
    stored = np.rint(np.multiply(signal, [219, 224, 224]) / 255 + [16, 128, 128]).astype(np.uint8)
    with av.open(str(path := tmp_path / "a.mkv"), "w") as file:
        stream = file.add_stream("libx264", 30, LOSSLESS, width=32, height=32, pix_fmt="yuv444p")
        stream.codec_context.colorspace = matrix
        frame = av.VideoFrame.from_ndarray(np.tile(stored[:, None, None], (1, 32, 32)), "yuv444p")
        file.mux(stream.encode(frame) + stream.encode(None))
    VideoEncoder(crf=1).write(open_video(path), str(tmp_path / "copy.mp4"))
    assert np.abs(read_frames(path, [0]).numpy() - rgb).max() <= 2
    assert np.abs(read_frames(tmp_path / "copy.mp4", [0]).numpy() - rgb).max() <= 4


def test_odd_sizes(tmp_path):
    frames = moving_frames(4, 33, 47)
    path = write_video(tmp_path / "a.mp4", frames, options=LOSSLESS, pix_fmt="yuv444p")
    assert psnr(read_frames(path, range(4)), frames) > 40


def test_large_frames_shrink_while_decoded(tmp_path):
    path = write_video(tmp_path / "a.mp4", numbered_frames(8, 96, 160))
    small = open_video(path, short_side=24).read([5, 2])
    assert (small.shape, numbers_of(small)) == ((2, 24, 40, 3), [5, 2])
    assert open_video(path, short_side=48).read([0]).shape == (1, 96, 160, 3)


def test_kinds_of_indices(tmp_path):
    path = write_video(tmp_path / "a.mp4", numbered_frames(5))
    for indices in ([4, 0, 4], np.array([4, 0, 4]), torch.tensor([4, 0, 4]), iter((10**30, 0, 7))):
        clip = read_frames(path, indices)
        assert (clip.dtype, clip.is_contiguous()) == (torch.uint8, True)
        assert numbers_of(clip) == [4, 0, 4]
    assert read_frames(path, []).shape == (0, 32, 48, 3)
    with pytest.raises(IndexError, match="count from 0"):
        read_frames(path, [-1])
    with pytest.raises(TypeError):
        read_frames(path, [1.5])
