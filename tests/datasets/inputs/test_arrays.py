"""Per-frame arrays follow a clip's frames, crop and flip."""

import numpy as np
import pytest
import torch

from slowvid.datasets import ClipPipeline
from slowvid.datasets.decoder import Span, open_video
from slowvid.runtime.reader import Spacing, VideoReader
from slowvid.utils.errors import DecodeError, UserError
from tests.datasets.inputs.timed_videos import FPS, VARIABLE, config_and_pipeline
from tests.datasets.videos import numbered_frames, numbers_of, write_video
from tests.support import make_config

# A red square moves 2 pixels to the right and 1 down in each frame, and a green square stays.
HEIGHT, WIDTH, COUNT = 64, 96, 8
SPATIAL = (
    *("INPUTS.EXTRA", ["pose", "flow"], "INPUTS.POSE.SHAPE", [2, 3]),
    *("INPUTS.POSE.FLIP_PAIRS", [[0, 1]], "DATA.NUM_FRAMES", 4, "DATA.SAMPLING_RATE", 0),
    *("DATA.TRAIN_JITTER_SCALES", [32, 36], "DATA.TRAIN_CROP_SIZE", 32, "DATA.TEST_CROP_SIZE", 32),
    *("TEST.NUM_ENSEMBLE_VIEWS", 1),
)


@pytest.fixture
def squares(tmp_path):
    frames = np.zeros((COUNT, HEIGHT, WIDTH, 3), np.uint8)
    pose, flow = np.ones((COUNT, 2, 3)), np.zeros((COUNT, HEIGHT // 2, WIDTH // 2, 2))
    for number in range(COUNT):
        for channel, (x, y) in enumerate([(42 + 2 * number, 16 + number), (46, 46)]):
            frames[number, y - 2 : y + 2, x - 2 : x + 2, channel] = 255
            pose[number, channel, :2] = x / WIDTH, y / HEIGHT
        top, left = (16 + number) // 2, 21 + number
        flow[number, top - 2 : top + 3, left - 2 : left + 2] = 1, 0.5
    np.save(tmp_path / "a.pose.npy", pose)
    np.save(tmp_path / "a.flow.npy", flow[:-1])
    return write_video(tmp_path / "a.mkv", frames, "ffv1", pix_fmt="bgr0")


def centres(view, channel):
    """Return the x and y of a colour's centre of mass in each frame, in pixels."""
    mass = np.asarray(view)[..., channel].astype(float)
    places = np.arange(32) + 0.5
    return np.stack([mass.sum(1) @ places, mass.sum(2) @ places], 1) / mass.sum((1, 2))[:, None]


def assert_inputs_match(views, inputs):
    """Return whether each view is flipped."""
    flips = []
    for view, pose, flow in zip(views, inputs["pose"], inputs["flow"], strict=True):
        red, green = centres(view, 0), centres(view, 1)
        is_flipped = red[-1, 0] < red[0, 0]
        expected = np.stack([green, red] if is_flipped else [red, green], axis=1)
        np.testing.assert_allclose(16 * (pose[..., :2] + 1), expected, atol=0.4)
        x, y = red[0].astype(int)
        np.testing.assert_allclose(flow[0, y, x], (red[-1] - red[0]) / 6, rtol=0.1)
        assert not flow[0, int(green[0, 1]), int(green[0, 0])].any()
        flips.append(is_flipped)
    return flips


@pytest.mark.parametrize("crops", [1, 3])
def test_poses_and_flow_follow_the_training_crop_and_flip(squares, crops):
    augmentation = ("AUG.ENABLE", True, "AUG.AA_TYPE", "", "AUG.NUM_SAMPLE", crops)
    pipeline = ClipPipeline.from_config(make_config(*SPATIAL, *augmentation), "train")
    torch.manual_seed(0)
    drawn = [pipeline.training_crops_and_inputs(open_video(squares), {}) for _ in range(6)]
    assert {flip for sample in drawn for flip in assert_inputs_match(*sample)} == {True, False}


def test_poses_and_flow_follow_the_three_test_crops(squares):
    cfg = make_config(*SPATIAL)
    for spacing in (None, Spacing(COUNT / 30)):
        [window] = VideoReader(cfg, ClipPipeline.from_config(cfg)).read(squares, spacing)
        assert assert_inputs_match(window.views, window.inputs) == [False] * 3


@pytest.mark.parametrize("times", [np.arange(40) / 10, VARIABLE])
def test_rows_are_those_of_the_frames_in_spans_and_windows(tmp_path, times):
    milliseconds = (1000 * times).round().astype(int).tolist()
    path = write_video(tmp_path / "a.mkv", numbered_frames(len(times)), times=milliseconds)
    np.save(tmp_path / "a.sensors.npy", np.arange(len(times)))
    reader = VideoReader(*config_and_pipeline("INPUTS.EXTRA", ["sensors"]))
    span = Span(open_video(path), 1.5, 3.5, FPS)
    windows = [*reader.read(path, Spacing(1.1)), *reader.read_opened(span, None, lambda **_: None)]
    for window in windows:
        errors = np.abs(window.inputs["sensors"][..., 0] - numbers_of(window.views))
        # Playback at 25 fps may take either of two frames that are equally near.
        may_tie = times is VARIABLE and window.end > 4
        assert errors.max() <= may_tie


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((5, 2, 3)), "it has 5 rows, but the video has 8 frames"),
        (np.zeros((8, 17, 3)), r"has the shape \[17, 3\], but INPUTS.POSE.SHAPE is \[2, 3\]"),
        (np.full((8, 2, 3), 40), "seem to be in pixels"),
        (np.array([{}] * 8), "not an array of numbers from np.save"),
        (np.array(["a"] * 8), "not real numbers"),
        (b"", "not an array of numbers from np.save"),
    ],
)
def test_a_bad_array_makes_its_video_unreadable(squares, array, message):
    file = squares.with_suffix(".pose.npy")
    file.write_bytes(array) if isinstance(array, bytes) else np.save(file, array)
    cfg = make_config(*SPATIAL)
    with pytest.raises(DecodeError, match=message):
        list(VideoReader(cfg, ClipPipeline.from_config(cfg)).read(squares, None))


def test_an_augmentation_that_poses_cannot_follow_is_refused():
    with pytest.raises(UserError, match="pose would no longer match the frames"):
        ClipPipeline.from_config(make_config(*SPATIAL, "AUG.ENABLE", True), "train")
