"""Only the squares of a thin picture are enlarged."""

import numpy as np
import pytest
import torch
from PIL import Image

from slowvid.datasets import DecodeError
from slowvid.datasets.decoder import open_video
from slowvid.datasets.sampling.clips import ClipSampler
from slowvid.datasets.sampling.view_rule import ViewRule
from slowvid.datasets.transforms import spatial as transforms


def noise(height, width):
    return torch.tensor(np.random.default_rng(0).integers(0, 256, (2, height, width, 3), np.uint8))


@pytest.mark.parametrize("crops", [{"crops": 3}, {"crops": 1}, {"first_crop": True}])
@pytest.mark.parametrize(
    ("shape", "rounding"), [((3, 200), 1), ((171, 5), 1), ((1, 9), 1), ((6, 48), 0), ((40, 900), 0)]
)
def test_views_are_those_of_the_whole_picture_resized(shape, rounding, crops):
    frames, rule = noise(*shape), ViewRule(ClipSampler(2, 1), 37, 32, **crops)
    whole = transforms.resize(frames, *transforms.short_side_size(*shape, 37))
    places = np.array([[0, 1]])
    views, expected = rule.cut(rule.scale(frames.numpy()), places), rule.cut(whole.numpy(), places)
    assert np.abs(views.astype(int) - expected).max() <= rounding


@pytest.mark.parametrize("size", [(60_000, 2), (2, 60_000)])
def test_nothing_large_is_made_in_training_or_evaluation(tmp_path, monkeypatch, size):
    def interpolate(planes, wanted, **options):
        assert max(wanted) <= 256
        return real(planes, wanted, **options)

    real = transforms.F.interpolate
    monkeypatch.setattr(transforms.F, "interpolate", interpolate)
    Image.new("L", size, 77).save(tmp_path / "1.png")
    video = open_video(tmp_path)
    views = ViewRule(ClipSampler(2, 1), 256, 256, clips=1, crops=3)(video)
    assert views.shape == (3, 2, 256, 256, 3) and (views == 77).all()
    assert (transforms.TrainingCrop(224, (256, 320))(video.read([0])) == 77).all()
    # Detection is evaluated on whole frames.
    with pytest.raises(DecodeError, match="too thin"):
        transforms.resize_short_side(video.read([0]), 256)
