"""The views of `DATA.WHOLE_PICTURE`: the squashed frame, and a square that follows the motion."""

import numpy as np
import pytest
import torch
from PIL import Image

from slowvid.datasets import ClipPipeline
from slowvid.datasets.decoder.video import PlaybackFrame
from slowvid.datasets.sampling.windows import window_views
from slowvid.datasets.transforms.whole_picture import motion_box
from slowvid.runtime.reader import Spacing, VideoReader
from tests.datasets.videos import moving_frames, write_video
from tests.support import make_config

SIZE, PATCH = 32, 24
OPTIONS = [
    *("DATA.WHOLE_PICTURE", True, "DATA.BRIGHTEN", True, "DATA.NUM_FRAMES", 4),
    *("DATA.SAMPLING_RATE", 0, "DATA.INTERPOLATION", "bilinear_antialiased"),
    *("DATA.TRAIN_CROP_SIZE", SIZE, "DATA.TEST_CROP_SIZE", SIZE),
    *("DATA.TRAIN_JITTER_SCALES", [SIZE, SIZE], "DATA.RANDOM_FLIP", False),
    *("TEST.NUM_ENSEMBLE_VIEWS", 1, "TEST.NUM_SPATIAL_CROPS", 1),
]


def pipeline(*overrides, split="test"):
    return ClipPipeline.from_config(make_config(*OPTIONS, *overrides), split)


def scene(height, width, top=None, left=None, count=4):
    """A still texture under sensor noise, perhaps with a square patch that keeps changing."""
    rng = np.random.default_rng(0)
    still = moving_frames(1, height, width)[0] // 2 + 60
    frames = (still + rng.integers(-6, 7, (count, height, width, 3))).astype(np.uint8)
    if top is not None:
        blocks = rng.integers(0, 256, (count, PATCH // 4, PATCH // 4, 3))
        frames[:, top : top + PATCH, left : left + PATCH] = blocks.repeat(4, 1).repeat(4, 2)
    return frames


def views_of(frames, *overrides):
    rule = pipeline(*overrides).views
    return rule.cut(rule.scale(frames), np.arange(len(frames))[None])


def holds_patch(box, top, left):
    holds_rows = box.top <= top and top + PATCH <= box.top + box.height
    return holds_rows and box.left <= left and left + PATCH <= box.left + box.width


@pytest.mark.parametrize("shape", [(48, 64), (90, 160), (160, 90), (20, 300), (300, 560)])
def test_the_first_view_is_the_whole_frame(shape):
    frames = scene(*shape)
    expected = Image.fromarray(frames[0]).resize((SIZE, SIZE), Image.Resampling.BILINEAR)
    views = views_of(frames)
    assert len(views) == 2
    assert np.abs(views[0, 0].astype(int) - expected).mean() < 3


@pytest.mark.parametrize("shape", [(108, 192), (192, 108), (72, 300)])
def test_the_square_holds_the_motion_wherever_it_is(shape):
    rng = np.random.default_rng(0)
    last_top, last_left = (side - PATCH for side in shape)
    places = [(0, 0), (last_top, last_left), *rng.integers(0, (last_top, last_left), (10, 2))]
    for top, left in places:
        box = motion_box(scene(*shape, top, left))
        assert holds_patch(box, top, left)
        assert min(shape) / 3 <= box.height == box.width < 2 * PATCH


def test_of_two_distant_actions_the_square_takes_the_larger():
    frames = scene(108, 300, 40, 260)
    frames[::2, 10:18, 10:18] = 255
    assert holds_patch(motion_box(frames), 40, 260)


def test_motion_is_found_in_the_dark():
    views = views_of(scene(108, 192, 10, 160) // 16)
    frame_change, square_change = views.std(axis=1).mean(axis=(1, 2, 3))
    assert views.mean() > 80 and square_change > 4 * frame_change


@pytest.mark.parametrize(
    ("frames", "num_distinct"),
    [(scene(108, 144, 0, 0), 1), (scene(108, 192), 1), (scene(108, 192, 0, 0), 2)],
    ids=["4:3", "still", "wide"],
)
def test_only_a_wide_frame_with_motion_costs_a_second_view(frames, num_distinct):
    played = [PlaybackFrame(4, frame.copy) for frame in frames]
    [window] = window_views(played, pipeline().views, 1, 1)
    assert len(window.views) == num_distinct
    assert np.array_equal(window.views[window.order], views_of(frames))


def test_a_single_frame_has_no_motion():
    assert motion_box(scene(108, 192, 0, 0, count=1)) == (0, 0, 108, 192)


def test_other_options_choose_other_views():
    frames = scene(108, 192, 0, 0)
    assert np.array_equal(views_of(frames, "DATA.KEEP_ASPECT", False), views_of(frames)[:1])
    three_crops = ("TEST.NUM_SPATIAL_CROPS", 3)
    expected = views_of(frames, *three_crops, "DATA.WHOLE_PICTURE", False)
    assert np.array_equal(views_of(frames, *three_crops), expected)


def test_training_draws_the_views_that_the_test_takes():
    frames = scene(108, 192, 10, 160) // 8
    views, training_crop = views_of(frames), pipeline(split="train").training_crop
    torch.manual_seed(0)
    drawn = [training_crop.draw(torch.from_numpy(frames)) for _ in range(8)]
    for crop in drawn:
        assert holds_patch(crop.box, 10, 160)
        assert np.array_equal(crop.frames, views[int(crop.box.width < 192)])
    assert len({crop.box for crop in drawn}) == 2


def test_a_random_resized_crop_can_take_the_whole_frame():
    ranges = (
        "DATA.TRAIN_JITTER_SCALES_RELATIVE",
        [1, 1],
        "DATA.TRAIN_JITTER_ASPECT_RELATIVE",
        [1, 1],
    )
    assert pipeline(*ranges, split="train").training_crop.box(108, 192) == (0, 0, 108, 192)


def test_keypoints_follow_the_square_in_videos_and_in_windows(tmp_path):
    places = [(10, 160), (70, 4)]
    frames = np.concatenate([scene(108, 192, *place, count=8) for place in places])
    path = write_video(tmp_path / "a.mp4", frames, fps=8)
    centres = [((left + PATCH / 2) / 192, (top + PATCH / 2) / 108, 1) for top, left in places]
    keypoints = np.repeat(centres, 8, axis=0)[:, None].repeat(17, axis=1)
    np.save(tmp_path / "a.pose.npy", keypoints)
    options = [*OPTIONS, "INPUTS.EXTRA", ["pose"], "DATA.TARGET_FPS", 8]
    options += ["DATA.SAMPLING_RATE", 2, "DATA.USE_OFFSET_SAMPLING", True]
    cfg = make_config(*options, "TEST.NUM_ENSEMBLE_VIEWS", 2)
    reader = VideoReader(cfg, ClipPipeline.from_config(cfg))
    whole = next(reader.read(path, None)).inputs["pose"]
    windows = reader.read(path, Spacing(1))
    in_windows = np.concatenate([window.inputs["pose"] for window in windows])
    for pose in (whole, in_windows):
        # Coordinates run from -1 to 1 across a view.
        np.testing.assert_allclose(pose[::2, 0, 0], 2 * np.array(centres) - 1, atol=1e-5)
        np.testing.assert_allclose(pose[1::2, 0, 0, :2], 0, atol=0.16)
