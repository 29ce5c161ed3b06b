"""The same frames give the same file. These can fail only on a CPU with AVX-512."""

import ctypes
import platform

import pytest
import torch

from slowvid.data_tools.encoder import VideoEncoder
from slowvid.datasets import writing
from slowvid.datasets.builtin.demo.files import write_h264
from slowvid.datasets.decoder import open_video
from tests.datasets.videos import moving_frames, write_video

M_PERTURB = -6  # With it, glibc fills new memory with a byte of our choice.
WRITERS = {
    "prepare": lambda out, frames, video: VideoEncoder().write(video, out),
    "predict": lambda out, frames, video: writing.write_video(
        out, torch.from_numpy(frames), video.timing()
    ),
    "demo": lambda out, frames, video: write_h264(out, frames),
}


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
@pytest.mark.parametrize("writer", WRITERS)
def test_the_bytes_do_not_depend_on_what_the_memory_held(tmp_path, writer):
    frames, out, files = moving_frames(24), tmp_path / "out.mp4", set()
    video = open_video(write_video(tmp_path / "source.mp4", frames))
    mallopt = ctypes.CDLL(None).mallopt
    try:
        for byte in (1, 64, 128, 192, 255):
            mallopt(M_PERTURB, byte)
            WRITERS[writer](str(out), frames, video)
            files.add(out.read_bytes())
    finally:
        mallopt(M_PERTURB, 0)
    assert len(files) == 1
