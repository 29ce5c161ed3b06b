"""One stretch and gamma for a dark clip."""

import numpy as np
import pytest

from slowvid.datasets.transforms.brightness import brightened, brightness_table
from tests.datasets.videos import moving_frames


def test_a_well_lit_clip_is_left_as_it_is():
    assert brightness_table(moving_frames(4)) is None


@pytest.mark.parametrize("exposure", [0.08, 0.2])
def test_an_underexposed_clip_gets_its_picture_back(exposure):
    original = moving_frames(4)
    restored = brightened((original * exposure).round().astype(np.uint8))
    assert np.abs(restored.astype(int) - original).mean() < 20


def test_a_lamp_in_a_dark_room_does_not_keep_the_room_dark():
    frames = moving_frames(4) // 10
    frames[:, :12, :12] = 255
    assert np.median(brightened(frames)) > 5 * np.median(frames)


def test_all_frames_share_one_curve_so_that_a_change_of_light_stays():
    frames = np.stack([moving_frames(1)[0] // divisor for divisor in (16, 8)])
    first_mean, second_mean = brightened(frames).mean(axis=(1, 2, 3))
    assert second_mean > 1.4 * first_mean


def test_the_correction_has_no_jump_between_dark_and_well_lit():
    original = moving_frames(2)
    exposures = np.arange(0.2, 0.7, 0.01)
    means = [brightened((original * exposure).astype(np.uint8)).mean() for exposure in exposures]
    assert np.abs(np.diff(means)).max() < 5


@pytest.mark.parametrize("level", [0, 1, 20, 50])
def test_a_flat_picture_turns_neither_darker_nor_white(level):
    assert level <= brightened(np.full((2, 8, 8, 3), level, np.uint8)).max() < 128
