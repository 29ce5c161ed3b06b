import numpy as np
import pytest
import torch
import torch.nn.functional as F

from slowvid.datasets.transforms import spatial as transforms
from slowvid.datasets.transforms.spatial import Box, TrainingCrop


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def coordinates(frames=2, height=100, width=200):
    """A clip whose red is the row and whose green is the column."""
    rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    return torch.stack([rows, columns, rows * 0], -1).byte().expand(frames, -1, -1, -1)


def box_seen(frame):
    """The part of `coordinates` that a frame shows, to within a pixel or two."""
    rows, columns = frame[..., 0].int(), frame[..., 1].int()
    top, left = int(rows.min()), int(columns.min())
    return Box(top, left, int(rows.max()) - top + 1, int(columns.max()) - left + 1)


@pytest.mark.parametrize("size", [(17, 23), (90, 131)])
def test_resize_is_float_bilinear_to_rounding(size):
    clip = torch.randint(256, (3, 40, 70, 3), dtype=torch.uint8)[:, 2:, 5:]
    expected = F.interpolate(clip.permute(0, 3, 1, 2).float(), size, mode="bilinear")
    assert (transforms.resize(clip, *size).permute(0, 3, 1, 2) - expected).abs().max() <= 1.1


def test_the_long_side_is_rounded_down():
    assert transforms.short_side_size(240, 426, 256) == (256, 454)
    assert transforms.short_side_size(340, 256, 290) == (385, 290)


def test_evaluation_crops_run_along_the_long_side_and_round_the_centre_up():
    assert transforms.spread_boxes(64, 85, 64, 3) == [(0, left, 64, 64) for left in (0, 11, 21)]
    assert transforms.spread_boxes(85, 64, 64, 3) == [(top, 0, 64, 64) for top in (0, 11, 21)]
    assert transforms.spread_boxes(64, 85, 55, 1) == [(5, 15, 55, 55)]


def test_random_squares_leave_out_the_largest_offset():
    boxes = {transforms.random_box(8, 11, 8) for _ in range(100)}
    assert boxes == {(0, left, 8, 8) for left in range(3)}


@pytest.mark.parametrize(("inverse", "median"), [(False, 250), (True, 160)])
def test_short_side_distribution(inverse, median):
    sides = [transforms.random_short_side((100, 400), inverse) for _ in range(2000)]
    assert min(sides) >= 100 and max(sides) <= 400
    assert np.median(sides) == pytest.approx(median, rel=0.05)


def test_a_training_crop_is_the_square_of_the_scaled_picture():
    clip = coordinates()
    for seed in range(30):
        torch.manual_seed(seed)
        cropped = TrainingCrop(64, (70, 140), random_flip=False)(clip)
        torch.manual_seed(seed)
        scaled = transforms.resize_short_side(clip, transforms.random_short_side((70, 140)))
        expected = transforms.crop(scaled, transforms.random_box(*scaled.shape[1:3], 64))
        assert (cropped.int() - expected).abs().max() <= 2
        assert cropped.is_contiguous() and torch.equal(cropped[0], cropped[1])


@pytest.mark.parametrize(("random_flip", "share"), [(True, 0.5), (False, 0)])
def test_flips(random_flip, share):
    crops = [TrainingCrop(8, (8, 12), random_flip=random_flip)(coordinates()) for _ in range(200)]
    mirrored = [bool(crop[0, 0, 0, 1] > crop[0, 0, -1, 1]) for crop in crops]
    assert np.mean(mirrored) == pytest.approx(share, rel=0.2)


def test_relative_crops_keep_to_their_area_and_aspect():
    crop = TrainingCrop(128, (1, 1), area=(0.1, 0.3), aspect=(0.75, 1.5))
    boxes = [box_seen(crop(coordinates())) for _ in range(150)]
    areas = [box.height * box.width / 20000 for box in boxes]
    aspects = [box.width / box.height for box in boxes]
    assert [min(areas), max(areas)] == pytest.approx([0.1, 0.3], abs=0.01)
    assert [min(aspects), max(aspects)] == pytest.approx([0.75, 1.5], abs=0.04)


def test_an_area_that_cannot_fit_becomes_a_central_box():
    assert transforms.random_area_box(20, 200, (0.9, 1), (0.5, 2)) == (0, 80, 20, 40)
    assert transforms.random_area_box(200, 20, (0.9, 1), (0.5, 2)) == (80, 0, 40, 20)


def test_motion_shift_glides_at_an_even_pace():
    crop = TrainingCrop(128, (1, 1), area=(0.05, 0.2), aspect=(1, 1), motion_shift=True)
    boxes = np.array([box_seen(frame) for frame in crop(coordinates(5))])
    assert np.abs(boxes[-1] - boxes[0]).max() > 8
    assert np.abs(boxes - np.linspace(boxes[0], boxes[-1], 5)).max() <= 1


@pytest.mark.parametrize("shape", [(1, 1), (2, 300), (300, 2)])
def test_tiny_and_thin_frames(shape):
    clip = torch.zeros(2, *shape, 3, dtype=torch.uint8)
    assert TrainingCrop(8, (8, 12))(clip).shape == (2, 8, 8, 3)
    assert TrainingCrop(8, (8, 8), area=(0.1, 1), aspect=(1, 1))(clip).shape == (2, 8, 8, 3)
