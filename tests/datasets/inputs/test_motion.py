"""The input `motion` measures known motion, in any light, and only that of its own clip."""

import sys

import numpy as np
import pytest
import torch

from slowvid.datasets import ClipPipeline
from slowvid.datasets.decoder import Span
from slowvid.datasets.decoder.in_memory import InMemoryVideo
from slowvid.datasets.inputs import sources
from slowvid.datasets.inputs.motion import flow_statistics
from slowvid.runtime.reader import Spacing, VideoReader
from slowvid.utils.errors import UserError
from tests.datasets.inputs.moving_squares import DIRECTIONS, square_frames, texture
from tests.datasets.videos import write_video
from tests.support import make_config

RIGHT, DOWN, LEFT, UP = DIRECTIONS.values()


def reader_of(*overrides):
    cfg = make_config(
        *(
            "INPUTS.EXTRA",
            ["motion"],
            "DATA.SAMPLING_RATE",
            0,
            "DATA.TRAIN_JITTER_SCALES",
            [32, 40],
        ),
        *("DATA.TRAIN_CROP_SIZE", 32, "DATA.TEST_CROP_SIZE", 32),
        *("TEST.NUM_ENSEMBLE_VIEWS", 1, "TEST.NUM_SPATIAL_CROPS", 1, *overrides),
    )
    return VideoReader(cfg, ClipPipeline.from_config(cfg))


def video_of(frames, fps=30):
    return InMemoryVideo("frames", frames, fps).open()


def motion_of(video):
    [whole] = reader_of().read_opened(video, None, lambda *_, **__: None)
    return whole.inputs["motion"][0]


def speeds(motion):
    """Return the parts of the clip x (mean, percentile) x directions, in pixels for each step."""
    return np.exp(motion[:32]).reshape(4, 2, 4) - 0.01


def test_the_statistics_of_a_known_flow():
    flows = np.zeros((3, 10, 10, 2), np.float32) + np.float32([0, -2])  # The camera.
    flows[0, :1, :, 0] = 6  # A tenth of the picture moves right in the first third.
    expected = np.zeros((4, 2, 4))
    expected[:2, :, 0] = [[0.2, 2], [0.6, 6]]
    statistics = flow_statistics(flows)
    np.testing.assert_allclose(speeds(statistics), expected, atol=1e-5)
    np.testing.assert_allclose(np.exp(statistics[32:]) - 0.1, [0, 0, 0, 2], atol=1e-5)


@pytest.mark.parametrize("dimming", [1, 40])
def test_each_third_has_its_direction_and_speed_even_in_the_dark(dimming):
    frames = square_frames([RIGHT] * 10 + [UP] * 10 + [LEFT] * 10) // dimming
    frames[:, :4, :4] = 255  # A lamp.
    fastest = speeds(motion_of(video_of(frames)))[1:, 1]
    assert fastest.argmax(1).tolist() == [0, 3, 2]
    assert fastest.max(1) == pytest.approx([3, 3, 3], rel=0.3)  # Three frames make a step.


def test_a_pan_counts_as_the_cameras_motion():
    scene = texture(np.random.default_rng(0), 100, 80)
    motion = motion_of(video_of(np.stack([scene[top : top + 60] for top in range(12)]), fps=10))
    assert np.exp(motion[32:]) - 0.1 == pytest.approx([0, 0, 0, 1], abs=0.1)
    assert speeds(motion)[0, 0].max() < 0.1


@pytest.mark.parametrize("shape", [(1, 60, 80, 3), (9, 2, 300, 3)])
def test_a_blank_video_has_no_motion(shape):
    motion = motion_of(video_of(np.zeros(shape, np.uint8)))
    np.testing.assert_allclose(speeds(motion), 0, atol=1e-6)


def test_a_flipped_training_clip_moves_the_other_way():
    pipeline, video = reader_of().pipeline, video_of(square_frames([RIGHT] * 11))
    torch.manual_seed(0)
    motions = (pipeline.training_crops_and_inputs(video, {})[1]["motion"][0] for _ in range(8))
    assert {int(speeds(motion)[0, 0].argmax()) for motion in motions} == {0, 2}


@pytest.mark.parametrize(("fps", "stride_frames"), [(30, 5), (25, 12), (25, 19)])
def test_a_window_and_a_span_have_the_motion_of_their_frames_alone(fps, stride_frames, monkeypatch):
    frames = square_frames([RIGHT] * 15 + [DOWN] * 15 + [LEFT] * 19)
    with monkeypatch.context() as patch:
        patch.setattr(sources.FileSource, "grey_frames", lambda *_: pytest.fail("Decoded again."))
        spacing = Spacing(12 / fps, stride_frames / fps)
        windows = list(reader_of().read(InMemoryVideo("frames", frames, fps), spacing))
    assert len(windows) >= 3
    for window in windows:
        first, end = round(window.start * fps), round(window.end * fps)
        expected = motion_of(video_of(frames[first:end], fps))
        span = Span(video_of(frames, fps), window.start, window.end, fps)
        np.testing.assert_allclose(window.inputs["motion"][0], expected, atol=1e-5)
        np.testing.assert_allclose(motion_of(span), expected, atol=1e-5)


def test_a_long_pause_is_measured_once(tmp_path):
    frames = square_frames([RIGHT] * 19)
    times = [40 * number + (60_000 if number >= 10 else 0) for number in range(20)]
    video = write_video(tmp_path / "pause.mkv", frames, fps=25, times=times)
    motions = [window.inputs["motion"] for window in reader_of().read(video, Spacing(0.4, 0.4))]
    is_moving = [speeds(motion[0]).max() > 1 for motion in motions]
    assert is_moving == [True, *[False] * 150, True]
    assert len(set(map(id, motions))) <= 4


def test_a_long_video_costs_a_bounded_number_of_frames(monkeypatch):
    converted = []
    monkeypatch.setattr(
        sources, "small_grey_frame", lambda _: converted.append(1) or np.zeros((60, 80))
    )
    motion_of(video_of(np.zeros((9000, 8, 8, 3), np.uint8)))
    assert len(converted) == 96


def test_without_opencv_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    with pytest.raises(UserError, match="pip install opencv-python-headless"):
        reader_of()
