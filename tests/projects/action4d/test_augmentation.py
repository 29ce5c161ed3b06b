import numpy as np
import pytest
from scipy import ndimage
from slowvid.projects.action4d.data import figures
from slowvid.projects.action4d.data.augmentation import (
    VolumeAugmentation,
    drop_voxels,
    rotate,
    shift_down,
)

from tests.projects.action4d.support import volumes


@pytest.mark.parametrize("degrees", [0, 17.3, 101, -133.7, 180])
def test_rotation_equals_scipys(degrees):
    window = np.random.default_rng(0).random((2, 13, 10, 3)) < 0.5
    expected = ndimage.rotate(window * 1, degrees, (1, 2), reshape=False, order=0, mode="nearest")
    assert np.array_equal(rotate(window, degrees), expected)


def test_shift_moves_down_and_clears_only_the_top():
    window = volumes(6)
    for shift, (new, old) in enumerate(zip(shift_down(window, range(6)), window, strict=True)):
        assert np.array_equal(new, np.pad(old, [(0, 0), (0, 0), (0, shift)])[..., shift:])


def test_dropout_keeps_each_frames_share_and_adds_nothing():
    np.random.seed(0)
    window = np.random.random((3, 30, 30, 30)) < 0.5
    kept = drop_voxels(window, np.array([0.7, 1, 0.85]))
    assert not (kept & ~window).any()
    assert kept.sum((1, 2, 3)) / window.sum((1, 2, 3)) == pytest.approx([0.7, 1, 0.85], abs=0.015)


def test_the_angle_is_a_windows_over_a_full_turn_and_the_rest_is_each_frames():
    np.random.seed(0)
    window = np.zeros((4, 15, 15, 100), bool)
    window[:, 11:13, 7:9, 5:] = True
    quadrants, shifts, shares = set(), [], []
    for _ in range(40):
        result = VolumeAugmentation()(window)
        columns = result.any(3)
        assert (columns == columns[0]).all()
        quadrants.add(tuple(np.argwhere(columns[0]).mean(0) > 7))
        shifts.append([5 - np.flatnonzero(frame.any((0, 1)))[0] for frame in result])
        shares.append(result.sum((1, 2, 3)) / (95 * columns[0].sum()))
    assert len(quadrants) == 4
    assert set(np.ravel(shifts)) == set(range(6)) and np.ptp(shifts, axis=1).mean() > 2
    assert np.mean(shares) == pytest.approx(0.85, abs=0.02) and np.ptp(shares, axis=1).mean() > 0.1


class Still:
    """A generator that always gives the same draws, so that frames differ by pose alone."""

    def __getattr__(self, name):
        return getattr(np.random.default_rng(0), name)


@pytest.mark.parametrize("first", [-1, 0])
def test_lift_and_lower_have_the_same_frames_and_the_same_last_one(first):
    steps = range(first, first + 10)
    lift, lower = (
        [
            frame.tobytes()
            for frame in figures.FigureScene((16,) * 3, Still()).perform(action, steps)
        ]
        for action in ("lift", "lower")
    )
    assert lift != lower and sorted(lift) == sorted(lower) and lift[-1] == lower[-1]
