import numpy as np
import pytest

from slowvid.datasets.sampling.windows import WindowViews
from slowvid.runtime.still_windows import ChangeDetector, UnchangedWindows, without_repeats
from slowvid.utils.errors import DecodeError

GREY = np.full((1, 2, 40, 40, 3), 100, np.uint8)


def window(views, start=0):
    return WindowViews(start, start + 1, views.copy(), [0])


def changes(tolerance, *views):
    detector = ChangeDetector(tolerance)
    return [detector.has_changed(window(pixels)) for pixels in views]


def test_by_default_a_single_pixel_counts():
    other = GREY.copy()
    other[0, 1, 39, 39, 2] += 1
    assert changes(0, GREY, GREY, other, other, GREY) == [True, False, True, False, True]


def test_a_tolerance_ignores_noise_but_not_a_small_object_in_a_corner():
    noisy = (GREY + np.random.default_rng(0).integers(-4, 5, GREY.shape)).astype(np.uint8)
    with_object = GREY.copy()
    with_object[0, 1, 36:, 36:] = 0
    assert changes(4, GREY, noisy, with_object) == [True, False, True]


def test_a_slow_change_adds_up():
    assert changes(4, GREY, GREY + 3, GREY + 6, GREY + 9) == [True, False, True, False]


def test_every_window_is_accounted_for_even_before_damage():
    def windows():
        yield from (window(GREY, start) for start in range(100))
        raise DecodeError("damaged")

    items = []
    with pytest.raises(DecodeError):
        items.extend(without_repeats(windows(), 0))
    first, *others = items
    assert first.start == 0 and all(isinstance(item, UnchangedWindows) for item in others)
    assert [start for item in others for start, _ in item.times] == list(range(1, 100))


@pytest.mark.parametrize("tolerance", [0, 4])
def test_a_changing_sound_counts_although_the_picture_is_still(tolerance):
    detector = ChangeDetector(tolerance)
    sounds = [{"audio": np.full((1, 8), loudness)} for loudness in (0, 0, 0.1)]
    windows = [WindowViews(0, 1, GREY, [0], inputs=sound) for sound in sounds]
    assert list(map(detector.has_changed, windows)) == [True, False, True]
